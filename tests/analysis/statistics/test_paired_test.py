import numpy as np
import pandas as pd
import pytest
from scipy import stats

from samplerlab.analysis.prompts.prompt_set import PromptSet
from samplerlab.analysis.statistics.paired_test import run_paired_test
from samplerlab.analysis.statistics.result import NO_DIFFERENCE, TOO_FEW_PROMPTS
from samplerlab.analysis.statistics.summary import summarize_generations


def run_test(differences, seed=0):
    """Use each column's mean as its unadjusted interval, so that the resulting interval comes from the test alone."""
    means = np.nanmean(differences, 0)
    return run_paired_test(differences, means, means, np.random.default_rng(seed))


@pytest.mark.parametrize("seed", range(12))
def test_an_interval_excludes_zero_exactly_where_the_test_rejects(seed):
    rng = np.random.default_rng(seed)
    prompt_count = [6, 9, 17, 60][seed % 4]
    differences = rng.normal(np.linspace(-4, 4, 9) / prompt_count**0.5, 1, (prompt_count, 9))
    differences[:, ::2] = differences[:, ::2].round()  # ties, as in shares
    differences[6:, 1] = np.nan
    means, radii = np.nanmean(differences, 0), rng.uniform(0, 1, 9)
    p, low, high = run_paired_test(differences, means - radii, means + radii, rng)
    np.testing.assert_array_equal(p <= 0.05, (low > 0) | (high < 0))
    assert (low <= means).all() and (means <= high).all() and np.isfinite([low, high]).all()


@pytest.mark.parametrize("mean", [0, 1])
def test_interval_of_one_normal_column_approximates_student_t(mean):
    differences = np.random.default_rng(1).normal(mean, 1, (60, 1))
    _, low, high = run_test(differences)
    expected = stats.ttest_1samp(differences[:, 0], 0).confidence_interval()
    assert (low[0], high[0]) == pytest.approx(tuple(expected), abs=0.025)


def test_intervals_of_independent_columns_approximate_sidak_correction():
    differences = np.random.default_rng(2).normal(0, 1, (200, 10))
    _, low, high = run_test(differences)
    expected = stats.ttest_1samp(differences, 0).confidence_interval(0.95 ** (1 / 10))
    np.testing.assert_allclose([low, high], expected, atol=0.012)


def generate_diverse_text(seed):
    return " ".join(f"word{index}" for index in np.random.default_rng(seed).permutation(200)[:40])


def summarize_settings(sample_counts, **generators):
    rows = [
        {"setting": setting, "prompt_index": prompt, "text": generate_text((prompt, sample))}
        for setting, generate_text in generators.items()
        for prompt, sample_count in enumerate(sample_counts)
        for sample in range(sample_count)
    ]
    return summarize_generations(
        pd.DataFrame(rows), PromptSet.from_source([f"prompt {index}" for index in range(len(sample_counts))])
    )


def test_the_first_finding_does_not_name_a_metric_that_had_too_few_prompts():
    """Only five of the ten prompts have two samples, which is too few to test self-BLEU."""
    generators = {
        "greedy": lambda seed: "over and over " * 14,
        "warm": generate_diverse_text,
        "cold": lambda seed: "so " * 40,
    }
    summary = summarize_settings([2] * 5 + [1] * 5, **generators)
    assert set(summary.comparisons.query("main and metric == 'self_bleu'")["verdict"]) == {TOO_FEW_PROMPTS}
    assert summary.findings[0] == "warm does better than greedy on loop rate and diversity."


def test_first_finding_separates_significant_gains_from_inconclusive_metrics():
    generators = {"same": lambda seed: generate_diverse_text(seed[0]), "varied": generate_diverse_text}
    summary = summarize_settings([2] * 10, **generators, other=lambda seed: generate_diverse_text(seed[0] + 100))
    assert summary.findings[0] == (
        "varied does better than same on self-BLEU, and not detectably worse on loop rate or diversity."
    )
    comparisons = summary.comparisons.dropna(subset="p")
    excludes_zero = (comparisons["low"] > 0) | (comparisons["high"] < 0)
    assert excludes_zero.equals(comparisons["verdict"] != NO_DIFFERENCE) and excludes_zero.equals(
        comparisons["p"] <= 0.05
    )
