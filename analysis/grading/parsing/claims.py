"""Determines the answer that one sentence asserts: the expected phrase, an alternative, several, or none."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import regex

from samplerlab.analysis.grading.parsing import statements
from samplerlab.analysis.grading.parsing.phrases import PhraseFinder, Span
from samplerlab.analysis.grading.parsing.regions import is_address
from samplerlab.analysis.grading.parsing.words import FUNCTION_WORDS, TOKEN, remove_accents
from samplerlab.analysis.grading.question import Question

_NAME = regex.compile(r"\b\p{Lu}[\w-]*(?:(?: (?:de|da|van|von|of|la))? \p{Lu}[\w-]*)*")
_SHORT_PREDICATE = re.compile(r"\b(?:is|are|was|were|be|called) (?:an? |the )?([\w-]+(?: [\w-]+)?)(?=[.!]?$|, )")
ADVERBS = r"(?:(?:[a-z]{4,}ly|called|known as|the|an?|(?:city|town|state) of) )*"
_AFTER_COPULA = re.compile(rf"(?i)(?:\b(?:is|are|was|were|be|it's|called|pick|choose|go with)|:) {ADVERBS}$")
_BEFORE_COPULA = re.compile(r"(?:,[^,]*,)? (?:is|are|was|were) (?:the\b|\w+'s\b|\w+er\b|more\b|correct\b|right\b)")
_COMPARISON_BEFORE = re.compile(
    r"(?i)\b(?:than|near|besides?|versus|vs\.?|(?:north|south|east|west) of|(?:close|next|similar|compared) to|"
    r"(?:confused|compared) with|far from|followed by) (?:the )?$"
)
_BELIEF = re.compile(
    r"(?i)\b(?:many|some|most|people|you might|often|commonly)\b[^,;]{0,30}\b(?:think|assum|belie|guess|say)"
)
DECISION = re.compile(r"(?i)\bI(?:'ll|'d| will| would)? (?:pick|choose|go with)\b|\bis (?:correct|right)[.!]?$")
HEDGE = re.compile(r"(?i)\b(?:maybe|perhaps|possibly|either|(?:could|might|may)(?: also)? be)\b|^or\b")
_INTERJECTION = re.compile(
    r"(?i)[a-z]{4,}ly|sure|well|okay|ok|easy|simple|right|correct|hmm+|oh|ah|wait|sorry|thus|hence"
)
_CORRECTION = re.compile(r"(?i)[,;]? \b(?:but|however|although|though|yet)\b,?")
_ITEM = r"(?:[\w'-]+ ){0,2}[\w'-]+"
_ITEM_SEPARATOR = re.compile(r",? (?:or|and) |, | ?/ ?")
_ENUMERATION = re.compile(rf"{_ITEM}(?:, {_ITEM}){{0,20}}(?:,? (?:or|and) |, | ?/ ?)(?:maybe |perhaps )?{_ITEM}")


class Claim(NamedTuple):
    """The answer that one sentence asserts."""

    answer: str | None  # None if the sentence lists several guesses
    is_expected: bool
    is_predicate: bool  # as in "… is Lima" and "Lima is the …"


class ClaimReader:
    def __init__(self, expected: Sequence[str], phrases: PhraseFinder, question: Question) -> None:
        self._phrases = phrases
        self._is_name = any(phrase != phrase.lower() for phrase in expected)
        text = remove_accents(question.text)
        self._alternatives = self._find_alternatives(text)
        self._known_words = FUNCTION_WORDS.union(TOKEN.findall(text.casefold())) - self._alternatives

    def read_claim(self, sentence: str) -> Claim | None:
        clauses = [clause for clause in _CORRECTION.split(sentence) if clause.strip()]
        claims = [
            (clause, claim)
            for clause in clauses
            if not (_BELIEF.search(clause) and sentence[:3] != "is ") and (claim := self._read_clause(clause))
        ]
        if decided := [claim for clause, claim in claims if DECISION.search(clause)]:
            return decided[-1]
        # In "Lima is large, but the capital is Quito" the later clause has the answer.
        ending = [claim for clause, claim in claims if clause.rstrip(".! ").endswith(claim.answer or ".")]
        return next((claim for claim in ending if claim.is_predicate), claims[0][1] if claims else None)

    def _read_clause(self, clause: str) -> Claim | None:
        mentions = [span for span in self._phrases.find_spans(clause) if _is_asserted(clause, *span)]
        competitors = [span for span in self._find_competing_answers(clause) if _is_asserted(clause, *span)]
        predicates = [span for span in competitors if _is_predicate(clause, *span)]
        if not mentions:
            span = next(iter(predicates), None) or max(
                competitors, key=lambda span: " " in clause[slice(*span)], default=None
            )
            return span and Claim(clause[slice(*span)], False, bool(predicates))
        if self._is_enumerated(clause, mentions[0], competitors) or _is_pair_of_guesses(
            clause, mentions[0], competitors
        ):
            return Claim(None, False, True)
        is_predicate = any(_is_predicate(clause, *span) for span in mentions)
        for start, end in () if is_predicate else predicates:
            if start > mentions[0][0] and (not self._is_name or _AFTER_COPULA.match(clause, mentions[0][1] + 1, start)):
                continue  # it describes the expected answer, as in "Einstein was German"
            between = clause[end : mentions[0][0]]
            is_complete = re.match(r"[,.;!]|$| (?:and|which|while|is|was) ", clause[end:])
            # "Mumbai, India" and "Peking (Beijing)" still assert the second name.
            if is_complete and not re.fullmatch(r",? (?:\(|in )?|.*\b(?:known as|called) (?:the )?", between):
                return Claim(clause[start:end], False, True)
        return Claim(clause[slice(*mentions[0])], True, is_predicate)

    def _find_competing_answers(self, clause: str) -> list[Span]:
        """Return the spans of other possible answers in `clause`: the prompt's alternatives, new names, or a short
        predicate.
        """
        words = re.finditer(r"[\w-]+", clause) if self._alternatives else ()
        spans = [word.span() for word in words if word[0].casefold() in self._alternatives]
        if self._is_name:
            for name in _NAME.finditer(clause):
                opener = re.match(r"\w+ ?", name[0])
                is_function_word = opener and opener[0].strip().casefold() in FUNCTION_WORDS
                start = name.start() + (opener.end() if opener and is_function_word else 0)
                is_capital_of_sentence = start == 0 and " " not in name[0] and not _is_subject(clause, name.end())
                if start < name.end() and not is_capital_of_sentence:
                    spans.append((start, name.end()))
        if not spans and (predicate := _SHORT_PREDICATE.search(clause) or re.fullmatch(r"(\w+(?: \w+)?)[.!]?", clause)):
            is_bare = predicate.re is not _SHORT_PREDICATE
            spans = [predicate.span(1)] if is_bare or not self._is_name else []
        return [
            (start, end)
            for start, end in sorted(set(spans))
            if not self._phrases.find_spans(name := clause[start:end])
            and not self._known_words.issuperset(TOKEN.findall(name.casefold()))
        ]

    def _find_alternatives(self, text: str) -> set[str]:
        """Return the words that `text` offers as alternatives to the expected answer, as in "Oslo or Rome"."""
        alternatives: set[str] = set()
        for start, end in self._phrases.find_spans(text) if " or " in text else ():
            alternatives.update(re.findall(r"(\w+),? or (?:an? |the )?$", text[:start][-40:]))
            alternatives.update(re.findall(r"^,? or (?:an? |the )?(\w+)", text[end:][:40]))
        return {word.casefold() for word in alternatives}

    def _is_enumerated(self, clause: str, mention: Span, competitors: list[Span]) -> bool:
        """Return whether the span `mention` of `clause` is one item in a list of guesses."""
        enumeration = next(
            (m for m in _ENUMERATION.finditer(clause) if m.start() < mention[1] and mention[0] < m.end()), None
        )
        if not enumeration:
            return False
        items = _ITEM_SEPARATOR.split(enumeration[0])
        is_one_phrase = len(_ITEM_SEPARATOR.split(clause[slice(*mention)])) >= len(items)
        if is_one_phrase or all(map(self._phrases.find_spans, items)):
            return False
        before, after = clause[: mention[0]], clause[mention[1] :]
        has_competitor = any(enumeration.start() <= start < enumeration.end() for start, _ in competitors)
        if re.match(r" or | ?/", after) or re.search(r"(?:\w or |/ ?)(?:maybe |perhaps |the |an? )*$", before):
            return True
        # "the femur, or thigh bone" gives a synonym, not a second guess.
        if re.match(r", or ", after) or re.search(r", or (?:\w+ )?$", before):
            return len(items) > 2 or bool(HEDGE.search(clause)) or (has_competitor and self._is_name)
        if (
            has_competitor
            and " and " in enumeration[0]
            and all(_NAME.fullmatch(item.removeprefix("is ")) for item in items)
        ):
            return True
        bare_items = [item for item in items[1:] if not FUNCTION_WORDS.intersection(item.casefold().split())]
        is_location = re.search(r"\b(?:in|of|at) (?:[\w ]+, )*$", before) and " or " not in enumeration[0]
        is_item = re.match(r",| and |[.!]?$", after) and (has_competitor or not self._is_name)
        return len(items) > 2 and len(bare_items) == len(items) - 1 and bool(is_item) and not is_location


def _is_pair_of_guesses(clause: str, mention: Span, competitors: list[Span]) -> bool:
    """Return whether `clause` ends in two guesses, as in "Quito, Lima". Addresses and suffixes such as "King, Jr." are
    excluded.
    """
    for competitor in competitors:
        (start, first_end), (second_start, end) = sorted((mention, competitor))
        first, second = clause[start:first_end], clause[second_start:end]
        is_adjacent = re.fullmatch(r"[,;] (?:maybe |perhaps |possibly )?", clause[first_end:second_start])
        is_predicate = not clause[:start].strip() or _AFTER_COPULA.search(clause[:start][-60:]) or HEDGE.match(clause)
        if is_adjacent and is_predicate and not clause[end:].strip(".! ") and len(second) > 3:
            return not (is_address(first, second) or _INTERJECTION.fullmatch(first))
    return False


def _is_asserted(clause: str, start: int, end: int) -> bool:
    return not (statements.is_negated(clause, start, end) or _COMPARISON_BEFORE.search(clause[:start][-30:]))


def _is_predicate(clause: str, start: int, end: int) -> bool:
    before = clause[:start][-60:]
    is_subject = _BEFORE_COPULA.match(clause, end) and not before.endswith((" of ", " in "))
    return not clause.startswith("'s", end) and bool(is_subject or _AFTER_COPULA.search(before))


def _is_subject(clause: str, end: int) -> bool:
    """Return whether `clause[:end]`, the first word, is a name rather than a word capitalised by its position."""
    return bool(
        re.match(
            r"[.!]?$| (?:is|was|or|and|\w+ed|wrote) |[,;] (?:[A-Z]\w+(?:,|\.?$| or| and)|which|the|unlike|not)",
            clause[end:],
        )
    )
