"""Test logits for stages, and assertions on the resulting distributions."""

import numpy as np
import torch

from samplerlab.samplers.distribution import Distribution
from samplerlab.samplers.operations.logits import as_candidates

NEGLIGIBLE_PROBABILITY = (
    1e-30  # float32 underflows a little below this, so such a token may count as kept or as removed
)


def compute_softmax(logits):
    logits = np.asarray(logits, dtype=np.float64)
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def make_varied_logits(width, seed=0):
    """Return six float32 rows: ordinary, flat, peaked, tied, partly masked with an offset, and with one token."""
    random = np.random.default_rng(seed)
    rows = random.normal(size=(6, width)) * np.array([3, 0, 25, 2, 2, 1])[:, None]
    rows[3] = rows[3].round()
    rows[4] = np.where(random.permutation(width) % 3, -np.inf, rows[4] - 100)
    rows[5, np.arange(width) != width // 2] = -np.inf
    return torch.from_numpy(rows.astype(np.float32))


def run_batch(sequences, logits):
    return Distribution(sequences, as_candidates(logits, sequences[0].history.vocab))


def assert_same_distribution(actual, expected, *, rtol, max_mismatch_rate=0.0, label=""):
    """Assert that the kept sets differ by at most `max_mismatch_rate`, and the shared probabilities by `rtol`."""
    actual, expected = np.asarray(actual, dtype=np.float64), np.asarray(expected, dtype=np.float64)
    is_mismatch = ((actual > NEGLIGIBLE_PROBABILITY) & (expected == 0)) | (
        (expected > NEGLIGIBLE_PROBABILITY) & (actual == 0)
    )
    message = (
        f"{label}: kept {np.count_nonzero(actual)} against {np.count_nonzero(expected)}; {is_mismatch.sum()} differ"
    )
    assert is_mismatch.sum() <= max_mismatch_rate * np.count_nonzero(expected), message
    assert abs(actual.sum() - 1) < 1e-5, label
    actual, expected = (
        actual[~is_mismatch] / actual[~is_mismatch].sum(),
        expected[~is_mismatch] / expected[~is_mismatch].sum(),
    )
    errors = np.abs(actual - expected) / (expected + NEGLIGIBLE_PROBABILITY / rtol)
    assert errors.max() <= rtol, f"{label}: the largest relative error is {errors.max():.1e}"
