"""Matcher for expected answers that are a name or a short phrase.

Such an answer occurs inside a sentence, so the matcher chooses the sentence that answers the question and then decides
whether that sentence asserts the expected phrase or a competing one.
"""

import re
from collections.abc import Sequence

from samplerlab.analysis.grading.grades import OTHER_VOTE, SEVERAL_GUESSES, Grade, make_grade, make_unanswered
from samplerlab.analysis.grading.parsing import statements
from samplerlab.analysis.grading.parsing.claims import ADVERBS, DECISION, HEDGE, Claim, ClaimReader
from samplerlab.analysis.grading.parsing.latex import unwrap_text
from samplerlab.analysis.grading.parsing.phrases import PhraseFinder
from samplerlab.analysis.grading.parsing.quantities import normalize_numbers
from samplerlab.analysis.grading.parsing.words import normalize_text, remove_accents
from samplerlab.analysis.grading.question import Question
from samplerlab.analysis.grading.response import Response

_NO_ANSWER = re.compile(
    r"(?i)\W*(?:(?:sure|okay|ok|certainly|of course|well|hmm+|(?:good|great) question|yes|no)\W*$|let(?:'s| me| us)\b|"
    r"(?:I'm |I am )?sorry\b|I(?: do not| don't| cannot| can't| am not|'m not| have no) )"
)
_FINAL_ASSERTION = re.compile(rf"(?i)it(?:'s| is| must be) {ADVERBS}[\w -]{{1,30}}[.!]?")
_EXPLANATION = re.compile(r"(?i)(?:to|that|in|for|simple)\b")  # words that start an explanation after "the answer is"
_PRONOUN = re.compile(r"(?:He|She|They) ")
_MARKUP = re.compile(r'[*`"“”]|_(?:(?<!\w_)|(?!\w))')


class TextMatcher:
    comparison = "text"

    def __init__(self, expected: Sequence[str], question: Question) -> None:
        self._phrases = PhraseFinder(expected)
        self._claims = ClaimReader(expected, self._phrases, question)
        self._whole_answers = {answer.casefold() for answer in expected}

    def grade(self, response: Response) -> Grade:
        if (whole := response.text.removesuffix(".")).casefold() in self._whole_answers:
            return make_grade(True, whole, statements.WHOLE_RESPONSE)
        for statement in statements.find_statements(response.text):
            sentence = self._remove_markup(unwrap_text(statement.text))
            if claim := self._claims.read_claim(f"is {sentence}"):
                return _make_claim_grade(claim, statement.rule)
            if statement.is_delimited or len(sentence.split()) <= 4:
                return make_grade(False, sentence.rstrip("."), statement.rule, normalize_text(sentence))
            if not self._phrases.find_spans(sentence) and not _EXPLANATION.match(sentence):
                return make_grade(False, sentence, statement.rule, OTHER_VOTE)
        sentences = [
            sentence
            for sentence in statements.split_assertive_sentences(self._remove_markup(response.text))
            if not _NO_ANSWER.match(sentence) or self._phrases.find_spans(sentence)
        ]
        is_mentioned = any(map(self._phrases.find_spans, sentences))
        if not is_mentioned:  # the response cannot be right, so only its first and last sentences are searched
            sentences = sentences[:1] + sentences[1:][-1:]
        if claims := [(sentence, claim) for sentence in sentences if (claim := self._claims.read_claim(sentence))]:
            return _choose_claim(claims, sentences, response.question)
        if is_mentioned or not sentences:
            return make_unanswered()
        return make_grade(False, sentences[0], statements.FIRST_SENTENCE, OTHER_VOTE)

    def _remove_markup(self, text: str) -> str:
        """Remove emphasis, quotes and accents from `text`. Case is kept, since it identifies names."""
        text = _MARKUP.sub("", remove_accents(text).replace("’", "'"))
        return (normalize_numbers(text) if self._phrases.has_numbers else text).strip()


def _choose_claim(claims: list[tuple[str, Claim]], sentences: list[str], question: Question) -> Grade:
    """Grade one of `claims`: a conclusion, else a short opening answer, else the sentence that overlaps most with
    `question`.
    """
    for sentence, claim in reversed(claims[1:]):
        is_named = claim.is_expected or (claim.answer or "a")[0].isupper()
        is_final = (
            is_named and claim.is_predicate and sentence is sentences[-1] and _FINAL_ASSERTION.fullmatch(sentence)
        )
        is_conclusion = statements.is_conclusion(sentence) or DECISION.search(sentence)
        if is_final or (is_conclusion and (claim.is_predicate or claim.is_expected)):
            return _make_claim_grade(claim, statements.CONCLUSION)
    guesses = [claim for sentence, claim in claims if len(sentence.split()) <= 2 or HEDGE.search(sentence)]
    if len({claim.is_expected or claim.answer for claim in guesses}) > 1:
        return make_unanswered(SEVERAL_GUESSES)
    sentence, claim = claims[0]
    if len(claims) > 1 and not (sentence is sentences[0] and len(sentence.split()) <= 3):
        # In "Fleming was a doctor. He discovered it in London", the later sentence is about the earlier one's name.
        claims = [claims[0], *(pair for pair in claims[1:] if pair[1].is_predicate or not _PRONOUN.match(pair[0]))]
        sentence, claim = max(claims, key=lambda pair: 2 * question.get_overlap(pair[0]) + pair[1].is_predicate)
    return _make_claim_grade(claim, statements.FIRST_SENTENCE if sentence is sentences[0] else "answering sentence")


def _make_claim_grade(claim: Claim, rule: str) -> Grade:
    if claim.answer is None:
        return make_unanswered(SEVERAL_GUESSES)
    return make_grade(claim.is_expected, claim.answer, rule, normalize_text(claim.answer))
