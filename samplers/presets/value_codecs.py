"""Codecs between a setting's value and its representation in a preset file. Each key of a profile names its codec."""

import json
import re
from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple

from samplerlab.samplers.presets.engines.schema import KeySpec
from samplerlab.samplers.presets.engines.strict_schema import convert_to_strict_schema
from samplerlab.samplers.presets.parsers.json_text import load_json
from samplerlab.samplers.presets.steps.definitions import sum_biases


class RepeatedValues(list[Any]):
    """A list that is serialized by repeating its key once per item."""


class PartialValue(NamedTuple):
    """A decoded value, part of which no stage can express."""

    value: Any
    unmodelled_effect: str  # describes the part that is missing from `value`


class ValueCodec(NamedTuple):
    """Converts a value in both directions.

    `decode` can raise TypeError, ValueError or LookupError for a malformed value, and `expected_format` then completes
    the error message. `encode` returns None to omit the key.
    """

    expected_format: str
    decode: Callable[[Any, KeySpec], Any]
    encode: Callable[[Any, KeySpec], Any]
    supports_bans: bool = True  # false for a bias format in which only the minimum bias can ban a token


def _keep_value(value: Any, key: KeySpec) -> Any:
    return value


def _convert_empty_to_none(value: Any, key: KeySpec) -> Any:
    return value or None


def _require_list(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError
    return value


def _decode_strings(value: Any, key: KeySpec) -> list[Any]:
    return [item for item in ([value] if isinstance(value, str) else _require_list(value)) if item != ""]


def _encode_list(values: Any, key: KeySpec) -> list[Any] | None:
    return list(values) or None


# Text on llama.cpp's command line

_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "'": "'", '"': '"', "\\": "\\"}


def _unescape_flag_text(text: str) -> str:
    def decode_escape(match: re.Match[str]) -> str:
        return chr(int(match[1][1:], 16)) if len(match[1]) == 3 else _ESCAPES[match[1]]

    return re.sub(r"""\\(x[0-7][0-9a-fA-F]|[nrt'"\\])""", decode_escape, text)


