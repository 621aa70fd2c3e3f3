"""Reads llama.cpp's INI files and Ollama's Modelfile, by those programs' own rules."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from samplerlab.samplers.presets.parsers.document import (
    PresetDocument,
    PresetEntry,
    Sections,
    TextSpan,
    collect_sections,
)
from samplerlab.samplers.presets.parsers.json_text import load_json

MODELFILE_COMMANDS = (
    *("FROM", "PARAMETER", "SYSTEM", "TEMPLATE", "LICENSE", "ADAPTER", "MESSAGE"),
    *("RENDERER", "PARSER", "REQUIRES", "DRAFT"),
)
_INI_LINE = re.compile(r"(?:\[([^\]]+)\]\s*|([A-Za-z_][\w.-]*)\s*=([^;#]*))?(?:[;#].*)?")
_Line = tuple[int, str, TextSpan]  # number, text and span


def read_ini(text: str) -> Sections:
    """Return one document per section of `text`, with the keys of [*] first. Inherited keys have no spans."""
    entries: dict[str, list[PresetEntry]] = {"*": []}
    end_offsets: dict[str, int] = {}
    section, has_header = "*", False
    for number, line, span in _split_lines(text):
        if not (match := _INI_LINE.fullmatch(line.strip())):
            raise ValueError(f"line {number} is neither [section] nor key = value")
        if name := (match[1] or "").strip():
            section, has_header = name, True
            entries.setdefault(section, [])
        elif key := match[2]:
            key = key if key.startswith("LLAMA_ARG_") else key.lower()
            entries[section].append(PresetEntry(key, _remove_quotes(match[3].strip(), key), number, span))
        if match[1] or match[2]:
            end_offsets[section] = span[1]
    if not any(entries.values()):
        raise ValueError("the input contains no sampling setting")
    shared = entries.pop("*")
    if not has_header and not any("-" in entry.key or entry.key.startswith("LLAMA_ARG_") for entry in shared):
        return {"": PresetDocument("values", [entry._replace(value=_decode_list(entry.value)) for entry in shared])}
    if not entries:
        return {"": PresetDocument("ini", shared, syntax="lines", insertion_offset=end_offsets["*"])}
    inherited = [entry._replace(span=None) for entry in shared]
    return collect_sections(
        (
            name,
            None,
            PresetDocument("ini", inherited + section_entries, syntax="lines", insertion_offset=end_offsets[name]),
        )
        for name, section_entries in entries.items()
    )


def read_modelfile(text: str) -> PresetDocument:
    entries = []
    lines = _split_lines(text)
    for number, line, span in lines:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        command, rest = _split_first_word(line)
        key = command.upper()
        if key not in MODELFILE_COMMANDS:
            raise ValueError(f"line {number}: {command[:40]!r} is not a Modelfile command, such as FROM or PARAMETER")
        if key in ("PARAMETER", "MESSAGE"):
            name, rest = _split_first_word(rest)
            key = name.lower() if key == "PARAMETER" else key
        if not rest.strip():
            raise ValueError(f"line {number}: {key[:40] or command} has no value")
        value, end = _read_value((number, rest, span), lines)
        if command.upper() == "PARAMETER" and key != "stop":
            value = re.sub(r"\s#.*", "", value).rstrip()
        entries.append(PresetEntry(key, value, number, (span[0], end)))
    return PresetDocument("modelfile", entries, ("ollama",), syntax="lines", insertion_offset=len(text.rstrip("\n")))


def _split_lines(text: str) -> Iterator[_Line]:
    for number, match in enumerate(re.finditer(r"(?m)^.*$", text), 1):
        yield number, match[0], match.span()


def _remove_quotes(value: str, key: str) -> str:
    """Strip the quotes around `value` unless `key` takes free text, in which llama.cpp keeps them."""
    is_text = any(word in key for word in ("prompt", "grammar", "breaker"))
    return match[2] if not is_text and (match := re.fullmatch(r"""(["'])(.*)\1""", value)) else value


def _decode_list(value: str) -> Any:
    with suppress(ValueError):
        return load_json(value) if value.startswith("[") else re.sub(r"\s+//.*", "", value).removesuffix(",")
    return value


def _split_first_word(text: str) -> tuple[str, str]:
    word, rest = [*text.split(maxsplit=1), "", ""][:2]
    return word, rest


def _read_value(first: _Line, lines: Iterator[_Line]) -> tuple[str, int]:
    """Return the value that starts at `first`, and its end offset.

    A quoted value continues through `lines` to its closing quotes.
    """
    number, start, span = first
    quotes = '"""' if start.startswith('"""') else '"' if start.startswith('"') else ""
    parts = [start.removeprefix(quotes)]
    while not parts[-1].rstrip().endswith(quotes):
        if (following := next(lines, None)) is None:
            raise ValueError(f"line {number}: {quotes} is never closed")
        _, line, span = following
        parts.append(line)
    return "\n".join(parts).rstrip().removesuffix(quotes), span[1]
