"""Decodes JSON, and also accepts comments, trailing commas and unquoted keys."""

import json
import re
from typing import Any

from samplerlab.samplers.presets.parsers.document import MAX_DEPTH, ParsedMapping, PresetEntry

_BRACKET_OR_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)
_DEPTH_ERROR = f"the JSON is nested too deeply; the limit is {MAX_DEPTH} levels"


def load_json(text: str) -> Any:
    """Decode `text` as JSON or JSON5. Each object becomes a `ParsedMapping`."""
    _check_depth(text)
    try:
        return json.loads(text, object_pairs_hook=lambda pairs: ParsedMapping(PresetEntry(*pair) for pair in pairs))
    except json.JSONDecodeError as error:
        return _load_json5(text, error)
    except ValueError:
        raise ValueError("the JSON contains a number with thousands of digits") from None


def convert_to_mappings(value: Any) -> Any:
    if isinstance(value, dict):
        return ParsedMapping(PresetEntry(str(key), convert_to_mappings(item)) for key, item in value.items())
    return [convert_to_mappings(item) for item in value] if isinstance(value, list) else value


def _check_depth(text: str) -> None:
    """Raise ValueError if `text` nests deeper than `MAX_DEPTH`.

    The `json` module's own limit depends on the stack size.
    """
    depth = 0
    for match in _BRACKET_OR_STRING.finditer(text):
        depth += (match[0] in ("[", "{")) - (match[0] in ("]", "}"))
        if depth > MAX_DEPTH:
            raise ValueError(_DEPTH_ERROR)


def _load_json5(text: str, strict_error: json.JSONDecodeError) -> Any:
    import pyjson5

    try:
        return convert_to_mappings(pyjson5.decode(text, maxdepth=MAX_DEPTH))
    except pyjson5.Json5NestingTooDeep:
        raise ValueError(_DEPTH_ERROR) from None
    except (pyjson5.Json5Exception, ValueError) as error:
        # The strict parser has the better message, unless it stopped earlier, at a comment or a trailing comma.
        offset = int(match[1]) - 1 if (match := re.search(r"near (\d+)", str(error))) else 0
        if text.count("\n", 0, offset) >= strict_error.lineno:
            strict_error = json.JSONDecodeError("unexpected character", text, offset)
        position = f"line {strict_error.lineno}, column {strict_error.colno}"
        raise ValueError(f"{position} is not valid JSON: {strict_error.msg}") from None
