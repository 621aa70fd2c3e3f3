import numpy as np
import pytest
from scipy import stats

from samplerlab.analysis.statistics.comparisons import choose_axes, compare_to_baseline, select_primary_metrics
from samplerlab.analysis.statistics.estimates import estimate_metrics
from samplerlab.analysis.statistics.resampling import compute_adjusted_p_values
from samplerlab.analysis.statistics.result import HIGHER

HEADLINE_METRICS = ("accuracy", "self_bleu", "clean_rate", "diversity", "length")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.slow
@pytest.mark.parametrize("prompts", [10, 20, 60])
@pytest.mark.parametrize(("key", "shape"), [("entropy", stats.norm(9)), ("self_bleu", stats.beta(1, 8))])
def test_intervals_cover_about_95_percent(rng, prompts, key, shape):
    _, low, high, _ = estimate_metrics([key] * 1000, shape.rvs((prompts, 1000), rng), rng, paired=False)
    assert 0.93 < np.mean((low <= shape.mean()) & (shape.mean() <= high)) < 0.98


@pytest.mark.parametrize("events", [0, 3, 20])
def test_binary_outcomes_get_jeffreys_interval(rng, events):
    result = estimate_metrics(["loop_rate"], (np.arange(40) < events)[:, None] * 1.0, rng, paired=False)
    assert np.r_[result.low, result.high] == pytest.approx(
        stats.beta(events + 0.5, 40.5 - events).interval(0.95), abs=0.012
    )


def test_zero_repetition_has_nonzero_interval_width_but_a_constant_metric_does_not(rng):
    result = estimate_metrics(["rep_4", "diversity", "kept"], np.tile([0.0, 1, 40], (20, 1)), rng, paired=False)
    assert result.low[0] == 0 < result.high[0] and result.low[1] < 1 == result.high[1]
    assert result.low[2] == result.high[2] == 40


def test_missing_prompts_are_skipped_and_one_prompt_has_no_interval(rng):
    values = np.array([[10, 5], [np.nan, np.nan], [11, np.nan], [13, np.nan]])
    result = estimate_metrics(["entropy"] * 2, values, rng, paired=False)
    assert (result.low[0], result.high[0]) == pytest.approx(stats.ttest_1samp([10, 11, 13], 0).confidence_interval())
    assert list(result.prompt_counts) == [3, 1]
    assert result.mean[1] == 5 and np.isnan(result.low[1])


def test_p_value_equals_scipy_exact_test_and_is_unchanged_by_duplicate_columns(rng):
    column = rng.normal(0.7, size=10)
    exact = stats.permutation_test((column,), np.mean, permutation_type="samples").pvalue
    assert compute_adjusted_p_values(column[:, None], rng) == pytest.approx([exact])
    assert compute_adjusted_p_values(np.c_[column, -2 * column, np.zeros(10)], rng) == pytest.approx([exact, exact, 1])


def test_independent_columns_approximate_sidak_correction(rng):
    values = stats.zscore(rng.normal(size=(300, 6))) + np.array([0, 0, 0.15, 0, 0, 0])
    unadjusted_p = stats.ttest_1samp(values[:, 2], 0).pvalue
    assert compute_adjusted_p_values(values, rng) == pytest.approx(
        [1, 1, 1 - (1 - unadjusted_p) ** 6, 1, 1, 1], abs=0.012
    )


@pytest.mark.slow
def test_family_wise_error_rate_is_near_alpha(rng):
    values = rng.exponential(size=(300, 8, 4, 3))  # trials, prompts, settings, metrics
    claims = [
        compute_adjusted_p_values((trial[:, 1:] - trial[:, :1]).reshape(8, -1), rng).min() <= 0.05 for trial in values
    ]
    assert 0.015 < np.mean(claims) < 0.08


@pytest.mark.slow
def test_power_is_80_percent_for_half_a_standard_deviation_on_60_prompts(rng):
    result = []
    for _ in range(100):
        matrices = {key: rng.normal(0.5, 0.1, (3, 60)) for key in HEADLINE_METRICS}
        matrices["self_bleu"][1] += 0.5 * 0.1 * 2**0.5
        table = compare_to_baseline(
            matrices, ["a", "b", "c"], "a", select_primary_metrics(matrices, choose_axes(matrices)), rng
        )
        result.append(table.set_index(["setting", "metric"]).loc[("b", "self_bleu"), "verdict"] == HIGHER)
    assert np.mean(result) >= 0.8


@pytest.mark.parametrize(("settings", "metrics"), [(2, 4), (4, 3), (50, 2)])
def test_primary_metric_count_decreases_with_setting_count(settings, metrics):
    matrices = {key: np.zeros((settings, 9)) for key in HEADLINE_METRICS}
    assert select_primary_metrics(matrices, choose_axes(matrices)) == list(HEADLINE_METRICS[:metrics])
