"""Every stage gives the CPU's results on other devices, and under any torch default device and dtype."""

from contextlib import contextmanager, nullcontext
from functools import cache, partial

import numpy as np
import pytest
import torch
from distributions import assert_same_distribution, make_varied_logits, run_batch
from mock_device import mock_device
from stage_settings import SAMPLING_STAGES, generate_stage_variants
from static_path import DEVICE, needs_triton, use_kernels
from toy_vocabulary import build_toy_vocabulary

from samplerlab.samplers import gumbel_noise
from samplerlab.samplers.chain import Chain
from samplerlab.samplers.operations.logits import compute_dense_probs

ROWS = make_varied_logits(701)
ACCELERATORS = [pytest.param("cuda", marks=pytest.mark.gpu("cuda")), pytest.param("mps", marks=pytest.mark.gpu("mps"))]


@contextmanager
def use_default_dtype(dtype):
    """Set the default dtype for all threads, as transformers does while it loads a model."""
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


ENVIRONMENTS = {
    "default device meta": partial(torch.device, "meta"),
    "default dtype bfloat16": partial(use_default_dtype, torch.bfloat16),
    "torch kernels": partial(mock_device, "cuda"),
    "torch kernels without float64": partial(mock_device, "mps"),
}


def compute_results(name, rows):
    example_stage, *extremes = generate_stage_variants(name, 0)
    chains = [Chain([example_stage]), *(Chain([stage]) for stage in extremes[-1:])]
    chains.append(Chain([*Chain.parse("top_k(300) | xtc(0.5, 0.02)").stages, example_stage]))
    results = []
    for chain in chains:
        sequences = [
            chain.start([5, 6, 7, 5, 6], sample=row, vocab=build_toy_vocabulary(701)) for row in range(len(rows))
        ]
        distribution = run_batch(sequences, rows)
        tokens, probs = distribution.draw_tokens(), compute_dense_probs(distribution.final_candidates, 701)
        assert tokens.device == probs.device == rows.device and probs.dtype == torch.float32
        feedback_values = [feedback or (0, 0) for feedback in distribution.collect_feedback(tokens)]
        removed_by = []
        if 0 not in distribution.conflicts:
            removed_by = sequences[0].trace(rows[0]).removed_by.tolist()
            sequences[0].accept(sequences[0].sample(rows[0]))
        valid_rows = [row for row in range(len(rows)) if row not in distribution.conflicts]
        exact = (tokens[valid_rows].tolist(), distribution.conflicts, removed_by)
        results.append((probs[valid_rows].numpy(force=True), np.array(feedback_values)[valid_rows], exact))
    return results


@cache
def compute_cpu_results(name):
    return compute_results(name, ROWS)


def assert_matches_cpu(name, results):
    for (probs, feedback_values, exact), expected in zip(results, compute_cpu_results(name), strict=True):
        for actual_row, expected_row in zip(probs, expected[0], strict=True):
            assert_same_distribution(actual_row, expected_row, rtol=1e-4)
        np.testing.assert_allclose(feedback_values, expected[1], atol=1e-4)
        assert exact == expected[2]


@pytest.mark.slow
@pytest.mark.parametrize("name", SAMPLING_STAGES)
@pytest.mark.parametrize("environment", ENVIRONMENTS)
def test_a_stage_matches_the_cpu_in_other_environments(name, environment):
    with ENVIRONMENTS[environment]():
        results = compute_results(name, ROWS)
    assert_matches_cpu(name, results)


@pytest.mark.gpu("mps")
def test_every_stage_matches_the_cpu_on_mps():
    for name in SAMPLING_STAGES:
        assert_matches_cpu(name, compute_results(name, ROWS.to("mps")))


@pytest.mark.slow
@needs_triton
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", SAMPLING_STAGES)
def test_a_stage_matches_the_cpu_with_the_triton_kernels(name):
    with use_kernels():
        results = compute_results(name, ROWS.to(DEVICE))
    assert_matches_cpu(name, results)


@pytest.mark.parametrize("device", ACCELERATORS)
def test_noise_and_half_precision_sums_match_the_cpu_on_an_accelerator(device):
    keys, ids = [(-(2**31), 2**31 - 1), (12345, -6789)], torch.arange(200_000)
    assert torch.equal(
        gumbel_noise.generate_uniform_noise(keys, ids.to(device)).cpu(), gumbel_noise.generate_uniform_noise(keys, ids)
    )
    flat = torch.zeros(50_000, dtype=torch.float16, device=device)
    assert Chain.parse("top_p(0.5)").trace(flat).kept.sum() == 25_000


@pytest.mark.parametrize("device", [*ACCELERATORS, "emulated"])
def test_a_large_vocabulary_keeps_the_same_sets_on_an_accelerator(device):
    rows = torch.from_numpy(np.random.default_rng(0).normal(0, 5, (8, 128_256))).bfloat16()  # with many ties
    for chain in map(Chain.parse, ["top_p(0.9)", "typical(0.9)", "min_p(0.05)", "top_k(40)", "top_k(900)", "mirostat"]):
        with mock_device("cuda") if device == "emulated" else nullcontext():
            kept = chain.probs(rows if device == "emulated" else rows.to(device)).cpu() > 0
        assert torch.equal(kept, chain.probs(rows) > 0), chain
