"""The rows of `Run.quantization` as one table for each reference model, for HTML and for the terminal."""

from math import isnan
from typing import NamedTuple

import pandas as pd

from samplerlab.analysis.quantization.summary import CHAIN_COLUMN, PERCENTILE_METRIC
from samplerlab.analysis.views.formatting import format_chain_label, format_count, truncate_text

_TITLES = {
    "kl_divergence": "KL divergence (bits) ↓",
    PERCENTILE_METRIC: "KL divergence, 99th percentile ↓",
    "top_token_agreement": "Top-token agreement ↑",
    "total_variation": "Total variation ↓",
    CHAIN_COLUMN: "Total variation after",
}
_MAX_TERMINAL_TITLE_LENGTH = 70


class QuantizationCell(NamedTuple):
    value: str = "–"
    interval: str = ""
    floor: str = "–"


class QuantizationTable(NamedTuple):
    caption: str
    precisions: dict[str, str]  # by model, in column order
    rows: list[tuple[str, str, list[QuantizationCell]]]  # the metric's title, the chain if it has one, and the cells


def build_quantization_tables(quantization: pd.DataFrame) -> list[QuantizationTable]:
    tables = []
    for reference, frame in quantization.groupby("reference", sort=False):
        precisions = dict(zip(frame["model"], frame["precision"], strict=True))
        cells: dict[tuple[str, str], dict[str, QuantizationCell]] = {}
        for row in frame.to_dict("records"):
            value, low, high, floor = (_format_value(row["metric"], row[n]) for n in ("value", "low", "high", "floor"))
            chain = format_chain_label(row["chain"]) if row["metric"] == CHAIN_COLUMN else ""
            cell = QuantizationCell(value, "" if isnan(row["low"]) else f"{low} to {high}", floor)
            cells.setdefault((_TITLES[row["metric"]], chain), {})[row["model"]] = cell
        rows = [(*key, [row.get(model, QuantizationCell()) for model in precisions]) for key, row in cells.items()]
        caption = (
            f"Against {reference}, along {format_count(int(frame['token_count'].max()), 'token')} that it generated."
        )
        tables.append(QuantizationTable(caption, precisions, rows))
    return tables


def format_quantization_tables(quantization: pd.DataFrame) -> list[str]:
    """Return each table as a block of text for a terminal."""
    blocks = []
    for table in build_quantization_tables(quantization):
        lines = [["", *(heading for model in table.precisions for heading in (model, "floor"))]]
        for title, chain, cells in table.rows:
            heading = truncate_text(f"{title} {chain}", _MAX_TERMINAL_TITLE_LENGTH)
            lines.append([heading, *(text for cell in cells for text in (cell.value, cell.floor))])
        width, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        rows = ("  ".join([name.ljust(width), *map(str.rjust, rest, widths, strict=True)]) for name, *rest in lines)
        blocks.append("\n".join([f"{table.caption} The floor is what batching alone causes.", *rows]))
    return blocks


def _format_value(metric: str, value: float) -> str:
    if metric == "top_token_agreement":
        return f"{value:.1%}"
    return f"{value:.1e}" if 0 < value < 0.0001 else f"{value:.4f}"
