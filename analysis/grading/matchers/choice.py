"""Matchers for expected answers from a closed set: a choice's letter, or a boolean."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import regex

from samplerlab.analysis.grading.grades import SEVERAL_GUESSES, Grade, make_grade, make_unanswered
from samplerlab.analysis.grading.parsing import statements
from samplerlab.analysis.grading.parsing.latex import unwrap_text
from samplerlab.analysis.grading.parsing.words import normalize_text
from samplerlab.analysis.grading.response import Response

# In "A cat is…" the A is an article: it opens a sentence, and a noun can follow. In "It is A because…" it is a letter.
_ARTICLE = r"(?<![\w,)] )A (?!(?:is|was|and|or|as|because|since|would|seems|given|fits)\b)[\p{Ll}\d]"
_PRONOUN = r"I,? \W{0,3}(?!(?:is|not|because|since|seems)\b)\p{Ll}"
_LETTER = regex.compile(
    r"(?<!\w)\((?P<labelled>[A-Za-z])\)|(?<=\b(?i:option|choice|letter) \W{0,2})(?P<labelled>[A-Z]|[b-z])\b"
    rf"|(?<![\p{{Latin}}\d_'’°\\-]|(?<!\b[A-J])/|\d |[Vv]itamin )(?!{_ARTICLE}|{_PRONOUN})(?P<bare>[A-Z])"
    r"(?![\p{Latin}\d_+#'’]|-\w|\.\p{L})"
    r"|(?<=^\W{0,4})(?P<bare>[a-z])(?=[)*]|[.:,](?:\s|$)|\W*$)"
)
_OPENS_WITH_LETTER = re.compile(r"[\s*(\[]*[A-Za-z](?:[*\]]*[.):,](?!\w)|[*\]]*\s*$| [-–—] )")
_JOINED = re.compile(r"(?i)[\s*)(.]*(?:,|/|&|,? ?\b(?:or|and))[\s*(]*(?:(?:maybe|perhaps|possibly|option|choice) )*")
_AFFIRMED_AFTER = re.compile(r"(?i)[^,.;]{0,40}?\b(?:is|seems|must be) (?:the |most )*(?:correct|right|best|answer)\b")
_AFFIRMED_BEFORE = re.compile(r"(?i)\b(?:choose|pick|select|go with|leaves|it is|it's|must be)\W+(?:option\W+)?$")
_CONSEQUENCE = re.compile(r"[,;] (?:so|therefore|thus|hence)\b")

BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}
_BOOLEAN = re.compile(r"(?i)\b(?:true|false|yes|no(?![ -](?!(?:or|and|it|because|since|I)\b)\w))\b")
_OPENS_WITH_BOOLEAN = re.compile(r"(?i)\W*(true|false|yes|no)[*\"]*(?:\s*$|[.,;:!]| [-–—(]| (?:because|since|it)\b)")
_ENDS_WITH_BOOLEAN = re.compile(r"(?i)(?:=|\b(?:is|to|be)):? \W*(?:not )?(?:true|false)\W*$")


@dataclass(frozen=True)
class ChoiceMatcher:
    expected: str  # a capital letter
    comparison = "choice"

    def grade(self, response: Response) -> Grade:
        for statement in statements.find_statements(response.text):
            text = unwrap_text(statement.text)
            if letters := self._find_letters(text, response):
                if _has_leading_alternatives(letters):
                    return make_unanswered(SEVERAL_GUESSES)
                return self._compare_answer(_get_letter(letters[0]), statement.rule)
            if len(named := _find_named_choices(text, response)) == 1:
                return self._compare_answer(named[0], statement.rule)
        return self._grade_unmarked(response)

    def _grade_unmarked(self, response: Response) -> Grade:
        sentences = statements.split_assertive_sentences(unwrap_text(response.text))
        found = [(sentence, self._find_letters(sentence, response)) for sentence in sentences]
        for sentence, letters in reversed(found):
            ends_in_letter = letters and (letters[-1]["labelled"] or not sentence[letters[-1].end() :].strip("*.!) "))
            is_conclusion = ends_in_letter and statements.is_conclusion(sentence)
            affirmed = [letter for letter in letters if _is_affirmed(sentence, letter)]
            if affirmed or is_conclusion:
                if any(map(_has_leading_alternatives, pairwise(letters))):
                    return make_unanswered(SEVERAL_GUESSES)
                return self._compare_answer(_get_letter((affirmed or letters)[-1]), statements.CONCLUSION)
        mentioned = list(dict.fromkeys(_get_letter(letter) for _, letters in found for letter in letters))
        opening_lines = [line for line in response.text.splitlines() if _OPENS_WITH_LETTER.match(line)]
        letters = self._find_letters(opening_lines[0].strip(), response) if len(opening_lines) == 1 else []
        if letters and not _has_leading_alternatives(letters):
            return self._compare_answer(_get_letter(letters[0]), "leading letter")
        if len(mentioned) == 1:
            return self._compare_answer(mentioned[0], "only letter")
        if mentioned:
            return make_unanswered(SEVERAL_GUESSES)
        for text in _find_answering_passages(sentences, response):
            if len(mentioned := _find_named_choices(text, response)) == 1:
                return self._compare_answer(mentioned[0], "text of a choice")
        return make_unanswered(SEVERAL_GUESSES) if mentioned else make_unanswered()

    def _find_letters(self, text: str, response: Response) -> list[regex.Match[str]]:
        """Return the non-negated choice letters in `text`.

        Bare letters are ignored if one is labelled, as in "(B)" or "option B".
        """
        last_letter = max(*response.question.choices or "H", self.expected)
        letters = [
            match
            for match in _LETTER.finditer(text)
            if (_get_letter(match) <= last_letter or (match[0].startswith("(") and match[0].isupper()) or len(text) < 4)
            and not statements.is_negated(text, *match.span())
        ]
        if _has_leading_alternatives(letters):
            return letters
        return [match for match in letters if match["labelled"] or match.start() == 0] or letters

    def _compare_answer(self, letter: str, rule: str) -> Grade:
        return make_grade(letter == self.expected, letter, rule)


@dataclass(frozen=True)
class BooleanMatcher:
    """Compares truth values. "Yes" equals "true", and "no" equals "false"."""

    expected: bool
    comparison = "boolean"

    def grade(self, response: Response) -> Grade:
        text = response.text
        if not _BOOLEAN.search(text):
            return make_unanswered()
        for statement in statements.find_statements(text):
            if words := list(_BOOLEAN.finditer(statement.text.rpartition("=")[2])):
                is_hedged = _has_leading_alternatives(words)
                return make_unanswered(SEVERAL_GUESSES) if is_hedged else self._compare_answer(words[0], statement.rule)
        sentences = statements.split_assertive_sentences(text)
        if not sentences:
            return make_unanswered()
        last_words = list(_BOOLEAN.finditer(sentences[-1]))
        if len(last_words) == 1 and statements.is_conclusion(sentences[-1]) and not response.is_truncated:
            return self._compare_answer(last_words[0], statements.CONCLUSION)
        words = [word for sentence in sentences for word in _BOOLEAN.finditer(sentence)]
        is_listed = _has_leading_alternatives(words) or all(len(sentence.split()) == 1 for sentence in sentences)
        if is_listed and len(set(map(_get_truth, words[:2]))) > 1:
            return make_unanswered(SEVERAL_GUESSES)
        if _OPENS_WITH_BOOLEAN.match(sentences[0]) and words:
            return self._compare_answer(words[0], "first word")
        is_complete = not response.is_truncated and (text.count("=") < 2 or not text[-1].isalpha())
        if last_words and is_complete and _ENDS_WITH_BOOLEAN.search(sentences[-1]):
            return self._compare_answer(words[-1], statements.LAST_SENTENCE)
        if len(set(map(_get_truth, words))) == 1 and "=" not in text:
            return self._compare_answer(words[0], "only truth value")
        return make_unanswered()

    def _compare_answer(self, word: re.Match[str], rule: str) -> Grade:
        truth = _get_truth(word)
        answer = word[0] if truth == BOOLEANS[word[0].casefold()] else f"not {word[0]}"
        return make_grade(truth == self.expected, answer, rule, str(truth))


def _has_leading_alternatives(matches: Sequence[Any]) -> bool:
    """Return whether the first two `matches` are joined as alternatives in one sentence, as in "A or B"."""
    if len(matches) < 2 or matches[0].string is not matches[1].string:
        return False
    return bool(_JOINED.fullmatch(matches[0].string, matches[0].end(), matches[1].start()))


def _get_letter(match: regex.Match[str]) -> str:
    return str(match["labelled"] or match["bare"]).upper()


def _get_truth(word: re.Match[str]) -> bool:
    is_negated = word.string[max(0, word.start() - 8) : word.start()].lower().rstrip(' *"').endswith(("not", "n't"))
    return BOOLEANS[word[0].casefold()] != is_negated


def _is_affirmed(sentence: str, letter: regex.Match[str]) -> bool:
    after = _AFFIRMED_AFTER.match(sentence, letter.end())
    is_affirmed_after = after and not _LETTER.search(after[0])
    return bool(is_affirmed_after or _AFFIRMED_BEFORE.search(sentence[: letter.start()][-30:]))


def _find_answering_passages(sentences: list[str], response: Response) -> list[str]:
    """Return the passages to search, in order: a final conclusion, a first sentence that restates the question, and all
    `sentences`.
    """
    conclusions = [
        _CONSEQUENCE.split(sentence)[-1] for sentence in sentences[-1:] if statements.is_conclusion(sentence)
    ]
    restatements = [sentence for sentence in sentences[:1] if response.question.get_overlap(sentence) > 0.5]
    return [*conclusions, *restatements, " ".join(sentences)]


def _find_named_choices(text: str, response: Response) -> list[str]:
    """Return the letters of the choices that occur in `text`, unless negated or part of a longer choice."""
    if not response.question.choices:
        return []
    words = f" {normalize_text(text)} "
    phrases = {letter: f" {normalize_text(choice)} " for letter, choice in response.question.choices.items()}
    named = {letter: phrase for letter, phrase in phrases.items() if phrase.strip() and phrase in words}
    return [
        letter
        for letter, phrase in named.items()
        if not any(phrase in other and phrase != other for other in named.values())
        and not statements.is_negated(words, start := words.index(phrase) + 1, start + len(phrase) - 2)
    ]
