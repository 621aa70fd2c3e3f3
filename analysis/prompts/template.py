"""Prompt templates such as "{body} {question}"."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from samplerlab.analysis.prompts.limits import check_length
from samplerlab.analysis.prompts.values import is_list, parse_cell

_NAME = r"\w[\w -]{0,200}+"
_FIELD = rf"(?P<column>{_NAME})(?P<path>(?:\.\w++|\[\d{{1,6}}\])*+)"
_PLACEHOLDER = re.compile(rf"\{{\{{(?P<doubled>[^{{}}]*+)\}}\}}|\{{{_FIELD}\}}")
_DOUBLED_FIELD = re.compile(rf" *{_FIELD} *")


class TemplateField(NamedTuple):
    column: str
    path: tuple[str, ...]  # keys and indices within the column's value
    fallback: str | None  # for "{{name}}": the literal text to use if no column has that name


@lru_cache(16)
def parse_template(template: str) -> tuple[str | TemplateField, ...]:
    """Split `template` into literal strings and fields.

    As in promptfoo, "{{name}}" is also a field if a column has that name.
    """
    parts: list[str | TemplateField] = []
    end = 0
    for match in _PLACEHOLDER.finditer(template):
        parts.append(template[end : match.start()])
        end = match.end()
        fallback = None if match["doubled"] is None else f"{{{match['doubled']}}}"
        if field := match if fallback is None else _DOUBLED_FIELD.fullmatch(match["doubled"]):
            parts.append(TemplateField(field["column"].strip(), tuple(re.findall(r"\w+", field["path"])), fallback))
        else:
            parts.append(fallback or "")
    return (*parts, template[end:])


def list_fields(template: str | None) -> list[TemplateField]:
    return [part for part in parse_template(template or "") if isinstance(part, TemplateField)]


def fill_template(template: str, format_field: Callable[[TemplateField], str]) -> str:
    texts, length = [], 0
    for part in parse_template(template):
        texts.append(part if isinstance(part, str) else format_field(part))
        check_length("prompt", length := length + len(texts[-1]))
    return "".join(texts)


def resolve_field_path(value: Any, field: TemplateField) -> Any:
    """Return the entry of `value` at `field.path`.

    An out-of-range index gives None, since rows differ in their number of choices.
    """
    for step in field.path:
        value = parse_cell(value)
        if is_list(value) and step.isdecimal():
            value = value[int(step)] if int(step) < len(value) else None
        elif isinstance(value, Mapping) and step in value:
            value = value[step]
        else:
            raise ValueError(f"the template asks for {step[:40]!r} in {field.column!r}, which has no such entry")
    return value
