"""Maps each row's answer to a choice. Data sets give a letter, the choice's text, or a zero- or one-based index.

A *key* is one answer as the file gives it, with its row's choices. The *answer format* is the convention of the keys:
letter, text, zero_based or one_based.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from samplerlab.analysis.prompts.mapping.choices import AnswerChoices
from samplerlab.analysis.prompts.mapping.columns import normalize_name
from samplerlab.analysis.prompts.mapping.layout import ColumnLayout
from samplerlab.analysis.prompts.options import ANSWER_FORMATS
from samplerlab.analysis.prompts.values import NumberLiteral

_INTEGER = re.compile(r"\+?(\d{1,9})(?:[.,]0*)?(?:[eE]\+?0+)?")  # also as a spreadsheet formats it
_INDEX_FORMATS = ("zero_based", "one_based")
_INDEX_NAMES = ("answerindex", "answeridx", "correctindex", "correctanswernum", "cop", "label")


class AnswerKey(NamedTuple):
    location: str
    value: Any  # one answer, as the file gives it
    choices: AnswerChoices

    @property
    def is_integer(self) -> bool:
        return _INTEGER.fullmatch(str(self.value).strip()) is not None

    def find_index(self, answer_format: str) -> int | None:
        """Return the index of the choice that `value` identifies in `answer_format`, or None."""
        text, texts = str(self.value).strip(), self.choices.texts
        if answer_format == "text":
            for normalise in (str, str.casefold):
                if normalise(text) in (candidates := [normalise(choice) for choice in texts]):
                    return candidates.index(normalise(text))
            return None
        if answer_format in _INDEX_FORMATS:
            index = int(match[1]) - (answer_format == "one_based") if (match := _INTEGER.fullmatch(text)) else -1
        elif text in self.choices.labels:
            index = self.choices.labels.index(text)
        elif match := re.fullmatch(r"\(?([A-Za-z])(?:[).:]\s*(.*))?", text, re.DOTALL):  # "B", "(b)" or "B. Tin"
            index = ord(match[1].upper()) - ord("A")
            index = index if not match[2] or [match[2]] == list(texts[index : index + 1]) else -1
        else:
            index = -1
        return index if 0 <= index < len(texts) else None


def choose_answer_format(keys: Sequence[AnswerKey], layout: ColumnLayout, requested: str | None) -> str | None:
    """Return the `requested` answer format, or else the one that is valid for all `keys`.

    Return None if `keys` mix letters and texts or include free text. Raise ValueError if the format is ambiguous.
    """
    if requested is not None:
        _check_format(keys, requested)
        return requested
    valid_formats = [name for name in ANSWER_FORMATS if all(key.find_index(name) is not None for key in keys)]
    if "letter" in valid_formats:
        return "letter"
    if not valid_formats:
        integer_keys = [key for key in keys if key.is_integer]
        if unmatched := [key for key in integer_keys if key.find_index("text") is key.find_index("letter") is None]:
            if 0 < len(integer_keys) < len(keys):
                return choose_answer_format(integer_keys, layout, None)
            best = max(_INDEX_FORMATS, key=lambda name: sum(key.find_index(name) is not None for key in unmatched))
            _check_format(keys, best)
        return None
    if "text" in valid_formats and len(valid_formats) > 1 and _is_index_column(keys, layout):
        valid_formats.remove("text")
    if set(_INDEX_FORMATS) <= set(valid_formats) and (convention := _get_index_convention(layout)):
        valid_formats = [name for name in valid_formats if name in ("text", convention)]
    for key in keys:
        if len({key.find_index(name) for name in valid_formats}) > 1:
            meanings = " or ".join(ANSWER_FORMATS[name] for name in valid_formats)
            raise ValueError(
                f"{key.location}: the answer {str(key.value)[:40]!r} could be {meanings}. "
                f"Set the answer format to {' or '.join(valid_formats)}"
            )
    return valid_formats[0]


def _check_format(keys: Sequence[AnswerKey], answer_format: str) -> None:
    for key in keys:
        if key.find_index(answer_format) is None:
            raise ValueError(
                f"{key.location}: the answer {str(key.value)[:40]!r} is none of the {len(key.choices.texts)} choices "
                f"when it is read as {ANSWER_FORMATS[answer_format]}"
            )


def _is_index_column(keys: Sequence[AnswerKey], layout: ColumnLayout) -> bool:
    """Return whether `keys` are indices: the column's name says so, or they are JSON numbers and the choices are
    strings.
    """
    is_typed = all(isinstance(key.value, NumberLiteral | int) and key.choices.are_strings for key in keys)
    return is_typed or normalize_name(layout.roles.get("answer", "")) in _INDEX_NAMES


def _get_index_convention(layout: ColumnLayout) -> str | None:
    """Return the usual index base for `layout`: 0 for a list of choices, 1 for columns option1 and option2."""
    answer_name = normalize_name(layout.roles.get("answer", ""))
    if not layout.separate_choice_columns or layout.separate_choice_columns[0].strip().endswith("0"):
        return "zero_based"
    return "one_based" if layout.separate_choice_columns[0].strip().endswith("1") and answer_name != "label" else None
