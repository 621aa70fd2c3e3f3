"""The features of a prompt that grading uses. An empty prompt is valid, and has no words, numbers or choices."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any

from samplerlab.analysis.grading.parsing.quantities import find_quantities, find_scales, rewrite_latex_numbers
from samplerlab.analysis.grading.parsing.statements import split_sentences
from samplerlab.analysis.grading.parsing.words import get_content_stems

_CHOICE_LABEL = re.compile(r"(?:^[ \t]*(?:- )?([A-Za-z])[.):]|(?<!\S)\(([A-Za-z])\)|(?<= )([A-Z])[.)])[ \t]+", re.M)
_LINE_LABEL = re.compile(r"(?:\A|\n\n)((?:#+ )?[^\W\d_][\w ]{0,20}:)")
_ANSWER_LABEL = re.compile(r"(?i)\W*(?:a|(?:final )?answer|solution|response|output|explanation|reasoning|assistant):")
_MAX_QUESTION_CHARACTERS = 2000


class Question:
    def __init__(self, prompt: str | Sequence[Any] | None = None) -> None:
        """Store the text of `prompt`, or of its last user message if it is a chat."""
        if not isinstance(prompt, str):
            messages = [item for item in prompt or () if isinstance(item, Mapping) and item.get("role") == "user"]
            prompt = str(messages[-1].get("content") or "") if messages else ""
        self.prompt = prompt.strip()

    @cached_property
    def example_labels(self) -> list[str]:
        """The labels that open each example of a few-shot prompt, such as "Review:"."""
        counts = Counter(_LINE_LABEL.findall(self.prompt))
        last_line = self.prompt.rpartition("\n")[2]
        labels = (label for label, count in counts.items() if count > 1 and label != last_line)
        return [label for label in labels if not _ANSWER_LABEL.match(label)]

    @cached_property
    def has_marked_examples(self) -> bool:
        """Whether the prompt has few-shot examples that end in "the answer is"."""
        return self.prompt.count("he answer is ") > 1

    @cached_property
    def text(self) -> str:
        """The end of the prompt, without its few-shot examples."""
        start = max((self.prompt.rfind(f"\n\n{label}") for label in self.example_labels[:1]), default=0)
        return self.prompt[max(start, 0) :][-_MAX_QUESTION_CHARACTERS:]

    @cached_property
    def numbers(self) -> set[Fraction]:
        return {quantity.value for quantity in find_quantities(rewrite_latex_numbers(self.text))}

    @cached_property
    def scales(self) -> frozenset[int]:
        return find_scales(self.text)

    @cached_property
    def choices(self) -> dict[str, str]:
        """The text of each choice by its capital letter, from the last list in the prompt with labels A, B, ..."""
        labels: list[re.Match[str]] = []
        run: list[re.Match[str]] = []
        for label in _CHOICE_LABEL.finditer(self.prompt):
            index = ord(label[label.lastindex or 0].upper()) - ord("A")
            if index in (0, len(run)):
                run = [*run[:index], label]
                labels = run if len(run) > 1 else labels
        ends = [label.start() for label in labels[1:]] + [len(self.prompt)]
        texts = (self.prompt[label.end() : end].partition("\n")[0] for label, end in zip(labels, ends, strict=False))
        return {chr(ord("A") + index): text.strip() for index, text in enumerate(texts)}

    @cached_property
    def _stems(self) -> frozenset[str]:
        questions = [sentence for sentence in split_sentences(self.text) if sentence.endswith(("?", "？"))]
        return get_content_stems(questions[-1] if questions else self.text)

    def get_overlap(self, sentence: str) -> float:
        """Return the fraction of the question's content words that occur in `sentence`."""
        return len(self._stems & get_content_stems(sentence)) / len(self._stems) if self._stems else 0.0
