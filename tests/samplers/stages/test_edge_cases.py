"""Edge cases in which sampler implementations are known to have bugs, each on a small input."""

import tracemalloc

import numpy as np
import pytest
import torch
from distributions import compute_softmax, run_batch
from stage_settings import BUILT_IN_STAGES, build_example_stage
from toy_vocabulary import build_toy_vocabulary

from samplerlab.samplers.chain import Chain
from samplerlab.samplers.operations.logits import compute_dense_probs

INF = np.inf


def list_kept_tokens(text, logits):
    return np.flatnonzero(Chain.parse(text).probs(logits)).tolist()


@pytest.mark.parametrize("t", [1e-4, 1e-40, 0])
def test_a_tiny_temperature_is_greedy(t):
    chain, logits = Chain.parse(f"temperature({t})"), torch.tensor([11, 3, 2], dtype=torch.float16)
    assert chain.probs(logits).tolist() == [1, 0, 0] and not chain.sample(logits.expand(200, -1)).any()


def test_a_huge_temperature_is_uniform_over_the_allowed_tokens():
    assert Chain.parse("temperature(1e30)").probs([11, -INF, 2]).tolist() == [0.5, 0, 0.5]


@pytest.mark.parametrize("value", [np.nan, INF, -INF])
def test_no_parameter_can_be_nan_or_infinite(value):
    for name, stage_class in BUILT_IN_STAGES.items():
        for key in stage_class.parameters:
            with pytest.raises(ValueError, match=f"{name}: {key} must be"):
                stage_class(**build_example_stage(name).values | {key: value})


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_half_precision_logits_are_summed_precisely(dtype):
    chain, logits = Chain.parse("top_p(0.5)"), torch.zeros(50_000, dtype=dtype)
    assert list_kept_tokens("top_p(0.5)", logits) == list(range(25_000))
    assert chain.sample(logits.expand(20, -1)).max() < 25_000


@pytest.mark.parametrize("width", [4, 1000])
@pytest.mark.parametrize(
    ("text", "probs", "expected"),
    [
        ("top_p(0.75)", [0.5, 0.25, 0.125, 0.125], [0, 1]),
        ("top_p(0.76)", [0.5, 0.25, 0.125, 0.125], [0, 1, 2]),
        ("top_p(0.75, drop_crossing=true)", [0.5, 0.25, 0.125, 0.125], [0, 1]),
        ("top_p(0.74, drop_crossing=true)", [0.5, 0.25, 0.125, 0.125], [0]),
        ("min_p(0.5)", [0.5, 0.25, 0.125, 0.125], [0, 1]),
        ("epsilon(0.25)", [0.5, 0.25, 0.125, 0.125], [0, 1]),
        ("mirostat_v2(1)", [0.5, 0.25, 0.125, 0.125], [0, 1]),
        ("xtc(1, 0.25)", [0.5, 0.25, 0.125, 0.125], [1, 2, 3]),
    ],
)
def test_a_token_exactly_at_a_threshold_meets_it(text, probs, expected, width):
    assert list_kept_tokens(text, np.pad(np.log(probs), (0, width - 4), constant_values=-INF)) == expected


@pytest.mark.parametrize(("text", "expected"), [("top_p(0)", [1]), ("min_p(1)", [1]), ("top_k(1000000)", [*range(5)])])
def test_extreme_parameters_keep_between_one_and_all_tokens(text, expected):
    assert list_kept_tokens(text, [1, 3, 2, 0, -1]) == expected


@pytest.mark.parametrize(("text", "expected"), [("top_k(1)", [0]), ("top_k(2)", [0, 1]), ("greedy", [0])])
def test_rank_truncation_breaks_ties_by_lowest_id(text, expected):
    assert list_kept_tokens(text, [4, 4, 4, 1]) == expected


