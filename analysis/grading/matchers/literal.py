"""Matcher for the fixed extractions contains, exact and regex."""

from dataclasses import dataclass

import regex

from samplerlab.analysis.grading.grades import OTHER_VOTE, Grade, make_grade, make_unanswered
from samplerlab.analysis.grading.parsing.words import normalize_text
from samplerlab.analysis.grading.patterns import find_matches
from samplerlab.analysis.grading.response import Response


@dataclass(frozen=True)
class LiteralMatcher:
    expected: tuple[str, ...]  # the accepted answers
    kind: str
    pattern: regex.Pattern[str] | None = None
    comparison = "text"

    def grade(self, response: Response) -> Grade:
        stated = self._find_last_match(response.text, self.pattern) if self.pattern else response.text
        if not (words := normalize_text(stated)):
            return make_unanswered()
        if self.kind != "contains":
            return make_grade(words in map(normalize_text, self.expected), stated, self.kind, words)
        contained = next((answer for answer in self.expected if f" {normalize_text(answer)} " in f" {words} "), None)
        return make_grade(contained is not None, contained or stated, self.kind, OTHER_VOTE)

    @staticmethod
    def _find_last_match(text: str, pattern: regex.Pattern[str]) -> str:
        """Return the last non-empty match of `pattern` in `text`.

        If `pattern` has groups, return the first group that matched.
        """
        for match in reversed(find_matches(pattern, text, "extraction")):
            if found := next(filter(None, match.groups()), "") if pattern.groups else match[0]:
                return str(found)
        return ""
