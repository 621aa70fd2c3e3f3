"""Conversions between the values of a record and text."""

import ast
import json
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from math import isfinite, isnan
from numbers import Real
from typing import Any

from samplerlab.analysis.prompts.limits import MAX_CHARACTERS, check_depth, check_length

# NumPy prints an array as array(['a' 'b'], dtype=object). Python would join its strings into one.
_NUMPY_TOKEN = re.compile(
    r"""(?P<value>'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|[\d})])(?P<gap>\s++(?=['"\d{-]|array\())?"""
    r"|\barray(?=\()|,\s*+dtype=\w+",
    re.DOTALL,
)


class NumberLiteral(str):
    """A JSON number in its source spelling, so that 1.50 stays "1.50"."""

    __slots__ = ()


class SerializedCell(str):
    """The text of a table cell that starts with a bracket or a brace, and may be a serialised list or object."""

    __slots__ = ()


def mark_cell(value: Any) -> Any:
    return SerializedCell(value) if isinstance(value, str) and value.lstrip().startswith(("[", "{")) else value


def convert_arrays(value: Any, depth: int = 1) -> Any:
    """Replace the NumPy arrays in `value` by lists. pandas uses arrays for the nested values of a Parquet file."""
    check_depth(depth)
    if isinstance(value, Mapping):
        return {key: convert_arrays(item, depth + 1) for key, item in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    return [convert_arrays(item, depth + 1) for item in value] if is_list(value) else value


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple)


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or (isinstance(value, float) and isnan(value)) or (is_list(value) and not value)


def to_text(value: Any, role: str, *, keep_blank: bool = False) -> str | None:
    """Return `value` as a string, or None if it is missing or blank. `role` names the value in error messages."""
    if value is None or (isinstance(value, float) and isnan(value)):
        return None
    if not isinstance(value, str | Real):
        raise ValueError(f"the {role} must be text, not a {type(value).__name__}")
    text = str(value)
    check_length(role, len(text))
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError(f"the {role} is not valid Unicode text") from None
    return text if keep_blank or text.strip() else None


def parse_literal(value: Any) -> Any:
    """Parse `value` if it is a string with a list or an object in JSON, Python or NumPy syntax; else return it
    unchanged.
    """
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")) or len(value) > 2 * MAX_CHARACTERS:
        return value
    with suppress(ValueError, RecursionError):
        return to_json_value(json.loads(value))
    source = _NUMPY_TOKEN.sub(lambda match: (match["value"] or "") + ("," if match["gap"] else ""), value.strip())
    errors = (ValueError, SyntaxError, TypeError, MemoryError, RecursionError)
    with suppress(*errors), warnings.catch_warnings(action="ignore"):  # about escape sequences such as \d
        return to_json_value(ast.literal_eval(source))
    return value


def parse_cell(value: Any) -> Any:
    """Apply `parse_literal` to `value` only if it is a SerializedCell. A string in a JSON file is always text."""
    return parse_literal(value) if isinstance(value, SerializedCell) else value


def to_json_value(value: Any, depth: int = 1) -> Any:
    """Return a copy of `value` with only JSON types, in which each NumberLiteral is a number."""
    if isinstance(value, NumberLiteral):
        return json.loads(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        check_depth(depth)
        return {str(key): to_json_value(item, depth + 1) for key, item in value.items()}
    if is_list(value):
        check_depth(depth)
        return [to_json_value(item, depth + 1) for item in value]
    if isinstance(value, float) and not isfinite(value):
        return None
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"a {type(value).__name__} is not a JSON value")
    return value


def dump_json(value: Any) -> str:
    return json.dumps(to_json_value(value), ensure_ascii=False)


def format_value(value: Any, role: str) -> str:
    """Format `value` for a prompt: a list of scalars has one entry per line, and other containers become JSON."""
    if is_list(value) and all(isinstance(item, str | Real) for item in value):
        value = "\n".join(map(str, value))
    elif is_list(value) or isinstance(value, Mapping):
        value = dump_json(value)
    return to_text(value, role) or ""
