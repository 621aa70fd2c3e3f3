"""Diversity across the texts of a group. Each public function returns an array of shape [groups], NaN if undefined."""

import gzip

import numpy as np

from samplerlab.analysis.metrics.ngrams import NGRAM_ORDERS, Corpus, NgramCounts, divide_or_nan
from samplerlab.analysis.metrics.words import encode_utf8

VENDI_MAX_TEXTS = 2000  # a larger group is subsampled evenly, since the eigendecomposition takes cubic time
_ZIPF_MAX_RANK = 5000
_BLEU_SMOOTHING_EPSILON = 0.1  # replaces a match count of zero (Chen and Cherry's smoothing method 1)


def compute_distinct_n(corpus: Corpus, n: int) -> np.ndarray:
    """Return the number of distinct `n`-grams in each group of `corpus`, divided by its total number of `n`-grams."""
    counts = corpus.ngram_counts[n]
    distinct_counts = np.bincount(_get_ngram_groups(corpus, counts), minlength=corpus.group_count)
    return divide_or_nan(distinct_counts, corpus.reshape_by_group(corpus.count_ngrams(n)).sum(1))


def compute_self_bleu(corpus: Corpus) -> np.ndarray:
    """Return the mean BLEU-4 of each text in `corpus`, with the other texts of its group as references."""
    if corpus.group_size < 2:
        return np.full(corpus.group_count, np.nan)
    match_counts = np.array(
        [corpus.sum_by_text(counts.text_indices, _clip_counts(counts)) for counts in corpus.ngram_counts.values()]
    )
    total_counts = np.maximum([corpus.count_ngrams(n) for n in NGRAM_ORDERS], 1)
    precisions = np.maximum(match_counts, _BLEU_SMOOTHING_EPSILON) / total_counts
    scores = corpus.reshape_by_group(np.exp(np.log(precisions).mean(0)) * (match_counts[0] > 0))
    lengths = corpus.reshape_by_group(corpus.word_counts)
    brevity_penalties = np.exp(np.minimum(0, 1 - _find_reference_lengths(lengths) / np.maximum(lengths, 1)))
    return np.where(lengths.max(1) >= max(NGRAM_ORDERS), (scores * brevity_penalties).mean(1), np.nan)


def compute_vendi_score(corpus: Corpus, orders: tuple[int, ...] = NGRAM_ORDERS) -> np.ndarray:
    """Return the exponential of the eigenvalue entropy of each group's similarity matrix.

    The similarity of two texts is the cosine of their n-gram count vectors, averaged over n in `orders`.
    """
    from scipy.sparse import csr_array
    from scipy.special import entr

    size = min(corpus.group_size, VENDI_MAX_TEXTS)
    all_indices = corpus.reshape_by_group(np.arange(len(corpus.texts)))
    selected_indices = all_indices[:, np.arange(size) * corpus.group_size // size].ravel()
    similarity = np.zeros((corpus.group_count, size, size))
    for n in orders:
        text_indices, ngram_ids, frequencies = corpus.ngram_counts[n]
        normalized = frequencies / np.sqrt(corpus.sum_by_text(text_indices, frequencies**2))[text_indices]
        shape = (len(corpus.texts), len(ngram_ids) + 1)
        vectors = csr_array((normalized, (text_indices, ngram_ids)), shape=shape)[selected_indices]
        cosines = (vectors @ vectors.T).tocoo()
        similarity[cosines.row // size, cosines.row % size, cosines.col % size] += cosines.data
    # A text with fewer than n words has no cosine of order n, so normalize by the diagonal and not by len(orders).
    norms = np.sqrt(np.maximum(similarity.diagonal(axis1=1, axis2=2), 1))
    eigenvalues = np.linalg.eigvalsh(similarity / norms[:, :, None] / norms[:, None, :]).clip(0)
    return np.exp(entr(divide_or_nan(eigenvalues, eigenvalues.sum(1, keepdims=True))).sum(1))


def compute_compression_ratio(corpus: Corpus) -> np.ndarray:
    """Return the size of each group's concatenated texts in bytes, divided by their size after gzip."""
    starts = range(0, len(corpus.texts), corpus.group_size)
    groups = (encode_utf8(" ".join(corpus.texts[start : start + corpus.group_size])) for start in starts)
    return np.array([len(data) / len(gzip.compress(data)) if data.strip() else np.nan for data in groups])


def compute_zipf_coefficient(corpus: Corpus) -> np.ndarray:
    """Return the negated least-squares slope of log frequency on log rank, for each group's most frequent words."""
    counts = corpus.ngram_counts[1]
    group_indices, frequencies = _get_ngram_groups(corpus, counts), np.bincount(counts.ngram_ids, counts.frequencies)
    order = np.lexsort((-frequencies, group_indices))
    group_indices, frequencies = group_indices[order], frequencies[order]
    ranks = np.arange(len(group_indices)) - np.searchsorted(group_indices, group_indices) + 1
    included = ranks <= _ZIPF_MAX_RANK
    group_indices, x, y = group_indices[included], np.log(ranks[included]), np.log(frequencies[included])

    def sum_by_group(values: np.ndarray | None) -> np.ndarray:
        return np.bincount(group_indices, values, corpus.group_count)

    x -= divide_or_nan(sum_by_group(x), sum_by_group(None))[group_indices]
    return divide_or_nan(-sum_by_group(x * y), sum_by_group(x * x)).clip(0)


def _get_ngram_groups(corpus: Corpus, counts: NgramCounts) -> np.ndarray:
    """Return the group index of each distinct n-gram in `counts`."""
    return counts.text_indices[counts.ngram_offsets] // corpus.group_size


def _clip_counts(counts: NgramCounts) -> np.ndarray:
    """Clip each frequency in `counts` to the n-gram's maximum frequency in any other text, as BLEU does.

    Only a unique maximum changes: it becomes the second-highest frequency.
    """
    offsets = counts.ngram_offsets
    is_max = counts.frequencies == np.maximum.reduceat(counts.frequencies, offsets)[counts.ngram_ids]
    is_unique_max = is_max & (np.bincount(counts.ngram_ids, is_max)[counts.ngram_ids] == 1)
    second_highest = np.maximum.reduceat(counts.frequencies * ~is_unique_max, offsets)
    return np.where(is_unique_max, second_highest[counts.ngram_ids], counts.frequencies)


def _find_reference_lengths(lengths: np.ndarray) -> np.ndarray:
    """Return, for each entry of `lengths` [groups, group_size], the closest other entry in its row; lower on a tie."""
    order = lengths.argsort(1)
    sorted_lengths = np.take_along_axis(lengths, order, 1).astype(np.float64)
    padded = np.pad(sorted_lengths, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
    lower, upper = padded[:, :-2], padded[:, 2:]
    closest = np.where(sorted_lengths - lower <= upper - sorted_lengths, lower, upper)
    return np.take_along_axis(closest, order.argsort(1), 1)
