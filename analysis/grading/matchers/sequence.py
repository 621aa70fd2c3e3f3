"""Matchers for ordered sequences: a string of symbols, or a list of words."""

import re
from dataclasses import dataclass

from samplerlab.analysis.grading.grades import Grade, make_grade, make_unanswered
from samplerlab.analysis.grading.parsing import statements
from samplerlab.analysis.grading.parsing.latex import unwrap_text
from samplerlab.analysis.grading.parsing.words import tokenize_words
from samplerlab.analysis.grading.response import Response

_LIST_ITEM = re.compile(r"(?m)^[ \t]*(?:[-*•]|\d+[.)]) +(.+)")
_INTRODUCER = re.compile(r"(?:: |\b(?:is|are) )")
_LATEX_SYMBOLS = {r"\{": "{", r"\}": "}", r"\le": "≤", r"\ge": "≥", r"\leq": "≤", r"\geq": "≥", r"\neq": "≠"}


@dataclass(frozen=True)
class SymbolMatcher:
    expected: str  # without whitespace
    comparison = "symbols"

    def grade(self, response: Response) -> Grade:
        for statement in statements.find_statements(response.text):
            if symbols := self._strip_punctuation(re.split(r",? [^\W\d_]{2}", statement.text)[0]):
                return self._compare_answer(symbols, statement.rule)
        lines = [line for line in response.text.splitlines() if self._strip_punctuation(line)]
        if symbol_lines := [line for line in lines if not any(map(str.isalnum, line))]:
            rule = statements.WHOLE_RESPONSE if len(symbol_lines) == len(lines) else "line of symbols"
            return self._compare_answer(self._strip_punctuation(" ".join(symbol_lines)), rule)
        trailing = re.search(r"(?<=\s)[\W_]+$", lines[-1][-1000:]) if lines and not response.is_truncated else None
        if trailing and not statements.is_negated(trailing.string, *trailing.span()):
            return self._compare_answer(self._strip_punctuation(trailing[0]), statements.LAST_SENTENCE)
        return make_unanswered()

    def _strip_punctuation(self, text: str) -> str:
        """Remove quotes, emphasis, commas and periods from `text`, unless the expected answer has them."""
        text = re.sub(r"\\(?:[{}]|[a-z]+)", lambda command: _LATEX_SYMBOLS.get(command[0], command[0]), text)
        if "." in self.expected and "".join(text.split()) == f"{self.expected}.":
            return self.expected
        return text.translate({ord(mark): None for mark in "\"'`*$.,“”" if mark not in self.expected}).strip()

    def _compare_answer(self, symbols: str, rule: str) -> Grade:
        compact = "".join(symbols.split())
        return make_grade(compact == self.expected, symbols, rule, compact)


@dataclass(frozen=True)
class ListMatcher:
    expected: tuple[str, ...]  # tokens
    comparison = "list"

    def grade(self, response: Response) -> Grade:
        if statement := next(statements.find_statements(response.text), None):
            return self._compare_answer(unwrap_text(statement.text), statement.rule)
        items = _LIST_ITEM.findall(response.text.rpartition(":")[2])
        if len(items) > 1:
            return self._compare_answer(", ".join(items), "list items")
        sentences = statements.split_assertive_sentences(response.text)
        if all(len(sentence.split()) == 1 for sentence in sentences) and len(sentences) > 1:
            return self._compare_answer(" ".join(sentences), statements.WHOLE_RESPONSE)
        # A derivation has operators between the items, as in "a" < "b"; a final list does not.
        stated = [sentence for sentence in sentences if not re.search(r"[<>=?]", sentence)]
        stated = [
            sentence for sentence in stated if any(item in sentence.casefold() for item in self.expected)
        ] or stated[:1]
        if not stated or (len(stated) < len(sentences) and re.search(r"[<>=?]", sentences[-1])):
            return make_unanswered()
        return self._compare_answer(
            stated[-1], statements.WHOLE_RESPONSE if len(sentences) == 1 else statements.LAST_SENTENCE
        )

    def _compare_answer(self, text: str, rule: str) -> Grade:
        """Grade the list in `text`, ignoring an introduction such as "The sorted words are"."""
        starts = [0, *(match.end() for match in _INTRODUCER.finditer(text))]
        matching_suffix = next((text[start:] for start in starts[:5] if self._is_expected(text[start:])), None)
        answer = (matching_suffix or text[starts[-1] :]).rstrip(".")
        return make_grade(matching_suffix is not None, answer, rule, " ".join(tokenize_words(answer)))

    def _is_expected(self, text: str) -> bool:
        return (
            tuple(token for token in tokenize_words(text) if token != "and" or "and" in self.expected) == self.expected
        )
