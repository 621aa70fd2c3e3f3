import numpy as np
import torch

from samplerlab.samplers.candidates import Candidates


def test_remove_tokens_updates_the_cached_statistics():
    rows = torch.from_numpy(np.random.default_rng(0).normal(0, 3, (4, 5000)).astype("f4"))
    for token in (7, int(rows[2].argmax()), int(rows[1].topk(2).indices[1])):
        cached = Candidates(rows)
        assert cached.entropy.isfinite().all() and cached.group_maxima.isfinite().all()
        actual, expected = (c.remove_tokens([np.array([token])] * 4) for c in (cached, Candidates(rows)))
        torch.testing.assert_close(
            (actual.max_logit, actual.weight_sum, actual.entropy),
            (expected.max_logit, expected.weight_sum, expected.entropy),
        )
        assert all(torch.equal(actual.find_top_k(k)[1], expected.find_top_k(k)[1]) for k in (1, 2, 3, 50))
