"""Matcher for expected answers that are expressions, equations, tuples, intervals or sets."""

import re
from dataclasses import dataclass

from samplerlab.analysis.grading.grades import Grade, make_grade, make_unanswered
from samplerlab.analysis.grading.parsing import latex, statements
from samplerlab.analysis.grading.response import Response

_CONNECTIVE = re.compile(r"\s*(?:[,;]|,? ?and|,? ?or)\s*")
_EXPLANATION = re.compile(r",? (?:because|since|where|which|when|for|if|as)\b")
_INTRODUCER = re.compile(
    r"\b(?:is|are|be|equals?|get|gives|have|to)\b:?|: |\b(?:[Ss]o|[Tt]herefore|[Tt]hus|[Hh]ence)\b,?"
)


@dataclass(frozen=True)
class MathMatcher:
    expected: str  # without delimiters
    comparison = "math"

    def grade(self, response: Response) -> Grade:
        for statement in statements.find_statements(response.text):
            if statement.is_delimited:
                return self._compare_answer(latex.unwrap_math(statement.text), statement.rule)
            if expression := self._find_expression(statement.text, is_marked=True):
                return self._compare_answer(expression, statement.rule)
        whole = latex.unwrap_math(response.text)
        if whole and (self._is_identical(whole) or not (latex.is_prose(whole) or "\n" in whole)):
            return self._compare_answer(whole, statements.WHOLE_RESPONSE)
        # A display formula spans lines, and belongs to the sentence that leads up to it.
        text = re.sub(r"\s*(?:\$\$|\\\[)\s*(.+?)\s*(?:\$\$|\\\])", _join_lines, response.text[-4000:], flags=re.DOTALL)
        sentences = statements.split_assertive_sentences(text)
        if response.is_truncated:
            sentences = [sentence for sentence in sentences[-3:-1] if statements.is_conclusion(sentence)]
        for sentence in reversed(sentences[-3:]):
            expression = self._find_expression(sentence, is_marked=False)
            if expression and expression.count("{") == expression.count("}"):
                return self._compare_answer(expression, "last expression")
        return make_unanswered()

    def _is_identical(self, answer: str) -> bool:
        return latex.get_math_key(answer) == latex.get_math_key(self.expected)

    def _compare_answer(self, answer: str, rule: str) -> Grade:
        return make_grade(latex.are_math_equal(self.expected, answer), answer, rule, latex.get_math_key(answer))

    def _find_expression(self, sentence: str, *, is_marked: bool) -> str:
        """Return the answer expression in `sentence`, or "" if it has none.

        It is the first expression if `is_marked`, which says that `sentence` is an explicitly marked answer, and
        otherwise the last. "$1$ and $2$" is one expression.
        """
        if self._is_identical(bare := latex.unwrap_math(sentence)) or not latex.is_prose(bare):
            return bare if is_marked or latex.is_math_expression(bare) or bare[-1:].isdigit() else ""
        clause = next((part for part in _EXPLANATION.split(sentence, 1) if re.search(r"[$\\\d]", part)), sentence)
        groups: list[list[re.Match[str]]] = []
        for segment in latex.find_math_segments(clause):
            if groups and _CONNECTIVE.fullmatch(clause, groups[-1][-1].end(), segment.start()):
                groups[-1].append(segment)
            elif not statements.is_negated(clause, *segment.span()):
                groups.append([segment])
        if groups:
            return ", ".join(latex.unwrap_math(segment[0]) for segment in groups[0 if is_marked else -1])
        parts = _INTRODUCER.split(clause)
        for part in parts if is_marked else reversed(parts):
            words = latex.unwrap_math(part).split()
            length = next((index for index, word in enumerate(words) if latex.is_prose(word)), len(words))
            expression = " ".join(words[:length]).rstrip(",;")
            if latex.is_math_expression(expression) or expression[-1:].isdigit():
                return expression
        return ""


def _join_lines(formula: re.Match[str]) -> str:
    return f" ${' '.join(formula[1].split())}$"
