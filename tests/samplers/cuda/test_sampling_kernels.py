"""Each kernel equals the torch primitive that it replaces, with ties, masked rows and rows that are not finite."""

import logging
from math import inf, nan

import numpy as np
import pytest
import torch
from distributions import make_varied_logits
from static_path import DEVICE, needs_triton, use_kernels

from samplerlab.samplers import triton_support
from samplerlab.samplers.candidates import Candidates
from samplerlab.samplers.chain import Chain
from samplerlab.samplers.operations.mass_cut import keep_mass

pytestmark = [needs_triton, pytest.mark.filterwarnings("ignore::RuntimeWarning")]
# Less than a group; small enough to compact at once; several blocks; and on a GPU two real vocabularies.
WIDTHS = [7, 701, 9001, *([128_256, 262_144] if DEVICE == "cuda" else [])]
ROW_COUNT = 6


@pytest.fixture(params=WIDTHS)
def logits(request):
    return make_varied_logits(request.param)


def run_both(logits, operation):
    """Return `operation`'s tensors from the kernels, and from the torch primitives on the CPU."""
    expected = operation(Candidates(logits))
    with use_kernels():
        candidates = Candidates(logits.to(DEVICE))
        assert candidates.is_static
        return [tensor.cpu() for tensor in operation(candidates)], expected


def get_whole_logits(candidates):
    return candidates.scatter_to_vocab(candidates.logits, -inf)


@pytest.mark.slow
def test_row_statistics(logits):
    names = ("max_logit", "weighted_gap_sum", "weight_sum", "min_surprisal", "mean_gap", "count")
    actual, expected = run_both(logits, lambda candidates: [getattr(candidates, name) for name in names])
    torch.testing.assert_close(actual, expected, rtol=2e-6, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("k", [1, 5, 2000])
def test_ranked_tokens(logits, k):
    (values, ids), (expected_values, expected_ids) = run_both(logits, lambda candidates: candidates.find_top_k(k))
    assert torch.equal(values, expected_values)
    assert (
        torch.equal(ids[values > -inf], expected_ids[values > -inf]) and 0 <= ids.min() <= ids.max() < logits.shape[1]
    )


@pytest.mark.slow
@pytest.mark.parametrize("counts", [[1] * ROW_COUNT, [3, 5, 2, 40, 300, 2], [6000, 5000, 0, 4500, 10**6, 0]])
def test_cut_by_rank(logits, counts):
    actual, expected = run_both(
        logits, lambda candidates: [candidates.compute_top_k_mask(candidates.to_column(counts, torch.int64))]
    )
    assert torch.equal(*actual, *expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("share", "min_keep", "is_typical", "crossing"),
    [
        (0.9, 1, False, True),
        (0.999, 1, False, True),
        (0.6, 1, False, False),
        (0, 1, False, True),
        (0.9, 1, True, True),
        (0.05, 4, True, True),
    ],
)
def test_cut_by_mass(logits, share, min_keep, is_typical, crossing):
    center = Candidates(logits).mean_gap

    def apply_cut(candidates):
        centre = center.to(candidates.logits.device) if is_typical else None
        return [
            get_whole_logits(
                keep_mass(candidates, [share] * ROW_COUNT, min_keep, center=centre, include_crossing=crossing)
            )
        ]

    actual, expected = run_both(logits, apply_cut)
    assert torch.equal(*actual, *expected)


def test_a_share_that_ends_exactly_on_a_token_keeps_no_further_token():
    logits = torch.full((1, 1000), -inf)
    logits[0, [3, 400, 700, 999]] = torch.tensor([0.5, 0.3, 0.15, 0.05]).log()
    with use_kernels():
        counts = [int(Chain.parse(f"top_p({p})").probs(logits.to(DEVICE)).count_nonzero()) for p in (0.5, 0.8, 0.95)]
    assert counts == [1, 2, 3]


@pytest.mark.slow
def test_draw_and_its_rank_and_kept_mass(logits):
    keys = np.random.default_rng(0).integers(-(2**31), 2**31, (3, ROW_COUNT, 2)).tolist()

    def draw_and_rank(candidates):
        kept = candidates.apply_mask(candidates.compute_gap_mask(4.0))
        tokens = [source.draw_tokens(keys[index]) for index, source in enumerate((candidates, candidates, kept))]
        ahead_count, mass = candidates.compute_rank_and_mass(kept, tokens[0], candidates.find_top_k(1)[1])
        return [*tokens, ahead_count.long(), mass]

    actual, expected = run_both(logits, draw_and_rank)
    assert all(map(torch.equal, actual[:-1], expected[:-1]))
    torch.testing.assert_close(actual[-1], expected[-1])


@pytest.mark.slow
def test_rows_that_are_empty_or_not_finite_are_reported_and_do_not_affect_others(logits):
    def sample_rows(candidates):
        kept = keep_mass(candidates.keep_best(5), [0.9] * ROW_COUNT, 1)
        return candidates.max_logit, kept.draw_tokens([(1, 2)] * ROW_COUNT), candidates.find_top_k(3)[1]

    expected_tokens = sample_rows(Candidates(logits))[1]
    logits[1], logits[2, -1], logits[3, 0], logits[4] = -inf, nan, inf, nan
    with use_kernels():
        top, tokens, ids = (tensor.cpu() for tensor in sample_rows(Candidates(logits.to(DEVICE))))
    assert top[:, 0].isfinite().tolist() == [True, False, False, False, False, True]
    assert torch.equal(tokens[[0, 5]], expected_tokens[[0, 5]])
    assert all(0 <= indices.min() <= indices.max() < logits.shape[1] for indices in (tokens, ids))


def test_a_kernel_that_fails_leaves_the_torch_primitives_and_a_warning(monkeypatch, caplog):
    def fail_to_compile(*arguments, **options):
        raise RuntimeError("no C compiler")

    monkeypatch.setattr("samplerlab.samplers.cuda.cut_kernel.launch_kernel", fail_to_compile)
    monkeypatch.setattr(triton_support, "_load_static_class", triton_support._load_static_class.__wrapped__)
    with use_kernels(), caplog.at_level(logging.WARNING, "samplerlab"):
        assert Chain.parse("top_p(0.5)").probs(torch.tensor([0.0, 2.0, 1.0], device=DEVICE)).tolist() == [0, 1, 0]
    assert "without the Triton kernels" in caplog.text and "no C compiler" in caplog.text
