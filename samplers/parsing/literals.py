"""The values in chain text: Python literals, plus inf, true, false and null. They are parsed, never evaluated."""

import ast
import json
import re
import warnings
from math import inf, nan
from threading import Lock
from typing import Any

MAX_TEXT_LENGTH = 200_000
_NAMED_CONSTANTS = {"inf": inf, "nan": nan, "true": True, "false": False, "null": None}
_WARNINGS_LOCK = Lock()  # `catch_warnings` modifies global state and is not thread-safe


def parse_expression(text: str, field_name: str) -> ast.expr:
    if len(text) > MAX_TEXT_LENGTH:
        raise ValueError(f"{field_name} is {len(text):,} characters long; the limit is {MAX_TEXT_LENGTH:,}")
    try:
        with _WARNINGS_LOCK, warnings.catch_warnings(action="ignore"):  # grammars contain invalid escapes
            return ast.parse(f"({text}\n)", mode="eval").body
    except (SyntaxError, ValueError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else "it contains an invalid character"
        raise ValueError(f"{field_name} cannot be read ({re.split('[.:;] ', reason)[0]})") from None
    except (RecursionError, MemoryError):
        raise ValueError(f"{field_name} is nested too deeply") from None


def parse_literal(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=str() | int() | float() | None as value):
            return value
        case ast.Name(id=name) if name in _NAMED_CONSTANTS:
            return _NAMED_CONSTANTS[name]
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=ast.Constant() | ast.Name() as operand):
            if type(number := parse_literal(operand)) in (int, float):
                return -number if isinstance(sign, ast.USub) else number
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [parse_literal(item) for item in items]
        case ast.Dict(keys=keys, values=values) if all(isinstance(key, ast.Constant | ast.UnaryOp) for key in keys):
            return {parse_literal(key): parse_literal(value) for key, value in zip(keys, values, strict=True) if key}
    raise ValueError("values must be numbers, quoted text, lists, dicts, true, false or null")


def format_literal(value: Any) -> str:
    match value:
        case float():
            return repr(value + 0.0).removesuffix(".0")  # adding 0.0 turns -0.0 into 0.0
        case list() | tuple():
            return f"[{', '.join(map(format_literal, value))}]"
        case dict():
            return "{" + ", ".join(f"{format_literal(k)}: {format_literal(v)}" for k, v in value.items()) + "}"
        case str() if '"' in value:
            return repr(value)
    return json.dumps(value, ensure_ascii=False)
