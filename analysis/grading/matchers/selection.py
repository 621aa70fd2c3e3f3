"""Selects the matchers for one expected answer. The selection depends only on that answer and its prompt."""

import json
import re
from contextlib import suppress
from typing import Protocol

from samplerlab.analysis.grading.grades import Grade
from samplerlab.analysis.grading.matchers.assertions import parse_assertions
from samplerlab.analysis.grading.matchers.choice import BOOLEANS, BooleanMatcher, ChoiceMatcher
from samplerlab.analysis.grading.matchers.expression import MathMatcher
from samplerlab.analysis.grading.matchers.json_values import JsonMatcher
from samplerlab.analysis.grading.matchers.number import NumberMatcher
from samplerlab.analysis.grading.matchers.sequence import ListMatcher, SymbolMatcher
from samplerlab.analysis.grading.matchers.text import TextMatcher
from samplerlab.analysis.grading.parsing import latex, statements
from samplerlab.analysis.grading.parsing.quantities import DECIMAL_COMMA, parse_quantity, remove_unit
from samplerlab.analysis.grading.parsing.words import FUNCTION_WORDS, tokenize_words
from samplerlab.analysis.grading.question import Question
from samplerlab.analysis.grading.response import Response

LETTER = re.compile(r"\(?([A-Za-z])[).]?")
_COUNTED_NOUN = re.compile(r" (?:\([a-z ]{2,}\)|[a-z]{2,}s)$")  # as in "9 apples" and "9 (apples)"
_COEFFICIENT_AND_LETTER = re.compile(r"-?(?:\d+|\\frac\{\d+\}\{\d+\}) [a-z]")
_SEPARATOR = " | "
_NESTING = re.compile(r'"(?:[^"\\]|\\.)*"|\$[^$]*[^$\s]\$(?!\d)|[(\[{]|[)\]}]| \| ')


class AnswerMatcher(Protocol):
    @property
    def comparison(self) -> str: ...

    def grade(self, response: Response) -> Grade: ...


def get_accepted_answers(expected: str) -> list[str]:
    """Split `expected` at " | ". If it is a worked solution, use only its marked final answer."""
    expected = expected.strip()
    if parse_assertions(expected):
        return [expected]
    if not expected.startswith(("{", "[")):
        marked = list(statements.find_statements(expected))
        boxes = [statement for statement in marked if statement.rule == statements.BOXED]
        is_list_of_boxes = _SEPARATOR in expected and all("\\boxed" in part for part in _split_alternatives(expected))
        if is_list_of_boxes and len(parts := _split_alternatives(expected)) > 1:
            return [answer for part in parts for answer in get_accepted_answers(part)]
        if boxes:
            return [boxes[0].text]
        if marked and (marked[0].rule != statements.ANSWER_PHRASE or re.search(r"(?i)answer(?: is|:)", expected)):
            expected = marked[0].text.removesuffix(".")
    return _split_alternatives(expected)


def make_matchers(expected: str, question: Question) -> list[AnswerMatcher]:
    """Return the matchers for `expected`. An output is right if any of them accepts it.

    Raise ValueError for an unsupported assertion.
    """
    if assertions := parse_assertions(expected.strip()):
        return [assertions]
    matchers: list[AnswerMatcher] = []
    phrases = []
    for answer in get_accepted_answers(expected):
        if typed := _make_typed_matchers(answer, question):
            matchers += typed
        else:
            phrases.append(latex.unwrap_text(answer))
    return [*matchers, TextMatcher(phrases, question)] if phrases else matchers


def _make_typed_matchers(answer: str, question: Question) -> list[AnswerMatcher]:
    """Return the matchers for the type of `answer`, or an empty list if it is ordinary text."""
    if not any(map(str.isalnum, answer)):
        return [SymbolMatcher("".join(answer.split()))]
    if answer.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(answer)
            is_interval = isinstance(value, list) and [type(item) in (int, float) for item in value] == [True, True]
            return [JsonMatcher(value), MathMatcher(answer)] if is_interval else [JsonMatcher(value)]
    formula = latex.unwrap_math(answer)
    plain = latex.unwrap_text(formula).strip()
    if DECIMAL_COMMA.fullmatch(answer):  # one number in much of the world, or else two
        return [MathMatcher(answer), *_make_typed_matchers(answer.replace(",", "."), question)]
    is_delimited = bool(latex.find_math_segments(answer))
    # In $2 m$ and \frac{1}{2} g, the letter is a variable and not a unit.
    is_symbolic = (is_delimited or "\\frac" in formula) and plain == formula
    number = formula if is_symbolic else remove_unit(_COUNTED_NOUN.sub("", formula))
    quantity = parse_quantity(formula) or parse_quantity(number)
    if _COEFFICIENT_AND_LETTER.fullmatch(formula) and (is_symbolic or not quantity):
        return [MathMatcher(formula.replace(" ", ""))]
    if quantity:
        return [NumberMatcher(quantity, question.scales)]
    if plain.casefold() in BOOLEANS:
        return [BooleanMatcher(BOOLEANS[plain.casefold()])]
    if letter := LETTER.fullmatch(plain):
        capital = letter[1].upper()
        if capital in question.choices or plain != letter[1] or (capital <= "J" and not is_delimited and plain != "i"):
            return [ChoiceMatcher(capital)]
        return [MathMatcher(plain)] if plain.islower() else [ChoiceMatcher(capital)]
    is_word = plain.replace(" ", "").isalpha() and (plain != formula or not is_delimited)
    if not is_word and (latex.is_math_expression(formula) or (is_delimited and not latex.is_prose(formula))):
        return [MathMatcher(formula)]
    return [ListMatcher(tuple(tokenize_words(plain)))] if _is_list(plain, question) else []


def _is_list(answer: str, question: Question) -> bool:
    """Return whether `answer` is a list, for which extra words are an error, rather than a phrase such as "Nelson
    Mandela".
    """
    words = answer.split()
    if len(words) < 2 or not answer.isascii():
        return False
    if all(len(word.strip(",")) == 1 for word in words) or (answer.count(", ") >= 2 and " and " not in answer):
        return True
    if not answer.islower():
        return False
    tokens = tokenize_words(answer)
    if words == sorted(words) and (len(words) > 3 or re.search(r"(?i)\bsort|alphabetical", question.prompt)):
        return True
    return len(words) > 3 and not FUNCTION_WORDS.intersection(tokens)


def _split_alternatives(expected: str) -> list[str]:
    """Split `expected` at each " | " outside brackets, dollar signs and quotes, so that P(A | B) stays whole."""
    if _SEPARATOR not in expected:
        return [expected]
    separators: list[int] = []
    openings: list[int] = []
    has_words = any(map(str.isalnum, expected))
    for token in _NESTING.finditer(expected):
        if token[0] == _SEPARATOR:
            separators.append(token.start())
        elif token[0] in "([{" and has_words:
            openings.append(token.start())
        elif token[0] in ")]}" and openings:
            opening = openings.pop()
            separators = [index for index in separators if index < opening]
    starts = [0, *(index + len(_SEPARATOR) for index in separators)]
    parts = (expected[start:end].strip() for start, end in zip(starts, [*separators, len(expected)], strict=True))
    return [part for part in parts if part] or [expected]
