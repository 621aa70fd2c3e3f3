"""Parses the choices of a multiple-choice question from the formats of public data sets."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from string import ascii_uppercase
from typing import Any

from samplerlab.analysis.prompts.limits import check_count
from samplerlab.analysis.prompts.values import NumberLiteral, is_blank, is_list, parse_literal, to_text
from samplerlab.analysis.views.formatting import get_chain_letter

_CHOICE_COLUMN = re.compile(r"(|option|opt|op|choice|answer|ans|mcanswer|sol|solution|ending)([a-z]|\d\d?)")
_DISTRACTOR_COLUMN = re.compile(r"(?:distractor|(?:incorrect|wrong)answer)(?:\d\d?|s)")
_LABEL = r"\(?{} ?[).:]\s*"


@dataclass(frozen=True)
class AnswerChoices:
    texts: Sequence[str]
    labels: Sequence[str] = ()  # the labels given in the file, if any
    correct_indices: Sequence[int] = ()  # set if the file scores each choice
    are_strings: bool = True  # false where the file has them as numbers

    def format_lines(self) -> str:
        return "\n".join(f"{get_chain_letter(index)}. {text}" for index, text in enumerate(self.texts))

    def is_listed_in(self, prompt: str) -> bool:
        """Return whether `prompt` already contains every choice after its letter."""
        compact = re.sub(r"[\s.:()]", "", prompt)
        return all(get_chain_letter(i) + re.sub(r"[\s.:()]", "", text) in compact for i, text in enumerate(self.texts))

    def shuffle_order(self) -> AnswerChoices:
        """Return a shuffled copy. The order is seeded by `texts`, so every read gives the same prompt."""
        seed = sha256("\n".join(sorted(self.texts)).encode()).digest()
        order = sorted(range(len(self.texts)), key=lambda index: sha256(seed + self.texts[index].encode()).digest())
        return AnswerChoices(
            [self.texts[i] for i in order], correct_indices=sorted(order.index(i) for i in self.correct_indices)
        )


def find_choice_columns(names: Sequence[str], *, has_key: bool) -> list[str]:
    """Return the choice columns among `names` in order, such as A, B, C or option1, option2.

    The result is empty if there are fewer than two. `has_key` says whether another column identifies the correct
    choice.
    """
    groups: dict[str, dict[str, str]] = {}
    for name in names:
        if match := _CHOICE_COLUMN.fullmatch(_remove_punctuation(name)):
            groups.setdefault(match[1], {})[match[2]] = name
    for prefix, group in groups.items():
        numbers = [str(number) for number in range(27)]
        # "answer1" and "answer2" with no key are two accepted answers, and bare numbers are pandas' default names.
        numbered = [] if not prefix or (prefix in ("answer", "solution") and not has_key) else [numbers, numbers[1:]]
        for suffixes in (ascii_uppercase.lower(), *numbered):
            count = next((index for index, suffix in enumerate(suffixes) if suffix not in group), len(suffixes))
            if count > 1:
                return [group[suffix] for suffix in suffixes[:count]]
    return []


def find_distractor_columns(names: Sequence[str]) -> list[str]:
    return [name for name in names if _DISTRACTOR_COLUMN.fullmatch(_remove_punctuation(name))]


def read_choices(value: Any, labels: Any = None) -> AnswerChoices | str | None:
    """Parse `value` into choices with optional `labels`.

    Return it as a string if it cannot be split, or None if it is blank.
    """
    value, labels, scores = parse_literal(value), parse_literal(labels), None
    if is_blank(value):
        return None
    if isinstance(value, Mapping):
        if "text" in value:  # ARC
            value, labels = value["text"], value.get("label")
        elif "choices" in value:  # TruthfulQA
            value, scores = value["choices"], value.get("labels")
        elif all(re.fullmatch(r"[A-Za-z]", str(key)) for key in value) and not _has_only_scores(list(value.values())):
            labels = sorted(value)
            value = [value[label] for label in labels]
        elif _has_only_scores(list(value.values())):  # BIG-bench
            value, scores = list(value), list(value.values())
        else:
            value, labels = list(value.values()), list(value)
    if not is_list(value):
        text = to_text(value, "list of choices") or ""
        if len(value := _split_choices(text)) < 2:
            return text
    if all(isinstance(item, Mapping) and "text" in item for item in value):
        value, labels = [item["text"] for item in value], [item.get("label") for item in value]
    texts = [(to_text(item, "choice") or "").strip() for item in value]
    while texts and not texts[-1]:
        texts.pop()
    check_count(len(texts), len(ascii_uppercase), "choices")
    file_labels = [str(label).strip() for label in labels] if is_list(labels) and None not in labels else []
    has_scores = is_list(scores) and _has_only_scores(scores or ())
    correct = [index for index, score in enumerate(scores or ()) if float(score) > 0] if has_scores else []
    are_strings = not any(isinstance(item, NumberLiteral | int | float) for item in value)
    if not texts:
        return None
    return AnswerChoices(
        _remove_letters(texts), file_labels, [index for index in correct if index < len(texts)], are_strings
    )


def _remove_punctuation(name: str) -> str:
    return re.sub(r"[\W_]", "", name[:200].casefold())


def _has_only_scores(values: Sequence[Any]) -> bool:
    return all(re.fullmatch(r"[01](?:\.0)?", str(value)) for value in values)


def _split_choices(text: str) -> list[str]:
    """Split `text` at consecutive letter labels, or else at line breaks, bars or semicolons."""
    starts: list[int] = []
    for match in re.finditer(r"(?<!\S)\(?([A-Za-z]) ?[).]\s", text):
        if match[1].upper() == get_chain_letter(len(starts)):
            starts.append(match.start())
    if len(starts) > 1 and not text[: starts[0]].strip():
        return [text[start:end].rstrip(" ,;|\n") for start, end in zip(starts, [*starts[1:], None], strict=True)]
    separator = next((separator for separator in "\n|;" if separator in text.strip()), None)
    return [part for part in text.split(separator) if part.strip()] if separator else [text]


def _remove_letters(texts: list[str]) -> list[str]:
    """Remove the letter prefixes, as in AQuA's "A)21" and AGIEval's "(A) 21", if all `texts` have one."""
    matches = [
        re.match(_LABEL.format(get_chain_letter(index)), text, re.IGNORECASE) for index, text in enumerate(texts)
    ]
    remainders = [text[match.end() :] for text, match in zip(texts, matches, strict=True) if match]
    return remainders if len(remainders) == len(texts) and all(remainders) else texts
