"""Parses a JSON Schema and translates it for llguidance, rejecting constraints that cannot be enforced."""

import json
import re
from itertools import accumulate
from math import isfinite
from typing import Any

from samplerlab.samplers.grammar.matcher import LarkGrammar
from samplerlab.samplers.grammar.schema_rewriter import SchemaRewriter
from samplerlab.samplers.parsing.parameters import MISSING, is_text

MAX_DEPTH = 64
_WHITESPACE = r" |\r?\n[ \t]{0,32}"  # bounded, so that a model cannot emit whitespace indefinitely
_ESCAPES = 'nrbtf\\"'  # with \u, an undeclared key could equal a declared key and bypass its schema
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[][{}]', re.DOTALL)
_DEPTH_STEPS = {"[": 1, "{": 1, "]": -1, "}": -1}


class _NestingError(Exception):
    """The schema has more than `MAX_DEPTH` levels of objects and arrays."""


def parse_schema(value: Any) -> Any:
    """Return a copy of the schema `value` (a dict or JSON text) in plain JSON types, or MISSING if it is no object."""
    try:
        if isinstance(value, str):
            if _measure_nesting_depth(value) > MAX_DEPTH:
                raise _NestingError
            value = json.loads(value)
        return _copy_json_value(value, MAX_DEPTH) if isinstance(value, dict) else MISSING
    except _NestingError:
        raise ValueError(f"json_schema: schema is nested too deeply; the limit is {MAX_DEPTH}") from None
    except ValueError as error:
        raise ValueError(f"json_schema: schema is not valid JSON: {error}") from None


def translate_schema(schema: dict[str, Any]) -> LarkGrammar:
    options = {"x-guidance": {"whitespace_pattern": _WHITESPACE, "json_allowed_escapes": _ESCAPES}}
    return LarkGrammar(f"start: %json {json.dumps(SchemaRewriter(schema).rewrite_document() | options)}")


def _measure_nesting_depth(json_text: str) -> int:
    """Return the deepest level of brackets outside strings, without parsing `json_text`."""
    steps = (_DEPTH_STEPS.get(token, 0) for token in _STRING_OR_BRACKET.findall(json_text))
    return max(accumulate(steps), default=0)


def _copy_json_value(value: Any, remaining_depth: int) -> Any:
    if isinstance(value, dict | list | tuple) and not remaining_depth:
        raise _NestingError
    if isinstance(value, dict):
        if not all(map(is_text, value)):
            raise ValueError("keys must be text")
        return {key: _copy_json_value(item, remaining_depth - 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_copy_json_value(item, remaining_depth - 1) for item in value]
    if isinstance(value, float) and isfinite(value):
        return int(value) if value.is_integer() and abs(value) < 1e16 else float(value)  # as parsed from chain text
    if value is None or isinstance(value, int) or is_text(value):
        return value
    raise ValueError(f"unsupported value {ascii(value)[:50]}")
