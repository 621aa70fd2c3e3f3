"""Rewrites a JSON Schema into one that llguidance compiles, and that allows only values which the original allows."""

import json
import re
from collections.abc import Iterator
from typing import Any

from samplerlab.samplers.grammar.schema_formats import translate_format
from samplerlab.samplers.grammar.schema_keywords import (
    SCHEMA_MAP_KEYWORDS,
    SUBSCHEMA_KEYWORDS,
    build_keyword_error,
    select_constraints,
)
from samplerlab.samplers.grammar.schema_references import ReferenceResolver, ReferenceTarget

_REGEX_SYNTAX = re.compile(r"[\\.+*?()|\[\]{}^$]")  # re.escape also escapes characters that llguidance rejects


class SchemaRewriter:
    """Rewrites the root schema and the definitions that it references. Unreferenced definitions are dropped."""

    def __init__(self, document: dict[str, Any]) -> None:
        self._document, self._resolver = document, ReferenceResolver(document)
        self._definition_names: dict[tuple[int, frozenset[str]], str] = {}
        self._pending: list[tuple[str, ReferenceTarget, frozenset[str]]] = []

    def rewrite_document(self) -> dict[str, Any]:
        root, definitions = self._rewrite_schema(self._document, "#"), {}
        while self._pending:
            name, target, tags = self._pending.pop()
            definitions[name] = self._rewrite_schema(*target, tags)
        return root | {"$defs": definitions}

    def _rewrite_schema(self, schema: Any, path: str, tags: frozenset[str] = frozenset()) -> Any:
        """Return `schema` rewritten. `tags` are the properties that an enclosing tagged union requires.

        Values of the wrong type are passed through for llguidance to report.
        """
        if isinstance(schema, list):
            return [self._rewrite_schema(item, f"{path}/{index}", tags) for index, item in enumerate(schema)]
        if not isinstance(schema, dict):
            return schema
        result = select_constraints(schema, path)
        branch_keyword = _get_branch_keyword(schema, path)
        union_tag = self._find_union_tag(schema, path) if "anyOf" not in schema else None
        for keyword, value in result.items():
            inherited = tags if keyword == branch_keyword else frozenset()
            if keyword == "$ref":
                result[keyword] = self._add_definition(self._resolver.resolve_reference(schema, path), inherited)
            elif keyword in SUBSCHEMA_KEYWORDS:
                inherited |= {union_tag} if keyword == "oneOf" and union_tag is not None else set()
                result[keyword] = self._rewrite_schema(value, f"{path}/{keyword}", inherited)
            elif keyword in SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
                result[keyword] = {
                    name: self._rewrite_schema(item, f"{path}/{keyword}/{name}") for name, item in value.items()
                }
        if union_tag is not None:
            result["anyOf"] = result.pop("oneOf")
        if tags and not branch_keyword:
            required = result.get("required", [])
            result |= {"type": "object", "required": [*required, *(tag for tag in sorted(tags) if tag not in required)]}
        if "format" in result:
            _add_constraints(result, translate_format(result.pop("format")))
        if "propertyNames" in result:
            self._rewrite_property_names(result, result.pop("propertyNames"), path)
        return {"anyOf": [result, {"type": "null"}]} if result.pop("nullable", False) else result

    def _add_definition(self, target: ReferenceTarget, tags: frozenset[str]) -> str:
        key = (id(target.schema), tags)
        if key not in self._definition_names:
            label = re.sub(r"[^A-Za-z0-9]", "", target.path.rpartition("/")[2])[:40]  # for llguidance's errors
            self._definition_names[key] = name = f"{label}_{len(self._definition_names)}"
            self._pending.append((name, target, tags))
        return f"#/$defs/{self._definition_names[key]}"

    def _list_alternatives(self, schema: Any, path: str) -> Iterator[Any]:
        """Yield the leaves of the references and unions in `schema`. A valid value matches at least one leaf."""
        pending, visited = [schema], set()
        while pending:
            if id(node := pending.pop()) in visited:
                continue
            visited.add(id(node))
            if (keyword := _get_branch_keyword(node, path)) == "$ref":
                pending.append(self._resolver.resolve_reference(node, path).schema)
            elif keyword:
                pending += node[keyword]
            else:
                yield node

    def _list_constants(self, schema: Any, path: str) -> set[Any] | None:
        """Return the scalars that `schema` lists with `const` and `enum`, or None if it may allow other values."""
        constants: set[Any] = set()
        for node in self._list_alternatives(schema, path):
            match node:
                case {"nullable": True}:
                    return None
                case {"const": str() | int() | float() | None as constant}:
                    constants.add(constant)
                case {"enum": list(values)} if not any(isinstance(value, dict | list) for value in values):
                    constants.update(values)
                case _:
                    return None
        return constants

    def _find_union_tag(self, schema: dict[str, Any], path: str) -> str | None:
        """Return a property whose constants distinguish the options of `oneOf`, or None.

        Once that property is required, `oneOf` is equivalent to `anyOf`.
        """
        if not isinstance(schema.get("oneOf"), list):
            return None
        options = [list(self._list_alternatives(option, path)) for option in schema["oneOf"]]
        nodes = [node for option in options for node in option]
        if not nodes or not all(map(_is_object_schema, nodes)):
            return None
        shared_names = [name for name in nodes[0]["properties"] if all(name in node["properties"] for node in nodes)]
        declared_tag = isinstance(schema.get("discriminator"), dict) and schema["discriminator"].get("propertyName")

        def rank_tag(name: str) -> tuple[bool, int]:
            return name != declared_tag, sum(name not in node.get("required", ()) for node in nodes)

        for name in sorted(shared_names, key=rank_tag):
            unions = ({"anyOf": [node["properties"][name] for node in option]} for option in options)
            constants = [values for union in unions if (values := self._list_constants(union, path)) is not None]
            if len(constants) == len(options) and sum(map(len, constants)) == len(set().union(*constants)):
                return name
        return None

    def _rewrite_property_names(self, result: dict[str, Any], key_schema: Any, path: str) -> None:
        """Replace `propertyNames` by `patternProperties`, whose keys may come in any order."""
        declared = result.get("properties", {})
        if not isinstance(declared, dict) or (pattern := self._build_key_pattern(key_schema, path)) is None:
            return
        if result.get("patternProperties"):
            raise build_keyword_error("propertyNames", path, "it cannot be combined with patternProperties")
        try:
            allowed = {name for name in declared if pattern and re.search(pattern, name, re.ASCII)}
        except re.error as error:
            raise build_keyword_error("propertyNames", path, f"its pattern cannot be used: {error}") from None
        result["properties"] = {name: value if name in allowed else False for name, value in declared.items()}
        if (value_schema := result.get("additionalProperties", True)) is not False:
            undeclared = self._build_key_pattern(key_schema, path, excluded=allowed)
            result |= {"patternProperties": {undeclared: value_schema} if undeclared else {}}
        result["additionalProperties"] = False

    def _build_key_pattern(self, key_schema: Any, path: str, excluded: Any = ()) -> str | None:
        """Return a regex for the keys that `key_schema` allows, "" if it allows none, or None if it allows all.

        Names in `excluded` are omitted from `const` and `enum` lists.
        """
        patterns = []
        for node in self._list_alternatives(key_schema, path):
            if not isinstance(node, dict | bool):
                raise build_keyword_error("propertyNames", path, "it must be a schema")
            constraints = select_constraints(node, path) if isinstance(node, dict) else {} if node else {"enum": []}
            if "format" in constraints:
                _add_constraints(constraints, translate_format(constraints.pop("format")))
            names = self._list_constants(constraints, path)
            keywords = constraints.keys() - {"type"}
            if names is not None and keywords <= {"const", "enum"}:
                # Pydantic lists the keys of an IntEnum as numbers, and reads them from their digits.
                texts = {name if isinstance(name, str) else json.dumps(name) for name in names}.difference(excluded)
                patterns += ["^" + _REGEX_SYNTAX.sub(r"\\\g<0>", text) + "$" for text in sorted(texts)]
            elif not keywords:
                return None
            elif keywords == {"pattern"}:
                patterns.append(str(constraints["pattern"]) or "^")
            elif keywords <= {"minLength", "maxLength"}:
                patterns.append(rf"^[\s\S]{{{constraints.get('minLength', 0)},{constraints.get('maxLength', '')}}}$")
            else:
                reason = "it must have just one of const, enum, pattern, a length, or a format for a date or a UUID"
                raise build_keyword_error("propertyNames", path, reason)
        return "|".join(patterns)


def _get_branch_keyword(schema: Any, path: str) -> str | None:
    """Return "$ref", "anyOf", "oneOf" or a one-item "allOf" if it is the only constraint of `schema`, and else None."""
    if not isinstance(schema, dict):
        return None
    match list(select_constraints(schema, path).items()):
        case [("$ref" as keyword, _)] | [("anyOf" | "oneOf" as keyword, list())] | [("allOf" as keyword, [_])]:
            return keyword
    return None


def _is_object_schema(schema: Any) -> bool:
    return (
        isinstance(schema, dict)
        and schema.get("type", "object") == "object"
        and isinstance(schema.get("properties"), dict)
        and isinstance(schema.get("required", []), list)
        and not schema.get("nullable")
    )


def _add_constraints(schema: dict[str, Any], constraints: dict[str, Any]) -> None:
    """Add `constraints` to `schema` without replacing any that it has."""
    if schema.keys().isdisjoint(constraints):
        schema |= constraints
    else:
        schema["allOf"] = [{"allOf": schema["allOf"]}, constraints] if "allOf" in schema else [constraints]
