"""Decodes YAML into mappings whose entries have line numbers and spans."""

import re
from typing import Any

import yaml

from samplerlab.samplers.presets.parsers.document import MAX_DEPTH, ParsedMapping, PresetEntry
from samplerlab.samplers.presets.parsers.whitespace import replace_special_spaces

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MAX_MERGED_KEYS = 100_000


class SourceText(str):
    """A scalar without escapes, and the offset at which it starts in the file."""

    source: str  # as written in the file, with its indentation and line breaks
    offset: int


def load_yaml(text: str, *, allow_aliases: bool = False) -> Any:
    """Decode `text` to one document's data, or to a list for several documents.

    Aliased values are shared, not copied.
    """
    text = replace_special_spaces(text)
    try:
        _check_events(text, allow_aliases)
        converter = _YamlNodeConverter(text)
        documents = [converter.convert_node(node) for node in yaml.compose_all(text, _LOADER)]
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        reason = getattr(error, "problem", None) or getattr(error, "reason", "")
        if mark and "\t" in text.split("\n")[min(mark.line, text.count("\n"))]:
            reason = "it contains a tab; YAML is indented with spaces"
        raise ValueError(f"{f'line {mark.line + 1}' if mark else 'the input'} is not valid YAML: {reason}") from None
    documents = [document for document in documents if document is not None]
    return documents[0] if len(documents) == 1 else documents


def _check_events(text: str, allow_aliases: bool) -> None:
    """Reject deep nesting in `text`, which overflows the parser's stack, and unless `allow_aliases`, aliases, which can
    expand exponentially.
    """
    depth = 0
    for event in yaml.parse(text, _LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if (isinstance(event, yaml.AliasEvent) and not allow_aliases) or depth > MAX_DEPTH:
            raise ValueError(f"line {event.start_mark.line + 1}: YAML aliases and deep nesting are not supported")


class _YamlNodeConverter:
    def __init__(self, text: str) -> None:
        self.text, self.constructor = text, yaml.constructor.SafeConstructor()
        self.converted: dict[yaml.Node, Any] = {}
        self.merged_key_count = 0

    def convert_node(self, node: yaml.Node) -> Any:
        if node not in self.converted:
            self.converted[node] = None  # the value of a recursive alias
            self.converted[node] = self._convert_uncached(node)
        return self.converted[node]

    def _convert_uncached(self, node: yaml.Node) -> Any:
        if node.tag.startswith("!"):  # an application's own tag, such as lm-evaluation-harness's !function
            return None
        if isinstance(node, yaml.SequenceNode) and node.tag.endswith(":seq"):
            return [self.convert_node(item) for item in node.value]
        if isinstance(node, yaml.MappingNode) and node.tag.endswith(":map"):
            return self._convert_mapping(node)
        value = self.constructor.construct_object(node, deep=True)
        if not isinstance(value, str) or not isinstance(node, yaml.ScalarNode) or node.style in ("'", '"'):
            return value
        start, end = node.start_mark.index, node.end_mark.index
        header = re.match(r"(?:&\S+\s+)?(?:[|>][^\n]*)?", self.text[start:end])
        scalar = SourceText(value)
        scalar.offset = start + (header.end() if header else 0)
        scalar.source = self.text[scalar.offset : end]
        return scalar

    def _convert_mapping(self, node: yaml.MappingNode) -> ParsedMapping:
        inherited, own = [], []
        for key, value in node.value:
            end = key.start_mark.index + len(self.text[key.start_mark.index : value.end_mark.index].rstrip())
            entry = PresetEntry(key.value if isinstance(key.value, str) else "?", None, key.start_mark.line + 1)
            try:
                entry = entry._replace(value=self.convert_node(value), span=(key.start_mark.index, end))
            except _InvalidYamlValueError:
                raise
            except (ValueError, TypeError, LookupError, AttributeError, OverflowError):  # such as a date in month 13
                raise _InvalidYamlValueError(f"{entry.label} has a value that YAML cannot read") from None
            if entry.key != "<<":
                own.append(entry)
                continue
            for table in reversed(entry.value if isinstance(entry.value, list) else [entry.value]):
                inherited += table.entries if isinstance(table, ParsedMapping) else []
                self.merged_key_count += len(inherited)
                if self.merged_key_count > _MAX_MERGED_KEYS:
                    raise _InvalidYamlValueError(f"the YAML exceeds the limit of {_MAX_MERGED_KEYS:,} merged keys")
        return ParsedMapping(inherited + own)


class _InvalidYamlValueError(ValueError):
    """An error whose message already has a line number, so enclosing mappings re-raise it unchanged."""
