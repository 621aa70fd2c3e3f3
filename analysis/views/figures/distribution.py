"""Plots one next-token distribution before and after a chain."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from samplerlab.analysis.views.figures.style import (
    GRAY,
    Figure,
    escape_plotly_text,
    get_stage_color,
    make_axis,
    make_figure,
    make_percent_axis,
    to_json_numbers,
)
from samplerlab.analysis.views.formatting import format_percent, truncate_text
from samplerlab.samplers.candidates import Candidates
from samplerlab.samplers.trace import KEPT, Trace
from samplerlab.samplers.vocabulary import Vocabulary

MAX_TOKEN_ROWS = 14
BAR_CHART_HEIGHT = 412
_CHAIN_ROW_COUNT = 4  # rows reserved for the most probable tokens after the chain
_MAX_LABEL_LENGTH = 16


class TokenBar(NamedTuple):
    """One row of a bar chart of tokens."""

    label: str
    tooltip: str
    note: str
    click_value: int | None  # the `customdata` of a selectable row
    model_prob: float
    chain_prob: float
    fill: str  # of the model's bar
    is_kept: bool
    sample_count: int = 0
    is_forbidden: bool = False
    is_selected: bool = False


class _TokenRow(NamedTuple):
    label: str
    token: int | None  # None for a row that aggregates several tokens
    removed_by: int
    model_prob: float
    chain_prob: float
    sample_count: int


def select_displayed_tokens(
    trace: Trace, ranked_token_ids: NDArray[np.intp], selected_token: int | None = None
) -> list[int]:
    """Return the most probable tokens before and after the chain, and `selected_token`, in order of model rank."""
    ranked_probs = trace.probs.take(ranked_token_ids)
    top_chain_ranks = np.flatnonzero(ranked_probs > 0)
    top_chain_ranks = top_chain_ranks[
        Candidates(torch.from_numpy(ranked_probs[top_chain_ranks])[None]).find_top_k(_CHAIN_ROW_COUNT)[1][0].numpy()
    ]
    required_ranks = (
        [*np.flatnonzero(ranked_token_ids == selected_token).tolist()] if selected_token is not None else []
    )
    required_ranks += top_chain_ranks.tolist()
    return ranked_token_ids[
        sorted(
            list(dict.fromkeys([*required_ranks, *range(min(MAX_TOKEN_ROWS, len(ranked_token_ids)))]))[:MAX_TOKEN_ROWS]
        )
    ].tolist()


def _build_rows(
    trace: Trace, tokens: list[int], vocab: Vocabulary, sample_counts: Mapping[int, int]
) -> list[_TokenRow]:
    before, after, removed_by = trace.model_probs, trace.probs, trace.removed_by
    rows = [
        _TokenRow(
            vocab.format_token(t), t, int(removed_by[t]), float(before[t]), float(after[t]), sample_counts.get(t, 0)
        )
        for t in tokens
    ]
    for stage_index in (
        KEPT,
        *(index for index, effect in enumerate(trace.effects) if effect.survivors < effect.input_count),
    ):
        is_aggregated = removed_by == stage_index
        is_aggregated[tokens] = False
        if count := np.count_nonzero(is_aggregated):
            masses = float((before * is_aggregated).sum()), float((after * is_aggregated).sum())
            rows.append(
                _TokenRow(
                    f"{count:,} more",
                    None,
                    stage_index,
                    *masses,
                    sum(n for t, n in sample_counts.items() if is_aggregated[t]),
                )
            )
    return rows


def _format_row_note(row: _TokenRow, trace: Trace, forbidding_stage: int) -> str:
    if forbidding_stage >= 0:
        return f"{format_percent(row.model_prob)}, forbidden by {trace.effects[forbidding_stage].stage.name}"
    if row.removed_by == KEPT:
        return f"{format_percent(row.model_prob)} → {format_percent(row.chain_prob)}" + (
            f"  ◆ {row.sample_count:,}" if row.sample_count else ""
        )
    return f"{format_percent(row.model_prob)}, " + (
        f"cut by {trace.effects[row.removed_by].stage.name}" if row.removed_by >= 0 else "ruled out"
    )


def plot_token_probabilities(
    trace: Trace,
    ranked_token_ids: NDArray[np.intp],
    vocab: Vocabulary,
    color: str,
    *,
    selected_token: int | None = None,
    sample_counts: Mapping[int, int] | None = None,
    forbidding_stages: NDArray[np.int16] | None = None,
) -> Figure:
    """Plot one bar for each displayed token, and one aggregate bar for the other kept tokens and for each stage's cut.

    `customdata` holds the selectable token ids. `sample_counts` maps token ids to how often they were sampled.
    `forbidding_stages` [V] has the index of the constraint that forbids each token, or -1. figures.js extends the x
    range by the pixels that the labels and notes need.
    """
    rows = _build_rows(
        trace, select_displayed_tokens(trace, ranked_token_ids, selected_token), vocab, sample_counts or {}
    )
    bars = []
    for row in rows:
        stage = -1 if row.token is None or forbidding_stages is None else int(forbidding_stages[row.token])
        bars.append(
            TokenBar(
                label=row.label,
                tooltip=row.label + ("" if row.token is None else f"  (id {row.token})"),
                note=_format_row_note(row, trace, stage),
                click_value=row.token if stage < 0 else None,
                model_prob=row.model_prob,
                chain_prob=row.chain_prob,
                fill=get_stage_color(row.removed_by) if row.removed_by >= 0 else GRAY,
                is_kept=row.removed_by == KEPT,
                sample_count=row.sample_count,
                is_forbidden=stage >= 0,
                is_selected=selected_token is not None and row.token == selected_token,
            )
        )
    return plot_token_bars(bars, color, MAX_TOKEN_ROWS + 2 if len(ranked_token_ids) > MAX_TOKEN_ROWS else 8)


def plot_token_bars(
    rows: Sequence[TokenBar],
    color: str,
    min_row_count: int,
    title: str = "Next token: the model (gray) and the chain",
    axis_title: str = "probability: the model's → the chain's",
) -> Figure:
    """Plot `rows`, with the chain's bars in `color`. `min_row_count` keeps the bar height steady as rows change."""
    before, after = [row.model_prob for row in rows], [row.chain_prob for row in rows]
    total_sample_count = sum(row.sample_count for row in rows)
    observed = np.array([row.sample_count for row in rows]) / max(1, total_sample_count)
    ends = np.max([before, after, observed], axis=0)
    limit = float(np.clip(np.ceil(ends.max() * 10) / 10, 0.1, 1))  # rounded up, so that the axis rarely rescales
    names = ["⊘ " * row.is_forbidden + escape_plotly_text(truncate_text(row.label, _MAX_LABEL_LENGTH)) for row in rows]
    names = [f"<b>▸ {name}</b>" if row.is_selected else name for row, name in zip(rows, names, strict=True)]
    notes, tooltips = [row.note for row in rows], [escape_plotly_text(row.tooltip) for row in rows]
    widths, fills = [0.3 if row.is_kept else 0.8 for row in rows], [row.fill for row in rows]
    selectable = [row.click_value for row in rows]
    shared = {"y": list(range(len(rows))), "customdata": selectable, "hoverinfo": "skip"}
    bar, text = shared | {"type": "bar", "orientation": "h"}, shared | {"mode": "text", "cliponaxis": False}
    data = [
        bar | {"name": "chain", "x": to_json_numbers(after), "width": 0.8, "marker": {"color": color}},
        bar | {"name": "model", "x": to_json_numbers(before), "width": widths, "marker": {"color": fills}},
        # The labels are a trace, since tick labels emit no click events.
        text | {"name": "token", "x": [0] * len(rows), "text": names}
        | {"textposition": "middle left", "hoverinfo": "text", "hovertext": tooltips},
        text | {"name": "note", "x": to_json_numbers(ends), "text": notes}
        | {"textposition": "middle right", "textfont": {"size": 13}},
    ]  # fmt: skip
    if total_sample_count:
        diamond = {"symbol": "diamond", "size": 9, "color": "#fff", "line": {"color": "#000", "width": 1.5}}
        shares = to_json_numbers(np.where(observed > 0, observed, np.nan))
        data.append(shared | {"name": "sampled", "x": shares, "mode": "markers", "marker": diamond})
    return make_figure(
        title,
        data,
        height=BAR_CHART_HEIGHT,
        meta="token_bars",
        barmode="overlay",
        hovermode="y",
        margin={"l": 4, "r": 4, "t": 32, "b": 48},
        xaxis=make_percent_axis(
            axis_title,
            range=[0, limit],
            showgrid=False,
            ticks="outside",
            tickcolor=GRAY,
            fixedrange=True,
        ),
        yaxis=make_axis(
            range=[max(len(rows), min_row_count) - 0.5, -0.5],
            visible=False,
            fixedrange=True,
        ),
    )


