"""Chooses one text length and sample count for all settings, since diversity metrics depend on both."""

from collections.abc import Iterable

import numpy as np

_MAX_EXCLUDED_FRACTION = 0.2  # of a setting's texts or prompts
_MIN_WORD_COUNT = 8  # a setting with a shorter median text does not lower the common length
_MIN_LENGTH_FRACTION = 0.75  # the common length may shrink to this fraction to include more texts
MAX_POOLED_TEXTS = 1000


def choose_word_count(lengths: Iterable[np.ndarray]) -> int:
    """Return a word count that most texts of every setting reach. `lengths` has each setting's word counts."""
    nonempty = [values[values > 0] for values in lengths if values.any()]
    if not nonempty:
        return 0
    nonempty = [values for values in nonempty if np.median(values) >= _MIN_WORD_COUNT] or nonempty
    quantiles = [_compute_lower_quantile(values) for values in nonempty]
    min_length = max(_MIN_LENGTH_FRACTION * min(quantiles), min(_MIN_WORD_COUNT, max(quantiles)))
    return int(min(values[values >= min_length].min() for values in nonempty if values.max() >= min_length))


def choose_sample_count(counts: Iterable[np.ndarray]) -> int:
    """Return a sample count that most prompts of every setting reach, or 0 if no prompt has two usable texts.

    `counts` has, for each setting, the number of usable texts of each prompt.
    """
    return min((_compute_lower_quantile(row[row > 1]) for row in counts if (row > 1).any()), default=0)


def choose_pool_size(sizes: np.ndarray) -> int:
    """Return the number of texts for the pooled metrics, which take one text per prompt, or 0 if it would be below 2.

    `sizes` has each setting's number of usable prompts. Settings with less than half of the maximum are ignored.
    """
    size = min(int(sizes[sizes >= sizes.max() / 2].min()), MAX_POOLED_TEXTS)
    return size if size > 1 else 0


def _compute_lower_quantile(values: np.ndarray) -> int:
    return int(np.quantile(values, _MAX_EXCLUDED_FRACTION, method="lower"))
