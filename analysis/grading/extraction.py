"""The `extraction` option, which selects the rule that extracts the answer from an output."""

from collections.abc import Sequence
from dataclasses import dataclass

import regex

from samplerlab.analysis.grading.matchers.assertions import parse_assertions
from samplerlab.analysis.grading.parsing.quantities import DECIMAL_COMMA
from samplerlab.analysis.grading.patterns import compile_pattern

EXTRACTIONS = {
    "auto": "The answer is the one that an output states. Each question's expected answer decides whether it is "
    "compared as a number, maths, a choice, yes or no, JSON, symbols, a list, text or an assertion.",
    "contains": "An output is right if it holds the expected answer anywhere, as whole words, whatever the case.",
    "exact": "An output is right if all of it is the expected answer, apart from case, punctuation and articles.",
    "last_number": "The answer is the number that an output marks as its answer, or else its last number.",
    "choice": "The answer is the letter of the choice that an output states.",
    "regex": "The answer is the last match of a pattern, or of its first group.",
}


@dataclass(frozen=True)
class Extraction:
    kind: str  # a key of EXTRACTIONS
    pattern: regex.Pattern[str] | None = None

    @classmethod
    def parse(cls, text: str, answers: Sequence[str | None] = ()) -> Extraction:
        """Parse `text`, a key of EXTRACTIONS or regex:PATTERN. Raise ValueError if it cannot grade one of `answers`."""
        kind, _, pattern = str(text).partition(":")
        kind = regex.sub(r"[ -]", "_", kind.strip().lower())
        if kind not in EXTRACTIONS or bool(pattern) != (kind == "regex"):
            raise ValueError(f"extraction must be one of {', '.join(EXTRACTIONS)}:PATTERN, not {text!r}")
        for number, answer in enumerate(answers, 1):
            try:
                parse_assertions((answer or "").strip())
            except ValueError as error:
                raise ValueError(f"the expected answer of prompt {number}: {error}") from None
            if kind == "last_number" and answer and DECIMAL_COMMA.fullmatch(answer):
                raise ValueError(
                    f"the expected answer {answer[:40]} could be one number or two. Write it with a decimal point, or "
                    "choose the extraction auto"
                )
        return cls(kind, compile_pattern(pattern, "extraction") if pattern else None)

    @property
    def explanation(self) -> str:
        return EXTRACTIONS[self.kind] + (f" The pattern is {self.pattern.pattern}" if self.pattern else "")
