import numpy as np
import pytest
import torch

from samplerlab.analysis.inspection.top_logprobs import (
    UNDETERMINED,
    UNKNOWN_STAGE,
    UndeterminedChainError,
    trace_top_logprobs,
)
from samplerlab.generation.schemas.server import ServerToken, TokenLogprob
from samplerlab.samplers.chain import Chain
from samplerlab.samplers.trace import KEPT

STAGE_TEXTS = [
    *(f"temperature({value})" for value in (0.5, 0.8, 1.3, 2)),
    *(f"top_k({value})" for value in (5, 18, 25, 40)),
    *(f"top_p({value})" for value in (0.5, 0.8, 0.95)),
    *(f"min_p({value})" for value in (0.01, 0.05, 0.2)),
    *("top_a(0.2)", "epsilon(0.01)", "typical(0.7)", "top_n_sigma(1)", "xtc(0.5, 0.1)", "smoothing(0.3)"),
    *("tail_free(0.9)", "eta(0.02)", "top_h(0.5)", "dynamic_temperature(1, 0.5)"),
]


def list_top_logprobs(logprobs, count=20):
    return ServerToken(top_logprobs=tuple(TokenLogprob(b"", value) for value in logprobs[:count].tolist()))


def trace_probabilities(probabilities, chain_text, vocab_size=1000, has_output=False):
    token = list_top_logprobs(np.log(probabilities))
    return trace_top_logprobs(token, Chain.parse(chain_text), vocab_size, has_output=has_output)


def test_every_stated_result_holds_for_the_full_distribution():
    random, exact_count, bounded_count = np.random.default_rng(0), 0, 0
    for _ in range(300):
        logits = torch.tensor(random.normal(size=300) * random.uniform(1, 4), dtype=torch.float32)
        logprobs = logits.sort(descending=True).values.log_softmax(0)
        chain = Chain.parse(" | ".join(random.choice(STAGE_TEXTS, random.integers(1, 4), replace=False)))
        try:
            partial = trace_top_logprobs(list_top_logprobs(logprobs), chain, 300, has_output=False)
        except UndeterminedChainError:
            continue
        expected = chain.start().trace(logprobs + 7)  # a server's logprobs hide the offset of its logits
        stated_outcomes = [*partial.removed_by, *[partial.unseen_removed_by] * 280]
        for stated, actual in zip(stated_outcomes, expected.removed_by, strict=True):
            assert stated in (actual, UNDETERMINED) or (stated == UNKNOWN_STAGE and actual != KEPT), chain
        if partial.probability_bounds is not None:
            lower, upper = partial.probability_bounds
            assert (lower - 1e-4 <= expected.probs[:20]).all() and (expected.probs[:20] <= upper + 1e-4).all(), chain
            bounded_count += 1
        if partial.exact_trace:
            assert partial.exact_trace.probs == pytest.approx(expected.probs[:20], abs=1e-4), chain
            assert partial.exact_trace.entropy == pytest.approx(expected.entropy, abs=1e-3), chain
            exact_count += 1
    assert 60 < exact_count < bounded_count


def test_top_p_counts_the_unseen_mass():
    partial = trace_probabilities([0.4, 0.3, 0.1], "top_p(0.75)")  # renormalized, two tokens would hold 87.5%
    assert partial.exact_trace.probs == pytest.approx([0.5, 0.375, 0.125])


def test_a_cut_among_the_unseen_tokens_leaves_the_probabilities_unknown():
    partial = trace_probabilities([0.4, 0.3, 0.1], "top_p(0.9)")
    assert partial.removed_by.tolist() == [KEPT] * 3
    assert (partial.unseen_removed_by, partial.probability_bounds, partial.exact_trace) == (UNDETERMINED, None, None)


@pytest.mark.parametrize("chain_text", ["typical(0.5)", "penalties(repeat=1.2)", "ban([1])", "mirostat_v2(5, 0.1)"])
def test_a_stage_that_needs_more_than_top_logprobs_is_named(chain_text):
    with pytest.raises(UndeterminedChainError, match=chain_text.partition("(")[0]):
        trace_probabilities([0.4, 0.3, 0.1], chain_text, has_output=True)
