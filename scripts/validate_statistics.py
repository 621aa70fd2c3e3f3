"""False claims, coverage and power of the statistics, by simulation.

python scripts/validate_statistics.py coverage [--loops SHARE]
python scripts/validate_statistics.py power

A large population of prompts is simulated and measured once, so the true means are known. Prompts differ in their
vocabulary, their difficulty and their tendency to loop, and all settings have one distribution. Each trial samples
prompts from it and runs the same estimates and comparisons as a run's summary.
"""

import argparse

import numpy as np
import pandas as pd

from samplerlab.analysis.grading.extraction import Extraction
from samplerlab.analysis.prompts.prompt_set import PromptSet
from samplerlab.analysis.statistics.comparisons import (
    MetricMatrices,
    choose_axes,
    compare_to_baseline,
    select_primary_metrics,
)
from samplerlab.analysis.statistics.estimates import estimate_metrics
from samplerlab.analysis.statistics.measurements import PER_TOKEN_METRICS, Measurements
from samplerlab.analysis.statistics.result import HIGHER, LOWER
from samplerlab.analysis.statistics.text_table import TextTable

SAMPLE_COUNT, WORD_COUNT = 4, 48


def simulate_population(
    prompt_count: int, setting_count: int, loop_rate: float, rng: np.random.Generator
) -> MetricMatrices:
    rows = []
    for prompt in range(prompt_count):
        exponent, level, accuracy = rng.uniform(1.2, 1.6), rng.normal(4, 0.5), rng.beta(1, 1)
        loop_probability = rng.beta(1, 1 / loop_rate - 1) if loop_rate else 0
        for setting, _ in np.ndindex(setting_count, SAMPLE_COUNT):
            words = [f"w{rank}x" for rank in rng.zipf(exponent, WORD_COUNT)]
            if rng.random() < loop_probability:
                words = words[:12] + words[12:18] * 6
            words[0] = "yes" if rng.random() < accuracy else "no"
            tokens = {
                key: rng.exponential(0.1 if key == "mass_kept" else level, WORD_COUNT) for key in PER_TOKEN_METRICS
            }
            rows.append({"setting": setting, "prompt_index": prompt, "text": " ".join(words)} | tokens)
    measurements = Measurements(TextTable.from_generations(pd.DataFrame(rows), None, prompt_count))
    measurements.add_answers(PromptSet([""] * prompt_count, answers=["yes"] * prompt_count), Extraction("contains"))
    return measurements.per_prompt


def sample_prompts(
    matrices: MetricMatrices, prompt_count: int, setting_count: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Sample `prompt_count` prompts and shuffle the settings within each, so that all true differences are 0."""
    available, size = matrices["length"].shape
    rows, columns = (
        rng.random((available, prompt_count)).argsort(0)[:setting_count],
        rng.integers(size, size=prompt_count),
    )
    return {key: grid[rows, columns] for key, grid in matrices.items()}


def compare_settings(matrices: MetricMatrices, rng: np.random.Generator) -> pd.DataFrame:
    labels = [str(row) for row in range(len(matrices["length"]))]
    table = compare_to_baseline(matrices, labels, "0", select_primary_metrics(matrices, choose_axes(matrices)), rng)
    return table.assign(claim=table["verdict"].isin([HIGHER, LOWER]))


def measure_coverage(trial_count: int, loop_rate: float, rng: np.random.Generator) -> None:
    matrices = simulate_population(2000, 3, loop_rate, rng)
    true_means, columns = np.array([grid.mean() for grid in matrices.values()]), {}
    for prompt_count in (10, 20, 60):
        covered, tables = [], []
        for trial in range(trial_count):
            sample = sample_prompts(matrices, prompt_count, 3, rng)
            _, low, high, _ = estimate_metrics(
                [*sample], np.array([g[0] for g in sample.values()]).T, rng, paired=False
            )
            covered.append((low <= true_means) & (true_means <= high))
            tables.append(compare_settings(sample, rng).assign(trial=trial))
        table = pd.concat(tables, ignore_index=True)
        columns[f"value, {prompt_count}"] = pd.Series(np.mean(covered, 0), list(matrices))
        columns[f"difference, {prompt_count}"] = (
            ((table["low"] <= 0) & (table["high"] >= 0)).groupby(table["metric"]).mean()
        )
        runs = table.groupby(["main", "trial"])["claim"].any().groupby("main").mean()
        print(
            f"{prompt_count} prompts: a false claim in {table['claim'].mean():.2%} of comparisons, in the primary "
            f"family of {runs[True]:.1%} of runs, and in the secondary family of {runs[False]:.1%}"
        )
    print((100 * pd.DataFrame(columns).loc[list(matrices)]).round(1).to_string())


def measure_power(trial_count: int, loop_rate: float, rng: np.random.Generator) -> None:
    """Print how often a shift of half a standard deviation of the paired differences is detected in one metric."""
    matrices = simulate_population(500, 12, loop_rate, rng)
    for setting_count in (2, 3, 4, 6, 12):
        subset = {key: grid[:setting_count] for key, grid in matrices.items()}
        primary_metrics, rates = select_primary_metrics(subset, choose_axes(subset)), {}
        for key in ("accuracy", "self_bleu", "surprisal")[: 3 if setting_count <= 4 else 2]:
            shift, detection_count = 0.5 * np.diff(matrices[key], axis=0).std(), 0
            needed = {
                name: matrices[name] for name in ([*primary_metrics, "length"] if key in primary_metrics else matrices)
            }
            for _ in range(trial_count):
                sample = sample_prompts(needed, 60, setting_count, rng)
                sample[key][1] += shift
                detection_count += (
                    compare_settings(sample, rng).set_index(["setting", "metric"]).loc[("1", key), "verdict"] == HIGHER
                )
            rates[key + ("" if key in primary_metrics else " (secondary family)")] = (
                f"{detection_count / trial_count:.0%}"
            )
        print(
            f"{setting_count} settings, {len(primary_metrics) * (setting_count - 1)} primary comparisons: {rates}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=("coverage", "power"))
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--loops", type=float, default=0.1, help="the share of texts that loop")
    arguments = parser.parse_args()
    simulate = measure_coverage if arguments.measure == "coverage" else measure_power
    simulate(arguments.trials, arguments.loops, np.random.default_rng(0))


if __name__ == "__main__":
    main()
