"""The output of every parser: a file's keys and values, before an engine interprets them.

An *entry* is one key with its value. Its *span* is its offsets in the file's text, which an export replaces.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from samplerlab.samplers.presets.engines.schema import FileFormat

MAX_ENTRIES, MAX_SECTIONS, MAX_DEPTH = 5000, 200, 80
MAX_CHARACTERS = 500_000  # total over all values, after inherited keys and variables are expanded
TextSpan = tuple[int, int]  # start and end offsets in the file's text


class PresetEntry(NamedTuple):
    key: str
    value: Any
    line: int | None = None
    span: TextSpan | None = None  # covers the key and its value; None if an export cannot replace them

    @property
    def label(self) -> str:
        """The line number and key, as the prefix of an error message."""
        return (f"line {self.line}: " if self.line else "") + self.key[:80]


@dataclass(frozen=True)
class UnresolvedValue:
    """A value that cannot be determined without executing the file."""

    source: str  # for error messages
    is_expression: bool = False  # true if `source` is only a description, and not the name of a variable


class ParsedMapping(dict[str, Any]):
    """A JSON object or YAML mapping whose `entries` also preserve duplicate keys and line numbers."""

    def __init__(self, entries: Iterable[PresetEntry] = ()) -> None:
        self.entries = list(entries)
        super().__init__((entry.key, entry.value) for entry in self.entries)


@dataclass(frozen=True)
class PresetDocument:
    """The entries of one preset. A file can contain several."""

    file_format: FileFormat
    entries: list[PresetEntry]  # in file order; keys can repeat
    engines: tuple[str, ...] = ()  # engines that the file names; empty if the engine must be inferred from the keys
    form: str = ""  # the form's name, if the file determines it
    is_portable: bool = False  # whether the values can also be read for an engine that is not in `engines`
    unknown_program: str = ""  # the program that the flags are for, if it is not a known engine
    syntax: str = ""  # selects the editor in exporter/merge.py; empty if the file cannot be edited
    insertion_offset: int | None = None  # the text offset at which an export inserts its keys
    notes: tuple[str, ...] = ()
    error: str = ""  # raised as a ValueError only if this section is selected

    def __post_init__(self) -> None:
        check_entry_count(len(self.entries))


Sections = dict[str, PresetDocument]  # the presets of one file, by title


def collect_sections(documents: Iterable[tuple[str, int | None, PresetDocument]]) -> Sections:
    """Index `documents`, given as (title, line, document), by title.

    A duplicate title gets its line number or an ordinal.
    """
    collected = []
    entry_count = character_count = 0
    for title, line, document in documents:
        collected.append((" ".join(title.split())[:80], line, document))
        entry_count += len(document.entries)
        character_count += sum(len(entry.value) for entry in document.entries if isinstance(entry.value, str))
        check_entry_count(entry_count)
        if len(collected) > MAX_SECTIONS:
            raise ValueError(f"the input exceeds the limit of {MAX_SECTIONS} sections")
        if character_count > MAX_CHARACTERS:
            raise ValueError(f"the sections exceed the limit of {MAX_CHARACTERS:,} characters, with inherited keys")
    titles = [title for title, _, _ in collected]
    sections: Sections = {}
    for ordinal, (title, line, document) in enumerate(collected, 1):
        if line and (not title or titles.count(title) > 1):
            title = f"{title} (line {line})" if title else f"line {line}"
        sections[f"{title} ({ordinal})" if title in sections else title] = document
    return sections


def check_entry_count(count: int) -> None:
    if count > MAX_ENTRIES:
        raise ValueError(f"the input exceeds the limit of {MAX_ENTRIES:,} keys")
