"""Aggregates per-token values into means by token position and histograms of surprisal."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from samplerlab.analysis.metrics.ngrams import divide_or_nan
from samplerlab.analysis.statistics.measurements import PER_TOKEN_METRICS
from samplerlab.analysis.statistics.text_table import TextTable

_MAX_POINTS = 64  # for each setting and metric
_HISTOGRAM_EDGES = np.arange(0, 20.5, 0.5)  # bits


def compute_position_means(texts: TextTable) -> pd.DataFrame:
    """Return each per-token metric's mean by position, up to the length of the longest generated text.

    Adjacent positions are binned, so that there are at most _MAX_POINTS points.
    """
    parts = []
    for key in PER_TOKEN_METRICS:
        by_label = dict(_iter_token_arrays(texts, key))
        max_length = max((len(array) for label in texts.settings for array in by_label.get(label, ())), default=0)
        bin_width = -(-max_length // _MAX_POINTS)
        for label, arrays in by_label.items() if max_length else ():
            total, count = np.zeros((2, bin_width * _MAX_POINTS))
            for array in arrays:
                is_finite = np.isfinite(array := array[:max_length])
                total[: len(array)] += np.where(is_finite, array, 0)
                count[: len(array)] += is_finite
            tokens, starts = count.reshape(-1, bin_width), np.arange(_MAX_POINTS) * bin_width
            points = {
                "position": (starts + 1 + np.minimum(starts + bin_width, max_length)) / 2,
                "value": divide_or_nan(total.reshape(-1, bin_width).sum(1), tokens.sum(1)),
                "texts": tokens.max(1).astype(np.int64),
            }
            parts.append(pd.DataFrame({"setting": label, "metric": key, **points}).dropna())
    return _concatenate_tables(parts, ["setting", "metric", "position", "value", "texts"])


def compute_surprisal_histograms(texts: TextTable) -> pd.DataFrame:
    parts = []
    for label, arrays in _iter_token_arrays(texts, "surprisal"):
        counts = np.histogram(np.concatenate(arrays).clip(0, _HISTOGRAM_EDGES[-1]), _HISTOGRAM_EDGES)[0]
        share = divide_or_nan(counts, counts.sum())
        parts.append(
            pd.DataFrame(
                {"setting": label, "low": _HISTOGRAM_EDGES[:-1], "high": _HISTOGRAM_EDGES[1:], "share": share}
            ).dropna()
        )
    return _concatenate_tables(parts, ["setting", "low", "high", "share"])


def _iter_token_arrays(texts: TextTable, key: str) -> Iterator[tuple[str, list[np.ndarray]]]:
    arrays = texts.get_token_arrays(key)
    for row, label in enumerate(texts.labels):
        if setting_arrays := [arrays[i] for i in np.flatnonzero(texts.row_indices == row) if len(arrays[i])]:
            yield label, setting_arrays


def _concatenate_tables(parts: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=columns)
