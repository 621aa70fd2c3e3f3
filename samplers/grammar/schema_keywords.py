"""Classifies JSON Schema keywords as enforced, ignored or rejected, and adjusts their values for llguidance."""

import re
from difflib import get_close_matches
from typing import Any

MAX_NUMBER = 2**53 - 1  # llguidance stores numbers as doubles
SUBSCHEMA_KEYWORDS = {"additionalItems", "additionalProperties", "allOf", "anyOf", "items", "oneOf", "prefixItems"}
SCHEMA_MAP_KEYWORDS = {"patternProperties", "properties"}
_UPPER_BOUNDS, _LOWER_BOUNDS = {"maximum", "exclusiveMaximum"}, {"minimum", "exclusiveMinimum"}
_NUMERIC_KEYWORDS = {"const", "enum", "multipleOf", *_UPPER_BOUNDS, *_LOWER_BOUNDS}
_ENFORCED_KEYWORDS = {
    *(*SUBSCHEMA_KEYWORDS, *SCHEMA_MAP_KEYWORDS, *_NUMERIC_KEYWORDS, "$ref", "type", "nullable", "required"),
    *("propertyNames", "minProperties", "maxProperties", "minItems", "maxItems"),
    *("minLength", "maxLength", "pattern", "format"),
}
_KEYWORDS_BY_LOWERCASE = {keyword.lower(): keyword for keyword in _ENFORCED_KEYWORDS}
# The assertions of drafts 3 to 2020-12 that cannot be enforced, each with the type that it applies to.
_UNSUPPORTED_KEYWORDS = {
    **dict.fromkeys(("not", "if", "extends", "disallow", "divisibleBy", "$dynamicRef", "$recursiveRef")),
    **dict.fromkeys(("contains", "uniqueItems", "unevaluatedItems"), "array"),
    **dict.fromkeys(("dependencies", "dependentRequired", "dependentSchemas", "unevaluatedProperties"), "object"),
}


def select_constraints(schema: dict[str, Any], path: str) -> dict[str, Any]:
    """Return the keywords of `schema` that constrain a value. Raise for one that cannot be enforced."""
    constraints = {}
    for keyword, value in schema.items():
        if keyword in _UPPER_BOUNDS and isinstance(value, int | float):
            value = min(value, MAX_NUMBER)  # a narrower bound still keeps the output valid
        if keyword in _LOWER_BOUNDS and isinstance(value, int | float):
            value = max(value, -MAX_NUMBER)
        if reason := _find_rejection_reason(keyword, value, schema):
            raise build_keyword_error(keyword, path, reason)
        if keyword in _ENFORCED_KEYWORDS:
            constraints[keyword] = value
    return constraints | _compute_inner_bounds(constraints)


def build_keyword_error(keyword: str, path: str, reason: str) -> ValueError:
    return ValueError(f"{keyword[:50]!r} at {path[-100:]!r} cannot be enforced: {reason}")


def _find_rejection_reason(keyword: str, value: Any, schema: dict[str, Any]) -> str | None:
    if keyword in _UNSUPPORTED_KEYWORDS:
        return None if _is_vacuous(keyword, value, schema) else "it is not a supported keyword"
    if keyword not in _ENFORCED_KEYWORDS:  # the standard ignores it, but a misspelling would lose a constraint
        similar = (
            [] if keyword.startswith("x-") else get_close_matches(keyword.lower(), _KEYWORDS_BY_LOWERCASE, 1, 0.87)
        )
        return f"it looks like a misspelling of {_KEYWORDS_BY_LOWERCASE[similar[0]]!r}" if similar else None
    if keyword in _NUMERIC_KEYWORDS and _find_largest_number(value) > MAX_NUMBER:
        return f"numbers must lie within ±{MAX_NUMBER:,}"
    match keyword, value:
        case "multipleOf", int() | float() if value <= 0:
            return "it must be above 0"
        case "nullable", _ if not isinstance(value, bool):
            return "it must be true or false"
        case "properties" | "required", dict() | list() if re.search("[\0-\x1f\x7f]", "".join(map(str, value))):
            return "a name with a control character has several JSON encodings"
    return None


def _is_vacuous(keyword: str, value: Any, schema: dict[str, Any]) -> bool:
    """Return whether an unsupported keyword rules out no value that the rest of `schema` allows."""
    applies_to, declared_type = _UNSUPPORTED_KEYWORDS[keyword], schema.get("type")
    if applies_to and isinstance(declared_type, str) and declared_type != applies_to:
        return True
    if keyword == "if":
        return not schema.keys() & {"then", "else"}
    if keyword == "uniqueItems":
        return value is False
    return keyword.startswith(("dependen", "unevaluated")) and (value is True or value == {})


def _compute_inner_bounds(schema: dict[str, Any]) -> dict[str, float]:
    """Return inclusive bounds just inside the integer exclusive bounds of `schema`, if its range is below 1.

    In such a range llguidance wrongly allows the exclusive bound itself.
    """
    lows, highs = (
        [schema[name] for name in names if isinstance(schema.get(name), int | float)]
        for names in (_LOWER_BOUNDS, _UPPER_BOUNDS)
    )
    if not (lows and highs and 0 < (high := min(highs)) - (low := max(lows)) < 1):
        return {}
    step = min(1e-6, (high - low) / 2)
    inner = (("minimum", "exclusiveMinimum", low, step), ("maximum", "exclusiveMaximum", high, -step))
    return {
        name: round(bound + offset, 15)
        for name, exclusive_name, bound, offset in inner
        if isinstance(bound, int) and schema.get(exclusive_name) == bound
    }


def _find_largest_number(value: Any) -> float:
    """Return the largest absolute value of any number in the JSON `value`."""
    if isinstance(value, dict | list):
        return max(map(_find_largest_number, value.values() if isinstance(value, dict) else value), default=0)
    return abs(value) if isinstance(value, int | float) else 0
