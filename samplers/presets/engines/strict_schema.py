"""Converts a JSON Schema to the subset that OpenAI accepts with "strict": true."""

from typing import Any

_UNSUPPORTED_KEYWORDS = {
    "allOf",
    "oneOf",
    "not",
    "if",
    "dependentRequired",
    "dependentSchemas",
    "patternProperties",
    "prefixItems",
}


def convert_to_strict_schema(schema: Any) -> dict[str, Any] | None:
    """Return `schema` with all properties required and no additional ones, or None if OpenAI would still reject it.

    Every instance that is valid under the result is also valid under `schema`.
    """
    try:
        return _convert_subschema(schema) if isinstance(schema, dict) and schema.get("type") == "object" else None
    except NotImplementedError:
        return None


def _convert_subschema(schema: Any) -> dict[str, Any]:
    if (
        not isinstance(schema, dict)
        or schema.keys() & _UNSUPPORTED_KEYWORDS
        or not schema.keys() & {"type", "anyOf", "$ref"}
    ):
        raise NotImplementedError
    result = dict(schema)
    for keyword in schema.keys() & {"properties", "$defs", "definitions"}:
        result[keyword] = {name: _convert_subschema(inner) for name, inner in schema[keyword].items()}
    if "anyOf" in schema:
        result["anyOf"] = [_convert_subschema(inner) for inner in schema["anyOf"]]
    types = schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]
    if "array" in types:
        result["items"] = _convert_subschema(schema.get("items"))
    if "object" in types:
        required = schema.get("required", [])
        if "properties" not in schema or not set(required) <= schema["properties"].keys():
            raise NotImplementedError
        result |= {"required": list(dict.fromkeys([*required, *schema["properties"]])), "additionalProperties": False}
    return result
