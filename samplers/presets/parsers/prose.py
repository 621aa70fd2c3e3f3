"""Finds stated values in sentences, lists and tables, as in a model card."""

import re
from collections.abc import Iterator

from samplerlab.samplers.presets.parsers.document import PresetDocument, PresetEntry, check_entry_count
from samplerlab.samplers.presets.parsers.sentences import LINK_PATTERN, NUMBER_PATTERN, split_sentences
from samplerlab.samplers.presets.parsers.setting_names import NAME_PATTERN, find_canonical_name, is_sampling_name

_RANGE_END = rf"\s*(?:[-–—~/]|to|or)\s*{NUMBER_PATTERN}|\s+and\s+{NUMBER_PATTERN}(?!\s*(?:{NAME_PATTERN}))"
_STATEMENT = re.compile(
    rf"(?<![^\W\u2e80-\uffff])(?P<name>{NAME_PATTERN})(?![A-Za-z_]){LINK_PATTERN}"
    rf"(?:(?P<value>(?>{NUMBER_PATTERN})%?|true\b|false\b)(?![A-Za-z°]|\.\d)(?P<range>{_RANGE_END})?"
    rf"(?:\s*\((?:recommended:?\s*)?(?P<preferred>{NUMBER_PATTERN})(?:\s+(?:is\s+)?recommended)?\))?)",
    re.IGNORECASE,
)
_VALUE_FIRST = re.compile(
    rf"(?<![\w.=:,-])(?<![=:] )(?P<value>{NUMBER_PATTERN})\s+(?:for\s+)?(?:the\s+)?(?P<name>{NAME_PATTERN})\b",
    re.IGNORECASE,
)
_NEGATION = re.compile(
    r"\b(?:not|don['’]t|never|avoid|instead of|rather than)\b(?:(?![,;:]|\bbut\b).)*$", re.IGNORECASE
)
_XTC_VALUES = re.compile(rf"\bXTC[ :=(]*+(?!0(?![.\d])){NUMBER_PATTERN}", re.IGNORECASE)
_ORDER = re.compile(r"temp(?:erature)?[ _](?:last|first)|sampler[ _](?:order|priority|sequence)", re.IGNORECASE)
_ALTERNATIVES = re.compile(rf"\d,? or (?:an? )?(?:{NAME_PATTERN}){LINK_PATTERN}{NUMBER_PATTERN}", re.IGNORECASE)
_Sentence = tuple[str, list[PresetEntry]]  # (leading words, entries)
_OPTIONAL = re.compile(r"\b(?:can|may|optional(?:ly)?)\b", re.IGNORECASE)


def count_statements(text: str) -> int:
    return len(_STATEMENT.findall(text))


def read_prose(text: str) -> list[tuple[str, int | None, PresetDocument]]:
    """Return (title, line, document) for each group of setting values in `text`."""
    blocks: list[tuple[str, list[_Sentence]]] = [("", [])]  # (heading or introduction, sentences)
    notes, error = [], ""
    for number, sentence, is_heading in split_sentences(text):
        if _ORDER.search(sentence):
            notes.append(f"Line {number} states an order, which is not read. The chain has the engine's own order.")
        if _XTC_VALUES.search(sentence):
            error = f"line {number}: XTC's values have no names. Write xtc_threshold and xtc_probability"
        if _ALTERNATIVES.search(sentence) and "either" in sentence:
            error = f"line {number} offers either of two settings, and a chain needs one. Remove the other"
        entries = [] if is_heading else list(_read_sentence(sentence, number))
        if not entries:
            blocks += [(sentence.strip(" -+:"), [])] * (is_heading or sentence.endswith(":"))
        elif _OPTIONAL.search(sentence) and all(_is_range(entry.value) for entry in entries):
            notes.append(f"Line {number} gives only a range for {entries[0].key}, so that is not in the chain.")
        else:
            introduction = re.split(rf"(?i)[,:(]|\b(?:{NAME_PATTERN})\b", sentence)[0].strip(" -*+|")
            blocks[-1][1].append((introduction, entries))
    groups = [group for group in _group_entries(blocks) if any(is_sampling_name(entry.key) for entry in group[1])]
    return [
        (
            title[:50],
            values[0].line,
            PresetDocument("values", values, notes=tuple(notes[:5]), error=error or _check_ranges(values)),
        )
        for title, values in groups
    ]


def _group_entries(blocks: list[tuple[str, list[_Sentence]]]) -> list[tuple[str, list[PresetEntry]]]:
    """Group the entries of `blocks`.

    A group starts at a block that repeats a setting, or a sentence or value that changes one.
    """
    groups: list[tuple[str, list[PresetEntry]]] = []
    stated: dict[str, str] = {}
    for heading, sentences in blocks:
        restates = any(entry.key in stated for _, entries in sentences for entry in entries)
        for introduction, entries in sentences:
            for index, entry in enumerate(entries):
                upcoming = entries if index == 0 else [entry]
                if (
                    not groups
                    or restates
                    or any(stated.get(other.key, other.value) != other.value for other in upcoming)
                ):
                    groups.append((introduction or heading, []))
                    stated, restates = {}, False
                groups[-1][1].append(entry)
                stated[entry.key] = entry.value
    return groups


def _read_sentence(sentence: str, line: int) -> Iterator[PresetEntry]:
    matches = list(_STATEMENT.finditer(sentence))
    check_entry_count(len(matches))
    remainder = _STATEMENT.sub(lambda match: "_" * len(match[0]), sentence)
    for match in sorted([*matches, *_VALUE_FIRST.finditer(remainder)], key=lambda match: match.start()):
        name, groups = find_canonical_name(match["name"]), match.groupdict()
        if name is None or name == "stop" or _NEGATION.search(sentence[max(0, match.start() - 80) : match.start()]):
            continue
        value = match["value"] + (groups.get("range") or "")
        value = (groups["preferred"] or value) if groups.get("range") else value
        yield PresetEntry(name, value.replace(",", "") if re.fullmatch(r"[1-9]\d*(,\d{3})+", value) else value, line)


def _is_range(value: str) -> bool:
    return len(re.findall(NUMBER_PATTERN, value)) > 1


def _check_ranges(entries: list[PresetEntry]) -> str:
    entry = next((entry for entry in entries if _is_range(entry.value)), None)
    return (
        f"{entry.label} is given as {entry.value[:40]}, and a chain needs one value. Replace the range with a number"
        if entry
        else ""
    )