def test_masked_tokens_are_excluded_from_statistics():
    assert Chain().trace([1, 1, 1, 1, -INF]).entropy == pytest.approx(2)
    for text in ("typical(0.5)", "top_n_sigma(1)", "eta(0.3)", "dynamic_temperature(1, 0.5)", "top_h(0.7)"):
        for logits in ([1, 1, 1, 1], [1, 2, 0, 4]):
            chain = Chain.parse(text)
            assert chain.probs([*logits, -INF]) == pytest.approx([*chain.probs(logits), 0])


def test_stages_after_typical_handle_a_removed_top_token():
    logits = np.log([0.4, 0.15, 0.15, 0.15, 0.15])
    assert (
        list_kept_tokens("typical(0.5)", logits)
        == list_kept_tokens("typical(0.5) | min_p(0.9)", logits)
        == [1, 2, 3, 4]
    )
    assert list_kept_tokens("typical(0.5) | greedy", logits) == [1]


def test_stages_act_in_the_order_written():
    assert list_kept_tokens("temperature(0.5) | top_p(0.75)", np.log([0.6, 0.3, 0.1])) == [0]
    assert list_kept_tokens("top_p(0.75) | temperature(0.5)", np.log([0.6, 0.3, 0.1])) == [0, 1]


@pytest.mark.parametrize(
    ("logits", "repeat", "expected"),
    [([-2, -3], 2, [-4, -3]), ([1, 0.8], 1.1, [1 / 1.1, 0.8]), ([-9, -9.2], 1.1, [-9.9, -9.2])],
)
def test_the_repetition_penalty_lowers_the_raw_logit_whatever_its_sign(logits, repeat, expected):
    assert Chain.parse(f"penalties({repeat})").start([0]).probs(logits) == pytest.approx(
        compute_softmax(expected), rel=1e-5
    )


@pytest.mark.parametrize("text", ["penalties(1.5, 0.2, 0.3)", "dry(1, allowed=1)", "no_repeat_ngram(2)"])
def test_penalties_on_a_short_prompt_do_not_depend_on_the_batch(text):
    chain, logits = Chain.parse(text), torch.linspace(-1, 1, 6)
    sequences = [chain.start([3, 3]), chain.start([0, 1, 2, 4] * 5)]
    short = compute_dense_probs(run_batch(sequences, logits.expand(2, -1)).final_candidates, 6)[0]
    assert torch.allclose(short, sequences[0].probs(logits)) and short[3] < logits.softmax(0)[3]


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ("", [2, 1, 1]),
        ("count_prompt=false", [0, 1, 1]),
        ("last_n=3", [1, 1, 1]),
        ("last_n=3, count_prompt=false", [0, 1, 1]),
    ],
)
def test_penalties_respect_count_prompt_and_last_n(options, counts):
    sequence = Chain.parse(f"penalties(frequency=1, {options})").start([0, 0])
    sequence.accept(1), sequence.accept(2)
    assert sequence.probs([0, 0, 0]) == pytest.approx(compute_softmax(-np.array(counts)))


def test_a_long_loop_does_not_take_quadratic_memory():
    sequence = Chain.parse("no_repeat_ngram(3000)").start([1] * 4000)
    tracemalloc.start()
    try:
        assert sequence.probs([0, 0]).tolist() == [1, 0]
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("text", ["", "greedy", "temperature(5) | mirostat", 'ban(["cat"])'])
def test_logits_beyond_the_tokenizer_are_never_drawn(text):
    chain, logits, vocab = Chain.parse(text), torch.arange(16.0), build_toy_vocabulary(13)
    probs = chain.probs(logits, vocab=vocab)
    assert len(probs) == 16 and not probs[13:].any() and probs.sum() == pytest.approx(1)
    assert chain.sample(logits.expand(200, -1), vocab=vocab).max() < 13


def test_a_trace_reports_model_and_chain_statistics_separately():
    trace = Chain.parse("greedy").trace(np.log([0.6, 0.3, 0.1]))
    assert trace.model_probs == pytest.approx([0.6, 0.3, 0.1]) and trace.probs.tolist() == [1, 0, 0]
    assert (trace.model_entropy, trace.entropy) == pytest.approx((1.29546, 0), abs=1e-5)
