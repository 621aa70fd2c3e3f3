import torch

import samplerlab as sl


def test_top_p_is_exact_when_the_sampled_columns_misrepresent_the_tail():
    logits = torch.full((2, 32_000), -30.0)
    logits[:, ::32] = torch.linspace(0, -4, 1000)
    logits[1, 1:16_000:32] = torch.linspace(-3.5, -4.5, 500)  # only columns 0, 32, 64, ... are sampled
    logits[:, ::32] -= 10 * (torch.arange(1000) >= 200)
    sorted_probs = logits.double().softmax(1).sort(descending=True).values
    expected_counts = (sorted_probs.cumsum(1) < 0.95).sum(1) + 1
    assert torch.equal(sl.Chain.parse("top_p(0.95)").probs(logits).count_nonzero(1), expected_counts)
