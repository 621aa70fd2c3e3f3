"""The schema of the per-token distances between a model and its reference, and their means with 95% intervals."""

from collections.abc import Iterator, Mapping
from math import nan

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from samplerlab.analysis.quantization.references import get_table_path, group_by_reference
from samplerlab.analysis.runs.manifest import RunManifest

MODEL_COLUMNS, CHAIN_COLUMN = ("kl_divergence", "top_token_agreement", "total_variation"), "chain_total_variation"
FLOOR_PREFIX = "floor_"
POSITION_SCHEMA = pa.schema(
    [
        ("text_index", pa.int32()),
        *((prefix + name, pa.float32()) for prefix in ("", FLOOR_PREFIX) for name in MODEL_COLUMNS),
        *((prefix + CHAIN_COLUMN, pa.list_(pa.float32())) for prefix in ("", FLOOR_PREFIX)),  # one value per chain
    ]
)
PERCENTILE_METRIC = "kl_divergence_p99"
_COLUMNS = ("model", "precision", "reference", "metric", "chain", "value", "low", "high", "floor", "token_count")
_RESAMPLE_COUNT = 2000


def has_value_per_chain(table: pa.Table, chain_count: int) -> bool:
    lengths = (pc.list_value_length(table[prefix + CHAIN_COLUMN]).to_numpy() for prefix in ("", FLOOR_PREFIX))
    return all((length == chain_count).all() for length in lengths)


def summarize_quantizations(manifest: RunManifest, tables: Mapping[str, pa.Table]) -> pd.DataFrame:
    """Return one row per compared model and metric. `chain` is None for a metric of the model's own distribution."""
    models = manifest.plan.models
    rows = [
        (models[index], manifest.model_records[models[index]].precision, models[reference_index], *values)
        for reference_index, indices in group_by_reference(manifest).items()
        for index in indices
        if len(tables.get(get_table_path(index), ()))
        for values in _summarize_table(tables[get_table_path(index)], manifest.plan.chains)
    ]
    return pd.DataFrame(rows, columns=list(_COLUMNS))


def _summarize_table(table: pa.Table, chains: list[str]) -> Iterator[tuple[object, ...]]:
    text_indices = table["text_index"].to_numpy()
    for name in MODEL_COLUMNS:
        values, floors = (table[prefix + name].to_numpy().astype(np.float64) for prefix in ("", FLOOR_PREFIX))
        yield name, None, *_estimate_mean(values, text_indices), floors.mean(), len(values)
        if name == "kl_divergence":
            value, floor = np.quantile([values, floors], 0.99, axis=1, method="higher")
            yield PERCENTILE_METRIC, None, value, nan, nan, floor, len(values)
    distances, floors = (np.array(table[prefix + CHAIN_COLUMN].to_pylist()).T for prefix in ("", FLOOR_PREFIX))
    for chain, values, chain_floors in zip(chains, distances, floors, strict=True):
        if (is_measured := ~np.isnan(values)).any():
            estimate = _estimate_mean(values[is_measured], text_indices[is_measured])
            yield CHAIN_COLUMN, chain, *estimate, chain_floors[is_measured].mean(), int(is_measured.sum())


def _estimate_mean(values: np.ndarray, text_indices: np.ndarray) -> tuple[float, float, float]:
    """Return the mean of `values` and its 95% interval, from a bootstrap over texts, whose tokens are correlated."""
    groups = np.unique(text_indices, return_inverse=True)[1]
    sums, counts = np.bincount(groups, values), np.bincount(groups)
    if len(counts) < 2:
        return float(values.mean()), nan, nan
    resamples = np.random.default_rng(0).integers(len(counts), size=(_RESAMPLE_COUNT, len(counts)))
    low, high = np.quantile(sums[resamples].sum(1) / counts[resamples].sum(1), [0.025, 0.975], method="nearest")
    return float(values.mean()), float(low), float(high)