def _escape_flag_text(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r").replace("\t", "\\t")
    return re.sub(r"[\x00-\x1f\x7f]", lambda match: f"\\x{ord(match[0]):02x}", escaped)


# DRY sequence breakers


def _decode_breakers(value: Any, key: KeySpec) -> list[Any]:
    if not isinstance(value, str):
        return _require_list(value)
    return _require_list(load_json(value if value.lstrip().startswith("[") else f"[{value}]"))


def _filter_string_breakers(breakers: Any, key: KeySpec) -> list[str]:
    return [breaker for breaker in breakers if isinstance(breaker, str)]


def _encode_breakers_json(breakers: Any, key: KeySpec) -> str:
    return json.dumps(_filter_string_breakers(breakers, key), ensure_ascii=False)


# Biases and bans


def _parse_token(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.isascii() and value.isdigit() else value


def _parse_bias(value: Any) -> float:
    if value is False or value == "-inf":
        return -inf
    if type(value) not in (int, float, str):
        raise TypeError
    return float(value)


def _decode_biases(value: Any, key: KeySpec) -> dict[Any, float]:
    pairs = (
        [(_parse_token(token), bias_value) for token, bias_value in value.items()]
        if isinstance(value, dict)
        else _require_list(value)
    )
    return sum_biases(*({token: _parse_bias(bias_value)} for token, bias_value in map(_require_pair, pairs)))


def _require_pair(pair: Any) -> Any:
    return pair if isinstance(pair, tuple) else _require_list(pair)


def _create_bias_pair_encoder(ban_value: Any) -> Callable[[Any, KeySpec], Any]:
    return lambda bias, key: [
        [token, ban_value if bias_value == -inf else bias_value] for token, bias_value in bias.items()
    ]


def _keep_single_token_biases(pairs: list[tuple[Any, float]]) -> dict[Any, float] | PartialValue:
    bias = {tokens[0]: bias_value for tokens, bias_value in pairs if len(_require_list(tokens)) == 1}
    has_multi_token_entry = any(len(tokens) > 1 for tokens, _ in pairs)
    return PartialValue(bias, "biases or bans multi-token sequences") if has_multi_token_entry else bias


def _decode_sequence_biases(value: Any, key: KeySpec) -> Any:
    return _keep_single_token_biases([(tokens, _parse_bias(bias_value)) for tokens, bias_value in _require_list(value)])


def _decode_banned_ids(value: Any, key: KeySpec) -> Any:
    items = [int(item) for item in value.split(",") if item.strip()] if isinstance(value, str) else _require_list(value)
    return _keep_single_token_biases([(item if isinstance(item, list) else [item], -inf) for item in items])


def _decode_bias_flag(value: Any, key: KeySpec) -> dict[int, float]:
    token, bias_value = re.findall(r"^(\d+)([+-].+)$", value)[0]
    return {int(token): float(bias_value)}


def _parse_sillytavern_tokens(text: str) -> list[Any]:
    """Parse `text`: `[1, 2]` is token ids, `{text}` is verbatim text, and any other text gets a leading space."""
    text = text.strip()
    if text.startswith("[") and text.endswith("]"):
        return _require_list(load_json(text))
    return [text[1:-1] if text.startswith("{") and text.endswith("}") else f" {text}"] if text else []


def _decode_bias_entries(value: Any, key: KeySpec) -> dict[Any, float]:
    return {
        token: _parse_bias(entry["value"])
        for entry in _require_list(value)
        for token in _parse_sillytavern_tokens(entry["text"])
    }


def _decode_banned_lines(value: Any, key: KeySpec) -> Any:
    lines = [line.strip() for line in value.split("\n")]
    bias = {token: -inf for line in lines if line.startswith("[") for token in _parse_sillytavern_tokens(line)}
    return PartialValue(bias, "bans words and phrases") if any(line and line[0] != "[" for line in lines) else bias


# Sampler order lists


def _decode_order_names(value: Any, key: KeySpec, separator: str) -> list[str]:
    items = re.split(separator, value) if isinstance(value, str) else _require_list(value)
    return [key.order_aliases.get(name, name) for item in items if (name := item.strip())]


def _decode_order_numbers(value: Any, key: KeySpec) -> list[str] | None:
    if not all(type(number) is int for number in _require_list(value)):
        raise TypeError
    return [str(number) for number in value] or None


def _decode_order_switches(value: Any, key: KeySpec) -> list[str]:
    """Decode NovelAI's order list, whose items are numbers or objects with `id` and `enabled`."""
    ids = (
        item["id"] if isinstance(item, dict) else item
        for item in _require_list(value)
        if not isinstance(item, dict) or item["enabled"]
    )
    return [key.order_aliases.get(str(name), str(name)) for name in ids]


def _encode_order_letters(names: Any, key: KeySpec) -> str:
    letters = {name: letter for letter, name in key.order_aliases.items()}
    return "".join(letters[name] for name in names)


def _decode_schema(value: Any, key: KeySpec) -> Any:
    return {"type": "object"} if value == "json" else None if value == "" else value


_BIAS_FORMAT = 'token ids with their biases, such as {"13": -2} or [[13, -2]]'
_BREAKER_FORMAT = r'a list of strings, such as ["\n", ":"]'
_ORDER_FORMAT = "a list of sampler names"
VALUE_CODECS = {
    "plain": ValueCodec("", _keep_value, _keep_value),
    "optional_string": ValueCodec("text", lambda value, key: None if value == "" else value, _convert_empty_to_none),
    "string_list": ValueCodec("a string or a list of strings", _decode_strings, _encode_list),
    "string_flags": ValueCodec(
        "text",
        lambda text, key: [_unescape_flag_text(text)],
        lambda texts, key: RepeatedValues(map(_escape_flag_text, texts)),
    ),
    "token_ids": ValueCodec(
        "a list of token ids",
        lambda ids, key: _require_list(ids) or None,
        lambda ids, key: [token for token in ids if isinstance(token, int)] or None,
    ),
    "schema": ValueCodec("a JSON Schema", _decode_schema, _keep_value),
    "strict_schema": ValueCodec("a JSON Schema", _decode_schema, lambda schema, key: convert_to_strict_schema(schema)),
    "schema_string": ValueCodec(
        "a JSON Schema", _decode_schema, lambda schema, key: json.dumps(schema, ensure_ascii=False)
    ),
    "nonempty_schema": ValueCodec("a JSON Schema", _convert_empty_to_none, _convert_empty_to_none),
    "breaker_list": ValueCodec(_BREAKER_FORMAT, _decode_breakers, _filter_string_breakers),
    "nonempty_breaker_list": ValueCodec(
        _BREAKER_FORMAT, _decode_breakers, lambda breakers, key: _filter_string_breakers(breakers, key) or None
    ),
    "breaker_json_string": ValueCodec(_BREAKER_FORMAT, _decode_breakers, _encode_breakers_json),
    "breaker_comma_string": ValueCodec(
        _BREAKER_FORMAT, _decode_breakers, lambda breakers, key: _encode_breakers_json(breakers, key)[1:-1]
    ),
    "breaker_flags": ValueCodec(
        "text",
        lambda text, key: [] if text == "none" else [_unescape_flag_text(text)],
        lambda breakers, key: RepeatedValues(
            map(_escape_flag_text, _filter_string_breakers(breakers, key) or ["none"])
        ),
    ),
    "bias_pairs": ValueCodec(_BIAS_FORMAT, _decode_biases, _create_bias_pair_encoder(False)),
    "bias_pairs_with_inf": ValueCodec(_BIAS_FORMAT, _decode_biases, _create_bias_pair_encoder("-inf")),
    "bias_map": ValueCodec(
        _BIAS_FORMAT,
        _decode_biases,
        lambda bias, key: {str(token): -100 if value == -inf else value for token, value in bias.items()},
        supports_bans=False,
    ),
    "integer_bias_map": ValueCodec(
        _BIAS_FORMAT,
        _decode_biases,
        lambda bias, key: {str(token): round(max(value, -100)) for token, value in bias.items()},
        supports_bans=False,
    ),
    "bias_sequences": ValueCodec(
        "a list such as [[[13], -2.0]]",
        _decode_sequence_biases,
        lambda bias, key: [[[token], value] for token, value in bias.items()] or None,
    ),
    "bias_flags": ValueCodec(
        "a token id and a signed bias, such as 15043-1",
        _decode_bias_flag,
        lambda bias, key: RepeatedValues(f"{token}{bias_value:+}" for token, bias_value in bias.items()),
    ),
    "bias_entries": ValueCodec(
        "a list of objects with text and value",
        _decode_bias_entries,
        lambda bias, key: [
            {"id": f"token-{token}", "text": f"[{token}]", "value": value} for token, value in bias.items()
        ],
    ),
    "banned_id_list": ValueCodec("a list of token ids", _decode_banned_ids, _encode_list),
    "banned_id_string": ValueCodec(
        "token ids joined by commas", _decode_banned_ids, lambda bias, key: ",".join(map(str, bias))
    ),
    "banned_lines": ValueCodec("text", _decode_banned_lines, lambda bias, key: json.dumps(list(bias)) if bias else ""),
    "order_list": ValueCodec(
        _ORDER_FORMAT,
        lambda value, key: _decode_order_names(value, key, "[,\n]" if not key.order_aliases else ""),
        _encode_list,
    ),
    "order_lines": ValueCodec(
        _ORDER_FORMAT, lambda value, key: _decode_order_names(value, key, "[,\n]"), lambda names, key: "\n".join(names)
    ),
    "order_semicolons": ValueCodec(
        _ORDER_FORMAT, lambda value, key: _decode_order_names(value, key, ";"), lambda names, key: ";".join(names)
    ),
    "order_letters": ValueCodec(
        "letters, such as edskypmxt", lambda value, key: _decode_order_names(value, key, ""), _encode_order_letters
    ),
    "order_switches": ValueCodec("a list of numbers", _decode_order_switches, _keep_value),
    "order_numbers": ValueCodec(
        "a list of numbers", _decode_order_numbers, lambda names, key: [int(name) for name in names]
    ),
}
