"""Compares two chains that have been split into steps."""

from collections.abc import Iterator, Sequence
from math import isclose
from typing import Any

from samplerlab.samplers.parsing.literals import format_literal
from samplerlab.samplers.presets.steps.definitions import get_stage_kind
from samplerlab.samplers.presets.steps.rewrite_rules import move_stage
from samplerlab.samplers.stage import Stage


def is_equivalent(expected: Sequence[Stage], actual: Sequence[Stage]) -> bool:
    """Return whether distribution-preserving swaps of adjacent steps turn `actual` into `expected`."""
    remaining = list(actual)
    for stage in expected:
        index = next((i for i, other in enumerate(remaining) if get_stage_kind(other) == get_stage_kind(stage)), None)
        if index is None or (moved := move_stage(remaining, index, 0)) is None:
            return False
        first, *remaining = moved
        if not all(_is_close(value, stage.values[name]) for name, value in first.values.items()):
            return False
    return not remaining


def describe_differences(expected: Sequence[Stage], actual: Sequence[Stage], target: str) -> Iterator[str]:
    """Yield one message per difference between `expected` and `actual`.

    `target` names the engine that runs `actual`.
    """
    if is_equivalent(expected, actual):
        return
    unmatched, indices = dict(enumerate(actual)), []
    for stage in expected:
        index = next((i for i, other in unmatched.items() if get_stage_kind(other) == get_stage_kind(stage)), None)
        if index is None:
            yield f"{abbreviate_stage(stage)} is omitted: it cannot be expressed in {target}."
            continue
        indices.append(index)
        for name, value in unmatched.pop(index).values.items():
            if _is_close(value, stage.values[name]):
                continue
            if name == "schema":
                yield f"{abbreviate_stage(stage)}: in {target}, every property is required and no other is allowed."
            else:
                actual_text, expected_text = (format_literal(each)[:60] for each in (value, stage.values[name]))
                yield f"{abbreviate_stage(stage)}: {name} is {actual_text} in {target}, not {expected_text}."
    for stage in unmatched.values():
        yield f"{abbreviate_stage(stage)} also runs in {target}."
    if not is_equivalent([actual[i] for i in indices], [actual[i] for i in sorted(indices)]):
        yield f"The stage order cannot be expressed in {target}."


def abbreviate_stage(stage: Stage) -> str:
    return text if len(text := str(stage)) <= 80 else f"{text[:78]}…)"


def _is_close(first: Any, second: Any) -> bool:
    if isinstance(first, float) and isinstance(second, float):
        return isclose(first, second, rel_tol=1e-8)
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_is_close(first[key], second[key]) for key in first)
    return set(first) == set(second) if isinstance(first, tuple) else bool(first == second)
