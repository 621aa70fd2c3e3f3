"""Reads a command's arguments as flags and their values."""

import re
from collections.abc import Sequence

from samplerlab.samplers.presets.parsers.document import PresetEntry, UnresolvedValue, check_entry_count
from samplerlab.samplers.presets.parsers.script import ExpandedWord

# Their value can be any text, even text that looks like a flag.
TEXT_FLAGS = (
    *("prompt", "p", "system-prompt", "sys", "reverse-prompt", "r", "in-prefix", "in-suffix"),
    *("dry-sequence-breaker", "grammar"),
)
_FLAG = re.compile(r"--?([A-Za-z][\w.-]*)(?:=(.*))?", re.DOTALL)
TYPOGRAPHIC_DASH = re.compile(r"[–—](?![\d.])")
ENVIRONMENT_VARIABLE = re.compile(r"(LLAMA_ARG_\w+)=(.*)", re.DOTALL)


def read_flags(words: Sequence[ExpandedWord]) -> list[PresetEntry]:
    entries: list[PresetEntry] = []
    expects_value = False
    for word in words:
        flag, expects_text = _FLAG.fullmatch(word.text), expects_value and entries[-1].key in TEXT_FLAGS
        if TYPOGRAPHIC_DASH.match(word.text) and not expects_text:
            raise ValueError(
                f"line {word.line}: {word.text[:40]} starts with a typographic dash; a flag starts with --"
            )
        if expects_value and (expects_text or not flag):
            start = entries[-1].span
            span = (start[0], word.span[1]) if start and word.span and start[1] <= word.span[0] else None
            entries[-1], expects_value = entries[-1]._replace(value=_get_value(word), span=span), False
        elif flag:
            value = True if flag[2] is None else _get_value(word._replace(text=flag[2]))
            entries.append(PresetEntry(flag[1].replace("_", "-"), value, word.line, word.span))
            expects_value = flag[2] is None
        elif not word.is_resolved:
            entries.append(create_entry(word.text, word))
        elif entries and word.text and not ENVIRONMENT_VARIABLE.fullmatch(word.text):
            entries.append(PresetEntry(word.text, None, word.line))
        check_entry_count(len(entries))
    return entries


def create_entry(key: str, word: ExpandedWord) -> PresetEntry:
    return PresetEntry(key, _get_value(word), word.line)


def _get_value(word: ExpandedWord) -> str | UnresolvedValue:
    return word.text if word.is_resolved else UnresolvedValue(word.text)
