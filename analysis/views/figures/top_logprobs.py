"""Plots a server's top logprobs, the unseen mass, and as much of a chain's effect as they determine."""

from collections.abc import Collection, Sequence
from math import exp
from typing import Any

import numpy as np

from samplerlab.analysis.inspection.top_logprobs import UNDETERMINED, PartialTrace
from samplerlab.analysis.views.figures.distribution import BAR_CHART_HEIGHT, MAX_TOKEN_ROWS, TokenBar, plot_token_bars
from samplerlab.analysis.views.figures.style import (
    GRAY,
    Figure,
    get_stage_color,
    make_axis,
    make_figure,
    make_percent_axis,
    to_json_numbers,
)
from samplerlab.analysis.views.formatting import format_percent
from samplerlab.generation.schemas.server import ServerToken
from samplerlab.samplers.trace import KEPT
from samplerlab.samplers.vocabulary import format_piece

_UNSEEN_COLOR = "rgba(138,143,152,0.35)"


def plot_top_logprobs(
    token: ServerToken,
    trace: PartialTrace | None,
    color: str,
    *,
    selectable_indices: Collection[int] = (),
    marks_sampled_token: bool = False,
) -> Figure:
    """Plot one bar for each of the first top logprobs, aggregate bars for the rest, and one for the unseen mass.

    `customdata` holds the index in `token.top_logprobs`, for those in `selectable_indices`.
    """
    items, bars = token.top_logprobs, []
    is_sampled = [
        marks_sampled_token and (item.token_id, item.piece) == (token.token_id, token.piece) for item in items
    ]
    shown_indices = [index for index in range(len(items)) if index < MAX_TOKEN_ROWS or is_sampled[index]]
    for index in shown_indices:
        item = items[index]
        label = format_piece(item.piece, item.token_id)
        bars.append(
            _build_bar(label, token, [index], trace)._replace(
                tooltip=label + ("" if item.token_id is None else f"  (id {item.token_id})"),
                click_value=index if index in selectable_indices else None,
                is_selected=is_sampled[index],
            )
        )
    indices_by_outcome: dict[int, list[int]] = {}
    for index in sorted(set(range(len(items))) - set(shown_indices)):
        indices_by_outcome.setdefault(int(trace.removed_by[index]) if trace else KEPT, []).append(index)
    bars += [_build_bar(f"{len(indices):,} more", token, indices, trace) for indices in indices_by_outcome.values()]
    unseen_mass = token.unseen_mass or 0
    note = format_percent(unseen_mass) + (_describe_outcome(trace.unseen_removed_by, trace) if trace else "")
    bars.append(
        TokenBar("unseen", "All tokens that the server omits", note, None, unseen_mass, 0, _UNSEEN_COLOR, False)
    )
    if trace is None:
        return plot_token_bars(bars, color, MAX_TOKEN_ROWS + 2, "The server's top logprobs", "probability")
    return plot_token_bars(bars, color, MAX_TOKEN_ROWS + 2)


def plot_listed_mass(token: ServerToken, trace: PartialTrace | None, color: str) -> Figure:
    """Plot the cumulative probability of the listed tokens against their rank, and shade the unseen mass."""
    model_mass = np.cumsum([exp(item.logprob) for item in token.top_logprobs]).clip(max=1)
    count, listed_mass = len(model_mass), float(model_mass[-1])
    line = {"x": list(range(1, count + 1)), "mode": "lines", "hovertemplate": "%{y:.1%} in the best %{x:,}"}
    shading = {"x": [1, 1, count, count], "y": [listed_mass, 1, 1, listed_mass], "fill": "toself", "mode": "none"}
    data: list[dict[str, Any]] = [
        shading | {"name": "unseen", "fillcolor": _UNSEEN_COLOR, "hoverinfo": "skip"},
        line | {"name": "model", "y": to_json_numbers(model_mass), "line": {"color": GRAY, "width": 2}},
    ]
    if trace and trace.exact_trace:
        chain_mass = to_json_numbers(trace.exact_trace.probs.cumsum())
        data.append(line | {"name": "chain", "y": chain_mass, "line": {"color": color, "width": 3}})
    ticks = [tick for tick in (1, 2, 5, 10, 20, 50, 100, 200) if tick <= count]
    return make_figure(
        "Cumulative probability",
        data,
        height=BAR_CHART_HEIGHT,
        margin={"l": 46, "r": 8, "t": 32, "b": 44},
        annotations=[{"text": "unseen", "xref": "paper", "x": 0, "y": 1, "yanchor": "top", "showarrow": False}],
        xaxis=make_axis("rank under the model", type="log", tickvals=ticks, fixedrange=True),
        yaxis=make_percent_axis(tickvals=[0, 0.5, 1], fixedrange=True),
    )


def _build_bar(label: str, token: ServerToken, indices: Sequence[int], trace: PartialTrace | None) -> TokenBar:
    """Return the bar of the top logprobs at `indices`, which share an outcome. It shows a range's lower bound."""
    model_prob = sum(exp(token.top_logprobs[index].logprob) for index in indices)
    bar = TokenBar(label, label, format_percent(model_prob), None, model_prob, 0, GRAY, is_kept=False)
    if trace is None:
        return bar
    outcome = int(trace.removed_by[indices[0]])
    if outcome != KEPT or trace.probability_bounds is None:
        fill = get_stage_color(outcome) if outcome >= 0 else GRAY
        return bar._replace(note=bar.note + _describe_outcome(outcome, trace), fill=fill)
    bounds = trace.probability_bounds[:, indices].sum(axis=1).tolist()
    chain_text = " to ".join(dict.fromkeys(map(format_percent, bounds)))
    return bar._replace(note=f"{bar.note} → {chain_text}", chain_prob=bounds[0], is_kept=True)


def _describe_outcome(outcome: int, trace: PartialTrace) -> str:
    if outcome >= 0:
        return f", cut by {trace.chain.stages[outcome].name}"
    return {KEPT: ", kept", UNDETERMINED: ", outcome unknown"}.get(outcome, ", cut")
