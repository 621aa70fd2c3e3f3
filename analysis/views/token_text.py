"""Renders a text as colored token spans, each with its step record in a tooltip."""

from collections.abc import Callable, Collection, Mapping, Sequence
from html import escape
from itertools import pairwise
from math import isnan, log
from typing import Any

from markupsafe import Markup

from samplerlab.analysis.views.formatting import format_percent

# For each step record column that can color a text: its description, and the labels of both ends of the scale.
COLOR_SCALES = {
    "surprisal": ("The token's surprisal under the model, −log₂ p.", "0 bits", "12 bits"),
    "entropy": ("The entropy of the model's distribution at that step.", "0 bits", "10 bits"),
    "rank": ("The token's rank by model probability.", "1st", "1,000th"),
}
DEFAULT_COLOR_METRIC = "surprisal"
_COLOR_LEVELS: dict[str, Callable[[float], float]] = {
    "surprisal": lambda bits: bits / 12,
    "entropy": lambda bits: bits / 10,
    "rank": lambda rank: log(max(rank, 1), 1000),
}


def render_tokens(
    pieces: Sequence[str],
    step_columns: Mapping[str, Any],
    marked_positions: Collection[int] = (),
    start_position: int = 0,
) -> Markup:
    """Render one span for each of `pieces`, the first of which is the token at `start_position`.

    `step_columns` maps step record fields to one value for each piece. The optional columns `token` and `alternatives`
    add token labels to the tooltip. Tokens at `marked_positions` are highlighted.
    """
    spans = []
    for position, piece in enumerate(pieces, start_position):
        step = {name: column[position - start_position] for name, column in step_columns.items()}
        step = {name: value for name, value in step.items() if _is_known(value)}
        style = ";".join(
            f"--{name}:{min(scale(step[name]), 1):.2f}" for name, scale in _COLOR_LEVELS.items() if name in step
        )
        css_classes = (
            "token"
            + " is-marked" * (position in marked_positions)
            + " has-newline" * piece.endswith("\n")
            + " is-empty" * (not piece)
        )
        tooltip = escape(_format_tooltip(position, step))
        spans.append(f'<span class="{css_classes}" style="{style}" data-tooltip="{tooltip}">{escape(piece)}</span>')
    return Markup("".join(spans))


def render_saved_tokens(
    row: Any, marked_positions: Collection[int] = (), end_position: int | None = None, start_position: int = 0
) -> Markup:
    """Render the tokens of a run's `row` from `start_position` to `end_position`. References have no sampler fields."""
    pieces = [row.text[start:end] for start, end in pairwise([0, *row.ends[:end_position].tolist()])]
    sampler_fields = (
        ("sampler_surprisal", "sampler_entropy", "kept", "mass_kept", "mu") if row.setting_index >= 0 else ()
    )
    steps = {
        name: getattr(row, name)[start_position:end_position].tolist() for name in (*COLOR_SCALES, *sampler_fields)
    }
    return render_tokens(pieces[start_position:], steps, marked_positions, start_position)


def _format_tooltip(position: int, step: Mapping[str, Any]) -> str:
    """Return the tooltip text of the token at `position`, from the step record fields in `step`.

    `step` lacks the fields that a server does not report, and these are omitted.
    """
    lines = [f"Token {position + 1}" + (f":  {step['token']}" if "token" in step else "")]
    for title, prefix in (("Model", ""), ("Chain", "sampler_")):
        if (surprisal := step.get(f"{prefix}surprisal")) is not None:
            rank = f"rank {step['rank']:,.0f}, " if "rank" in step and not prefix else ""
            entropy = f", entropy {step[f'{prefix}entropy']:.2f}" if f"{prefix}entropy" in step else ""
            lines.append(f"{title}: {format_percent(2**-surprisal)}, {rank}surprisal {surprisal:.2f}{entropy} bits")
    if "kept" in step:
        mu = f"; mu {step['mu']:.2f} bits" if "mu" in step else ""
        lines.append(f"Kept {step['kept']:,.0f}, holding {format_percent(step['mass_kept'])}{mu}")
    if "top_sampler_probs" in step and "alternatives" in step:
        options = zip(step["alternatives"], step["top_probs"], step["top_sampler_probs"], strict=False)
        lines += [
            "",
            *(f"{label}   {format_percent(p)} → {format_percent(q) if q else 'cut'}" for label, p, q in options),
        ]
    elif step.get("alternatives"):
        lines += [
            "",
            *(
                f"{label}   {format_percent(p)}"
                for label, p in zip(step["alternatives"], step["top_probs"], strict=True)
            ),
        ]
    if "unseen_mass" in step:
        lines.append(f"Unseen, outside the server's top logprobs: {format_percent(step['unseen_mass'])}")
    return "\n".join(lines)


def _is_known(value: object) -> bool:
    return value is not None and not (isinstance(value, float) and isnan(value))
