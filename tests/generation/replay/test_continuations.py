import itertools

import pytest
import torch
from tiny_models import EOS_TOKEN_ID, VOCAB_SIZE, create_mock_model

import samplerlab as sl
from samplerlab.generation.backends.toy import create_toy_model
from samplerlab.generation.replay.continuations import find_top_continuations


@pytest.mark.slow
@pytest.mark.parametrize("chain", ["penalties(frequency=1) | top_p(0.9)", "xtc(0.5, 0.2) | mirostat_v2(1, 0.9)"])
def test_top_continuations_match_exhaustive_enumeration(chain):
    model, exact = create_toy_model("a 47, b 29, c 17, d 7"), {}
    start, logits = sl.Chain.parse(chain).start(vocab=model.vocab), model.logits("")
    for tokens in itertools.product(range(4), repeat=3):
        sequence, exact[tokens] = start.copy(), 1.0
        for token in tokens:
            exact[tokens] *= float(sequence.probs(logits)[token])
            sequence.accept(token, logits)
    best = sorted(exact.values(), reverse=True)
    wide = find_top_continuations(model, start, 3, count=5, width=64)
    assert [continuation.probability for continuation in wide] == pytest.approx(best[:5], rel=1e-4) and all(
        continuation.is_exact for continuation in wide
    )
    narrow = find_top_continuations(model, start, 3, width=2)
    assert [continuation.probability for continuation in narrow] == pytest.approx(
        [exact[continuation.tokens] for continuation in narrow], rel=1e-4
    )
    assert not all(continuation.is_exact for continuation in narrow)


def test_continuation_can_end_early_with_an_eos_token():
    probs = torch.zeros(VOCAB_SIZE)
    probs[[EOS_TOKEN_ID, 1, 2]] = torch.tensor([0.3, 0.6, 0.1])
    model = create_mock_model(lambda tokens: probs.log())
    continuations = find_top_continuations(model, sl.Chain().start([5], vocab=model.vocab), 2, count=3)
    assert [item.tokens for item in continuations] == [(1, 1), (EOS_TOKEN_ID,), (1, EOS_TOKEN_ID)]
    assert [item.probability for item in continuations] == pytest.approx([0.36, 0.3, 0.18])
    assert all(item.is_exact for item in continuations)


def test_chain_that_leaves_no_token_has_no_continuation():
    model = create_toy_model("a 1, b 1")
    assert find_top_continuations(model, sl.Chain.parse("allow([0]) | ban([0])").start(vocab=model.vocab), 2) == []