def plot_cumulative_probability(trace: Trace, ranked_token_ids: NDArray[np.intp], color: str, height: int) -> Figure:
    """Plot cumulative probability against model rank, and shade the range of ranks that the chain keeps."""
    kept = np.flatnonzero(trace.kept.take(ranked_token_ids))[[0, -1]] + 1
    ranks = np.unique(np.concatenate([np.geomspace(1, len(ranked_token_ids), 90).round().astype(int), kept]))
    model, chain = (
        to_json_numbers(np.add.reduceat(probs.take(ranked_token_ids), [0, *ranks[:-1]]).cumsum())
        for probs in (trace.model_probs, trace.probs)
    )
    line = {"x": ranks.tolist(), "mode": "lines", "hovertemplate": "%{y:.1%} in the best %{x:,}"}
    low, high = float(kept[0]) - 0.15, float(kept[1]) + 0.15
    shading = {"x": [low, low, high, high], "y": [0, 1, 1, 0], "fill": "toself", "mode": "none", "hoverinfo": "skip"}
    decades = [10**power for power in range(len(str(len(ranked_token_ids))))]
    return make_figure(
        "Cumulative probability",
        [
            shading | {"name": "kept", "fillcolor": color + "26"},
            line | {"name": "model", "y": model, "line": {"color": GRAY, "width": 2}},
            line | {"name": "chain", "y": chain, "line": {"color": color, "width": 3}},
        ],
        height=height,
        margin={"l": 46, "r": 8, "t": 32, "b": 44},
        xaxis=make_axis(
            "rank under the model",
            type="log",
            range=[-0.1, float(np.log10(len(ranked_token_ids) + 0.2))],
            tickvals=decades if len(ranked_token_ids) > 20 else ranks.tolist(),
            tickformat="~s",
            fixedrange=True,
        ),
        yaxis=make_percent_axis(tickvals=[0, 0.5, 1], fixedrange=True),
    )


