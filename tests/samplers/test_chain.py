"""The argument and return types of `Chain` and `SequenceState`."""

import numpy as np
import pytest
import torch

from samplerlab.samplers.chain import Chain

CHAIN, MIROSTAT = Chain.parse("top_k(2)"), Chain.parse("mirostat_v2")


@pytest.mark.parametrize(
    ("logits", "expected_type"),
    [
        ([0, 1, 1], np.ndarray),
        (np.array([1.0, 1, 0])[::-1], np.ndarray),
        (torch.tensor([0, 1, 1]), torch.Tensor),
        (torch.tensor([0.0, 1, 1], requires_grad=True), torch.Tensor),
        (torch.tensor([[0, 0], [1, 1], [1, 1]], dtype=torch.bfloat16).T, torch.Tensor),
    ],
)
def test_results_match_the_type_and_shape_of_the_logits(logits, expected_type):
    probs, tokens = CHAIN.probs(logits), CHAIN.sample(logits)
    assert isinstance(probs, expected_type) and probs.shape == np.shape(logits)
    assert probs.reshape(-1, 3)[-1].tolist() == [0, 0.5, 0.5]
    assert isinstance(tokens, int if probs.ndim == 1 else expected_type) and np.shape(tokens) == probs.shape[:-1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: CHAIN.probs([1, np.nan]), "logits must hold no NaN"),
        (lambda: CHAIN.probs([1, np.inf]), "logits must hold no NaN"),
        (lambda: CHAIN.probs([[0, 1], [-np.inf, -np.inf]]), "each row needs"),
        (lambda: CHAIN.probs([]), "logits must have the shape"),
        (lambda: CHAIN.probs(np.zeros((1, 1, 3))), "logits must have the shape"),
        (lambda: CHAIN.probs("high"), "logits must be a tensor or an array"),
        (lambda: CHAIN.start().probs(np.zeros((2, 3))), "logits for one sequence"),
        (lambda: CHAIN.sample([0, 1], seed=-1), "seed must be"),
        (lambda: CHAIN.start(sample=0.5), "sample must be"),
        (lambda: CHAIN.start("text"), "prompt must be a list of token ids"),
        (lambda: CHAIN.start([1.5]), "prompt must hold token ids"),
        (lambda: CHAIN.start().accept(-1), "token must"),
        (lambda: CHAIN.start().accept(torch.tensor([1, 2])), "token must"),
        (lambda: MIROSTAT.start().accept(0), "logits: mirostat_v2 needs them"),
        (lambda: MIROSTAT.start().accept(2, [0, 1]), "token must hold token ids from 0 to 1"),
        (lambda: Chain.parse("penalties(2)").start([5]).probs([0, 1]), "penalties: token id 5 is outside"),
        (lambda: Chain.parse("beam(2)").probs([0, 1]), "beam searches over whole sequences"),
        (lambda: Chain(["top_k(2)"]), "use Chain.parse"),
    ],
)
def test_invalid_input_error_names_the_argument(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_accept_uses_a_copy_of_the_sampled_logits():
    reference, reused = (Chain.parse("mirostat_v2").start() for _ in range(2))
    reference.accept(reference.sample(logits := torch.tensor([3.0, 1, 0, -1])))
    token = reused.sample(logits)
    logits.zero_()
    reused.accept(token)
    assert reused.mu == reference.mu
