"""Vectorized word n-gram counts for many texts, shared by all word-based metrics."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from samplerlab.analysis.metrics.words import split_words

NGRAM_ORDERS = (1, 2, 3, 4)


class NgramCounts(NamedTuple):
    """A sparse [texts, n-grams] count matrix in coordinate format, sorted by n-gram id and then by text index."""

    text_indices: np.ndarray
    ngram_ids: np.ndarray
    frequencies: np.ndarray

    @property
    def ngram_offsets(self) -> np.ndarray:
        """The index of each n-gram's first entry."""
        return np.flatnonzero(np.diff(self.ngram_ids, prepend=-1))


class Corpus:
    """`texts` in consecutive groups of `group_size`, by default one group.

    No two groups share an n-gram id, so one vectorized pass computes a metric for each group independently.
    """

    def __init__(self, texts: Sequence[str], group_size: int | None = None) -> None:
        self.texts, self.group_size = texts, group_size or max(1, len(texts))
        self.group_count = len(texts) // self.group_size
        self._words = [split_words(text) for text in texts]
        self.word_counts = np.array([len(words) for words in self._words], dtype=np.int64)

    def count_ngrams(self, n: int) -> np.ndarray:
        """Return the number of `n`-grams in each text, including duplicates."""
        return np.maximum(self.word_counts - n + 1, 0)

    def sum_by_text(self, text_indices: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Sum `weights`, by default ones, by `text_indices` into an array of shape [texts]."""
        return np.bincount(text_indices, weights, len(self.texts))

    def reshape_by_group(self, values: np.ndarray) -> np.ndarray:
        """Reshape `values` from [texts] to [group_count, group_size]."""
        return values.reshape(self.group_count, self.group_size)

    @cached_property
    def ngram_counts(self) -> dict[int, NgramCounts]:
        """The count matrix for each n in NGRAM_ORDERS."""
        vocabulary: dict[str, int] = {}
        words = chain.from_iterable(self._words)
        word_ids = np.array([vocabulary.setdefault(word, len(vocabulary)) for word in words], dtype=np.int64)
        text_count = len(self.texts)
        text_indices = np.repeat(np.arange(text_count), self.word_counts)
        text_ends = np.cumsum(self.word_counts)
        positions, ngram_ids = np.arange(len(word_ids)), text_indices // self.group_size
        counts = {}
        for n in NGRAM_ORDERS:  # an n-gram's id is derived from the id of its first n - 1 words and its last word
            in_bounds = positions + n <= text_ends[text_indices]
            positions, text_indices = positions[in_bounds], text_indices[in_bounds]
            keys = ngram_ids[in_bounds] * len(vocabulary) + word_ids[positions + n - 1]
            ngram_ids = np.unique(keys, return_inverse=True)[1]
            pairs, frequencies = np.unique(ngram_ids * text_count + text_indices, return_counts=True)
            counts[n] = NgramCounts(pairs % text_count, pairs // text_count, frequencies)
        return counts


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Return `numerator / denominator`, with NaN where `denominator` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)
