"""Repetition within a text: rep-n and diversity (Su et al. 2022). Each function returns an array of shape [groups]."""

import numpy as np

from samplerlab.analysis.metrics.ngrams import Corpus, divide_or_nan

REPETITION_ORDERS = (2, 3, 4)


def compute_rep_n(corpus: Corpus, n: int) -> np.ndarray:
    """Return the fraction of `n`-grams in each group of `corpus` that occur earlier in the same text."""
    return 1 - _compute_unique_fraction(corpus, n)


def compute_diversity(corpus: Corpus) -> np.ndarray:
    """Return the product of 1 - rep-n over REPETITION_ORDERS for each group of `corpus`."""
    return np.prod([_compute_unique_fraction(corpus, n) for n in REPETITION_ORDERS], 0)


def _compute_unique_fraction(corpus: Corpus, n: int) -> np.ndarray:
    """Count distinct `n`-grams within each text, sum them by group, and divide by the group's `n`-gram count."""
    distinct_counts = corpus.reshape_by_group(corpus.sum_by_text(corpus.ngram_counts[n].text_indices))
    return divide_or_nan(distinct_counts.sum(1), corpus.reshape_by_group(corpus.count_ngrams(n)).sum(1))