def plot_mu_history(mu_history: Sequence[float], next_mu_bounds: Sequence[float], color: str, height: int) -> Figure:
    """Plot Mirostat's `mu_history`, with dotted lines to `next_mu_bounds`, the extremes after one more token."""
    position = len(mu_history) - 1
    line = {"mode": "lines+markers", "hovertemplate": "mu %{y:.2f} bits<extra></extra>"}
    next_points = {
        "x": [position + 1, position, position + 1],
        "y": to_json_numbers([next_mu_bounds[0], mu_history[-1], next_mu_bounds[-1]]),
    }
    middle, half = (
        (max(*mu_history, *next_mu_bounds) + min(*mu_history, *next_mu_bounds)) / 2,
        (max(*mu_history, *next_mu_bounds) - min(*mu_history, *next_mu_bounds)) / 2,
    )
    return make_figure(
        "Mirostat's mu and its next range",
        [
            line
            | next_points
            | {"name": "next", "line": {"color": color, "dash": "dot"}, "marker": {"symbol": "circle-open"}},
            line
            | {
                "name": "mu",
                "x": list(range(len(mu_history))),
                "y": to_json_numbers(mu_history),
                "line": {"color": color, "width": 3},
            },
        ],
        height=height,
        margin={"l": 46, "r": 8, "t": 32, "b": 44},
        xaxis=make_axis("tokens appended", dtick=max(1, len(mu_history) // 5), fixedrange=True),
        yaxis=make_axis("bits", range=[middle - max(2, 1.2 * half), middle + max(2, 1.2 * half)], fixedrange=True),
    )
