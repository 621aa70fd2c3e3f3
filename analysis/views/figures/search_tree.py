"""Plots a search tree with one column for each step, and the best hypothesis at the top."""

from itertools import groupby
from typing import Any

from samplerlab.analysis.views.figures.style import (
    GRAY,
    Figure,
    escape_plotly_text,
    get_stage_color,
    make_axis,
    make_figure,
)
from samplerlab.analysis.views.formatting import truncate_text
from samplerlab.generation.schemas.completion import Completion
from samplerlab.samplers.candidates import BITS_PER_NAT

_MAX_NODES = 3000
_COLUMN_WIDTH, _ROW_HEIGHT = 108, 44  # pixels


def plot_search_tree(completion: Completion, color: str, title: str) -> Figure:
    tree = completion.search_tree[:_MAX_NODES]
    coordinates = {-1: (0, 0)}
    for position, column in groupby(range(len(tree)), lambda index: tree[index].position):
        coordinates |= {index: (position + 1, row) for row, index in enumerate(column)}
    returned_path, index = set(), completion.search_node_index
    while index >= 0:
        returned_path.add(index)
        index = completion.search_tree[index].parent_index
    styles = {
        "pruned": (GRAY, 1, "x-thin-open"),
        "extended": (color, 1, "circle-open"),
        "finished": (get_stage_color(1), 1.5, "square"),
        "returned": (color, 4, "circle"),
    }
    edges: list[dict[str, Any]] = []
    nodes: list[dict[str, Any]] = []
    for status, (node_color, width, symbol) in styles.items():
        members = [i for i, node in enumerate(tree) if ("returned" if i in returned_path else node.status) == status]
        path = [point for i in members for point in (coordinates[tree[i].parent_index], coordinates[i], (None, None))]
        line = {
            "mode": "lines",
            "line": {"color": node_color, "width": width},
            "opacity": 0.35 if status == "pruned" else 0.7,
        }
        edges.append(line | _to_xy_columns(path) | {"hoverinfo": "skip", "showlegend": False})
        markers = {"name": status, "mode": "markers+text", "marker": {"color": node_color, "symbol": symbol, "size": 9}}
        labels = {
            "text": [_format_node_label(completion, i, 10) for i in members],
            "hovertext": [_format_node_label(completion, i, 99) for i in members],
        }
        font = {
            "textfont": {"size": 12} | ({"color": GRAY} if status == "pruned" else {}),
            "textposition": "top center",
        }
        nodes.append(
            markers | _to_xy_columns([coordinates[i] for i in members]) | labels | font | {"hoverinfo": "text+name"}
        )
    columns, rows = (max(point[side] for point in coordinates.values()) + 1 for side in (0, 1))
    truncation_note = (
        f" (the first {_MAX_NODES:,} of {len(completion.search_tree):,} nodes)"
        if len(completion.search_tree) > _MAX_NODES
        else ""
    )
    return make_figure(
        f"{title}: tokens with cumulative surprisal in bits{truncation_note}",
        edges + nodes,
        height=_ROW_HEIGHT * rows + 120,
        width=max(760, _COLUMN_WIDTH * columns + 40),
        showlegend=True,
        legend={"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        margin={"l": 10, "r": 10, "t": 70, "b": 30},
        xaxis=make_axis(range=[-0.2, columns - 0.4], dtick=1, showgrid=False, fixedrange=True),
        yaxis=make_axis(range=[rows - 0.6, -0.7], visible=False, fixedrange=True),
    )


def _to_xy_columns(points: list[Any]) -> dict[str, Any]:
    return {"x": [x for x, _ in points], "y": [y for _, y in points]}


def _format_node_label(completion: Completion, index: int, max_length: int) -> str:
    node = completion.search_tree[index]
    token_label = escape_plotly_text(truncate_text(completion.vocab.format_token(node.token_id), max_length))
    label = f"{token_label} {-node.cumulative_logprob * BITS_PER_NAT:.1f}"
    return label if node.score is None else f"{label}<br>score {node.score * BITS_PER_NAT:.3f}"
