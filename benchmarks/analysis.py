"""Measure the CPU time of the text metrics and the summary on synthetic texts with Zipf-distributed words.

Usage: python benchmarks/analysis.py [--generations N] [--settings S] [--samples K] [--skip-nltk]
"""

import argparse
import resource
from itertools import product
from string import ascii_lowercase
from time import process_time

import numpy as np
import pandas as pd

from samplerlab.analysis.metrics.ngrams import Corpus
from samplerlab.analysis.metrics.sample_diversity import compute_self_bleu
from samplerlab.analysis.prompts.prompt_set import PromptSet
from samplerlab.analysis.statistics.measurements import PER_TOKEN_METRICS
from samplerlab.analysis.statistics.summary import summarize_generations

TOKEN_COUNT = 128
WORDS = np.array(["".join(letters) for letters in product(ascii_lowercase[::2], repeat=4)], dtype=object)


def generate_synthetic_texts(text_count: int, rng: np.random.Generator) -> list[str]:
    """Return `text_count` texts of `TOKEN_COUNT` words, about a third more than real texts of that many tokens have."""
    return [" ".join(WORDS[rng.zipf(1.2, TOKEN_COUNT) % len(WORDS)]) for _ in range(text_count)]


def compare_self_bleu_with_nltk(texts: list[str], nltk_text_count: int = 20) -> None:
    """Time Self-BLEU on all `texts`, and extrapolate NLTK's time from the first `nltk_text_count`."""
    from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu

    start = process_time()
    compute_self_bleu(Corpus(texts))
    our_seconds, words = process_time() - start, [text.split() for text in texts]
    start = process_time()
    for index in range(nltk_text_count):
        sentence_bleu(words[:index] + words[index + 1 :], words[index], smoothing_function=SmoothingFunction().method1)
    nltk_seconds = (process_time() - start) / nltk_text_count * len(texts)
    print(
        f"Self-BLEU, {len(texts):,} texts: {our_seconds:.3f} s; "
        f"NLTK {nltk_seconds:.0f} s (from {nltk_text_count}): {nltk_seconds / our_seconds:,.0f}x"
    )


def benchmark_summary(generation_count: int, setting_count: int, sample_count: int, rng: np.random.Generator) -> None:
    prompt_count = generation_count // setting_count // sample_count
    levels = [[f"chain {index}" for index in range(setting_count)], range(prompt_count), range(sample_count)]
    frame = pd.MultiIndex.from_product(levels, names=["setting", "prompt_index", "sample"]).to_frame(index=False)
    arrays = {key: list(rng.random((len(frame), TOKEN_COUNT), dtype=np.float32)) for key in PER_TOKEN_METRICS}
    frame = frame.assign(text=generate_synthetic_texts(len(frame), rng), finish_reason="length", **arrays)
    start = process_time()
    summarize_generations(
        frame, PromptSet([str(index) for index in range(prompt_count)], answers=["yes"] * prompt_count)
    )
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10  # Linux counts kilobytes
    print(
        f"summarise, {setting_count} x {prompt_count:,} x {sample_count}: "
        f"{process_time() - start:.1f} s, process peak {peak_megabytes:,.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--generations", type=int, default=10_000)
    parser.add_argument("--settings", type=int, default=10)
    parser.add_argument("--samples", type=int, default=4)
    parser.add_argument("--skip-nltk", action="store_true")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    benchmark_summary(arguments.generations, arguments.settings, arguments.samples, rng)
    if not arguments.skip_nltk:
        compare_self_bleu_with_nltk(generate_synthetic_texts(1000, rng))


if __name__ == "__main__":
    main()
