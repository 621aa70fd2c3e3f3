"""A paired sign-flip test for a family of comparisons, with confidence intervals obtained by inverting the test."""

from typing import NamedTuple

import numpy as np

from samplerlab.analysis.statistics.resampling import ALPHA, compute_adjusted_p_values

_FLIP_COUNT, _BATCH_COLUMNS = 1999, 256
_MIN_EFFECT_SIZE = 1e-9  # replaces an interval bound of zero when the test rejects


class PairedTestResult(NamedTuple):
    p_values: np.ndarray  # adjusted for multiple comparisons
    low: np.ndarray
    high: np.ndarray


def run_paired_test(
    differences: np.ndarray, low: np.ndarray, high: np.ndarray, rng: np.random.Generator
) -> PairedTestResult:
    """Test each column of `differences` [prompts, columns], which has NaN where a prompt has no value.

    `low` and `high` are the columns' unadjusted intervals. Each is widened to include all means that the adjusted test
    does not reject, and excludes zero if and only if the adjusted p-value is at most ALPHA.
    """
    p_values = compute_adjusted_p_values(differences, rng)
    if not differences.size:
        return PairedTestResult(p_values, low, high)
    rejected = p_values <= ALPHA
    test_low, test_high = _invert_test(differences, rejected, rng.spawn(1)[0])
    low, high, positive = np.fmin(low, test_low), np.fmax(high, test_high), np.nansum(differences, 0) > 0
    low = np.where(rejected & positive & (low <= 0), np.maximum(test_low, _MIN_EFFECT_SIZE), low)
    high = np.where(rejected & ~positive & (high >= 0), np.minimum(test_high, -_MIN_EFFECT_SIZE), high)
    return PairedTestResult(
        p_values, np.where(rejected, low, np.minimum(low, 0)), np.where(rejected, high, np.maximum(high, 0))
    )


def _invert_test(differences: np.ndarray, rejected: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return [2, columns]: the bounds of the means that the step-down sign-flip test does not reject.

    A random sign flip of `differences` is at least as extreme as the data for two ranges of hypothesized means: between
    the column's means over the flipped and the unflipped prompts, and wherever the column's t statistic is below the
    maximum flipped statistic of the columns not in `rejected`. A mean is not rejected if more than ALPHA of the flips
    cover it.
    """
    present, filled = np.isfinite(differences), np.nan_to_num(differences)
    flipped = rng.integers(2, size=(_FLIP_COUNT, len(filled))).astype(np.float64)
    norms = np.linalg.norm(filled, axis=0)
    unrejected_columns = (filled / np.where(norms > 0, norms, 1))[:, ~rejected]
    max_statistics = np.zeros((_FLIP_COUNT, 1))
    for start in range(0, unrejected_columns.shape[1], _BATCH_COLUMNS):
        statistics = np.abs((1 - 2 * flipped) @ unrejected_columns[:, start : start + _BATCH_COLUMNS])
        max_statistics = np.maximum(max_statistics, statistics.max(1, keepdims=True))
    batches = (slice(start, start + _BATCH_COLUMNS) for start in range(0, filled.shape[1], _BATCH_COLUMNS))
    bounds = np.hstack(
        [_compute_interval_bounds(filled[:, batch], present[:, batch], flipped, max_statistics) for batch in batches]
    )
    # With few prompts the test may reject no mean at all, so the range of the data bounds the interval.
    return bounds.clip(np.minimum(filled.min(0), 0), np.maximum(filled.max(0), 0))


def _compute_interval_bounds(
    filled: np.ndarray, present: np.ndarray, flipped: np.ndarray, max_statistics: np.ndarray
) -> np.ndarray:
    count, total = present.sum(0), filled.sum(0)
    mean = total / count
    squares = (((filled - mean) * present) ** 2).sum(0)
    flipped_count, flipped_total = flipped @ present, flipped @ filled
    with np.errstate(divide="ignore", invalid="ignore"):
        means = flipped_total / flipped_count, (total - flipped_total) / (count - flipped_count)
        radius = np.where(
            max_statistics**2 < count, max_statistics * np.sqrt(squares / count / (count - max_statistics**2)), np.inf
        )
    radius[(flipped_count == 0) | (flipped_count == count)] = np.inf  # such a flip equals the data under every mean
    lows, highs = np.fmin(np.fmin(*means), mean - radius), np.fmax(np.fmax(*means), mean + radius)
    return np.array([np.quantile(lows, ALPHA, 0, method="lower"), np.quantile(highs, 1 - ALPHA, 0, method="higher")])
