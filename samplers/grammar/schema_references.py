"""Resolves `$ref` within one schema document: JSON pointers, anchors, `$id` and draft 4's `id`."""

from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote, urldefrag, urljoin

from samplerlab.samplers.grammar.schema_keywords import SCHEMA_MAP_KEYWORDS, build_keyword_error

_DATA_KEYWORDS = {"const", "enum", "default", "example", "examples"}
_NAME_KEYWORDS = {*SCHEMA_MAP_KEYWORDS, "$defs", "definitions"}  # their keys are names, not keywords


class ReferenceTarget(NamedTuple):
    schema: Any
    path: str


class ReferenceResolver:
    def __init__(self, document: dict[str, Any]) -> None:
        self._root = ReferenceTarget(document, "#")
        self._targets = {"": self._root}  # by URI
        self._base_uris: dict[int, str] = {}  # by the id() of a subschema
        self._index_identifiers(document, "#", "")

    def resolve_reference(self, schema: dict[str, Any], path: str) -> ReferenceTarget:
        """Return the target of the `$ref` in `schema`, which must be an object of the document, not a copy."""
        base_uri, reference = self._base_uris.get(id(schema), ""), str(schema["$ref"])
        uri, fragment = urldefrag(reference)
        resource_uri, fragment = urljoin(base_uri, uri), unquote(fragment)
        if resource_uri not in self._targets:
            raise build_keyword_error("$ref", path, "only references within the schema are followed")
        if anchor := self._targets.get(f"{resource_uri}#{fragment}"):
            return anchor
        # Schema generators give every property an id, and still mean the root by "#".
        for resource in (self._targets[resource_uri], *([] if uri else [self._root])):
            with suppress(LookupError, TypeError, ValueError):
                return ReferenceTarget(_resolve_pointer(resource.schema, fragment), resource.path + fragment)
        raise build_keyword_error("$ref", path, f"the schema has no {reference[:100]}")

    def _index_identifiers(self, node: Any, path: str, base_uri: str) -> None:
        if isinstance(node, list):
            for index, item in enumerate(node):
                self._index_identifiers(item, f"{path}/{index}", base_uri)
        if not isinstance(node, dict):
            return
        anchors = [node.get("$anchor")]
        if isinstance(identifier := node.get("$id", node.get("id")), str):
            uri, _, fragment = identifier.partition("#")
            with suppress(ValueError):  # an id that is no URI cannot be referred to
                base_uri = urljoin(base_uri, uri)
            self._targets.setdefault(base_uri, ReferenceTarget(node, path))
            anchors.append(fragment)
        for anchor in anchors:
            if isinstance(anchor, str) and anchor and not anchor.startswith("/"):
                self._targets.setdefault(f"{base_uri}#{anchor}", ReferenceTarget(node, path))
        self._base_uris[id(node)] = base_uri
        for keyword, value in node.items():
            if keyword in _NAME_KEYWORDS and isinstance(value, dict):
                for name, item in value.items():
                    self._index_identifiers(item, f"{path}/{keyword}/{name}", base_uri)
            elif keyword not in _DATA_KEYWORDS:
                self._index_identifiers(value, f"{path}/{keyword}", base_uri)


def _resolve_pointer(node: Any, pointer: str) -> Any:
    start, *segments = pointer.split("/")
    if start:
        raise LookupError(f"{pointer!r} is not a JSON pointer")
    for segment in segments:
        node = node[int(segment) if isinstance(node, list) else segment.replace("~1", "/").replace("~0", "~")]
    return node
