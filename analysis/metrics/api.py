"""The public function for the metrics that need only the texts."""

from collections.abc import Iterable, Mapping
from math import nan

from samplerlab.analysis.metrics.ngrams import Corpus
from samplerlab.analysis.metrics.registry import compute_group_metrics, compute_text_metrics


def text_metrics(texts: str | Iterable[str]) -> dict[str, float]:
    """Return the repetition and diversity metrics of `texts`, treated as one group, by metric key.

    Shares range from 0 to 1, and undefined values are NaN. The texts are not truncated or subsampled. Diversity metrics
    depend on text length and on the number of texts, so compare only sets that match in both.
    """
    if isinstance(texts, bytes | Mapping) or hasattr(texts, "columns") or not isinstance(texts, Iterable):
        raise ValueError(f"texts must be a list or a column of strings, not a {type(texts).__name__}")
    items = [texts] if isinstance(texts, str) else list(texts)
    for index, item in enumerate(items):
        if not isinstance(item, str):
            raise ValueError(f"texts[{index}] must be a string, not a {type(item).__name__}")
    corpus = Corpus(items or [""])
    arrays = compute_group_metrics(corpus, "inside") | compute_group_metrics(corpus, "across")
    arrays |= compute_text_metrics(items)
    return {key: float(values.mean()) if len(values) else nan for key, values in arrays.items()}
