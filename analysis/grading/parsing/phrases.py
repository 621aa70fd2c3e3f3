"""Finds accepted phrases in a text as whole words, ignoring case, punctuation and articles."""

from collections.abc import Iterable

from samplerlab.analysis.grading.parsing.words import ARTICLES, TOKEN, tokenize_words

type Span = tuple[int, int]


class PhraseFinder:
    def __init__(self, phrases: Iterable[str]) -> None:
        tokenized = [tokens for phrase in phrases if (tokens := tokenize_words(phrase))]
        token_lists = ([token for token in tokens if token not in ARTICLES] or tokens for tokens in tokenized)
        self._token_lists = sorted(token_lists, key=len, reverse=True)
        self._ignored = set(ARTICLES).difference(*self._token_lists)
        self.has_numbers = any(token[-1].isdigit() for tokens in self._token_lists for token in tokens)

    def find_spans(self, text: str) -> list[Span]:
        """Return the non-overlapping spans of the phrases in `text`.

        `text` must have no Latin accents and, if `has_numbers` is true, must have its numbers normalized.
        """
        folded = text.casefold()
        if not (candidates := [tokens for tokens in self._token_lists if all(token in folded for token in tokens)]):
            return []
        matches = [match for match in TOKEN.finditer(text) if match[0].casefold() not in self._ignored]
        words = [match[0].casefold() for match in matches]
        spans: list[Span] = []
        for index, word in enumerate(words):
            for tokens in candidates:
                if word == tokens[0] and words[index : index + len(tokens)] == tokens:
                    if not spans or spans[-1][1] <= matches[index].start():
                        spans.append((matches[index].start(), matches[index + len(tokens) - 1].end()))
                    break
        return spans
