"""Grades outputs against one question's expected answer."""

from collections.abc import Sequence
from typing import Any

from samplerlab.analysis.grading.extraction import Extraction
from samplerlab.analysis.grading.grades import NO_ANSWER, UNFINISHED_REASONING, Grade, make_unanswered
from samplerlab.analysis.grading.matchers.assertions import AssertionMatcher, parse_assertions
from samplerlab.analysis.grading.matchers.choice import ChoiceMatcher
from samplerlab.analysis.grading.matchers.literal import LiteralMatcher
from samplerlab.analysis.grading.matchers.number import NumberMatcher
from samplerlab.analysis.grading.matchers.selection import LETTER, AnswerMatcher, get_accepted_answers, make_matchers
from samplerlab.analysis.grading.output import ModelOutput
from samplerlab.analysis.grading.parsing.quantities import (
    find_quantities,
    find_spelled_quantities,
    rewrite_latex_numbers,
)
from samplerlab.analysis.grading.parsing.verification import remove_verification
from samplerlab.analysis.grading.question import Question
from samplerlab.analysis.grading.response import Response, extract_response


class Grader:
    """Grades any number of outputs for one `prompt` against its `expected` answer."""

    def __init__(self, expected: str, prompt: str | Sequence[Any] | None, extraction: Extraction) -> None:
        self._question = Question(prompt)
        fixed_matchers = _make_fixed_matchers(expected, self._question, extraction)
        self._matchers = fixed_matchers or make_matchers(expected, self._question)
        self._skips_verification = not fixed_matchers and not isinstance(self._matchers[0], AssertionMatcher)

    def grade(self, output: ModelOutput) -> Grade:
        response = extract_response(
            output.text,
            self._question,
            starts_in_reasoning=output.starts_in_reasoning,
            is_truncated=output.is_truncated,
        )
        if response is None:
            return make_unanswered(UNFINISHED_REASONING)._replace(comparison=self._matchers[0].comparison)
        if self._skips_verification and (text := remove_verification(response.text)) != response.text:
            result = self._grade_response(response._replace(text=text))
            if result.verdict != NO_ANSWER:
                return result
        return self._grade_response(response)

    def _grade_response(self, response: Response) -> Grade:
        grades = [matcher.grade(response)._replace(comparison=matcher.comparison) for matcher in self._matchers]
        return max(grades, key=lambda grade: (grade.right, grade.verdict != NO_ANSWER))


def grade(text: str, expected: str | float | Sequence[str], *, prompt: Any = None, extraction: str = "auto") -> Grade:
    """Find the answer that `text` states, and compare it with `expected`, or with any entry of a list.

    The result has `verdict` ("right", "wrong" or "no answer found"), `right`, `answer`, `rule` and `comparison`.
    `prompt`, as text or messages, lets grading skip an echo of it and read its lettered choices.
    """
    if not isinstance(text, str):
        raise ValueError(f"text must be a string, not a {type(text).__name__}")
    accepted = expected if isinstance(expected, list | tuple) else [expected]
    if not accepted or not all(isinstance(answer, str | int | float) and str(answer).strip() for answer in accepted):
        raise ValueError(f"expected must be a non-empty string, a number or a list of them, not {expected!r:.60}")
    if not isinstance(prompt, str | list | tuple | None):
        raise ValueError(f"prompt must be a string or a list of messages, not a {type(prompt).__name__}")
    joined = " | ".join(map(str, accepted))
    return Grader(joined, prompt, Extraction.parse(extraction, [joined])).grade(ModelOutput(text))


def _make_fixed_matchers(expected: str, question: Question, extraction: Extraction) -> list[AnswerMatcher]:
    """Return the matchers that `extraction` prescribes.

    The result is empty for auto, for an assertion, and if `extraction` cannot parse `expected`.
    """
    if extraction.kind == "auto" or parse_assertions(expected.strip()):
        return []
    accepted = get_accepted_answers(expected)
    if extraction.kind == "choice":
        letters = (LETTER.fullmatch(answer.partition(" ")[0]) for answer in accepted)
        return [ChoiceMatcher(letter[1].upper()) for letter in letters if letter]
    if extraction.kind == "last_number":
        quantity_lists = (find_quantities(rewrite_latex_numbers(a)) or find_spelled_quantities(a) for a in accepted)
        return [
            NumberMatcher(quantities[-1], question.scales, is_last_number=True)
            for quantities in quantity_lists
            if quantities
        ]
    return [LiteralMatcher(tuple(accepted), extraction.kind, extraction.pattern)]
