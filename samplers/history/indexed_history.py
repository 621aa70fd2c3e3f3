"""The history of a text that is known in advance, as in scoring. A query's cost is independent of the text's length."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from samplerlab.samplers.history.suffix_automaton import SuffixAutomaton
from samplerlab.samplers.history.token_history import TokenHistory


class TextIndex:
    """The tokens of a whole text, with indexes that are built on first use. Not thread-safe."""

    def __init__(self, tokens: Sequence[int]) -> None:
        self.tokens = np.array(tokens, dtype=np.int64)
        self._counters: dict[tuple[int, bool], tuple[int, int, NDArray[np.int64]]] = {}

    @cached_property
    def automaton(self) -> SuffixAutomaton:
        return SuffixAutomaton(self.tokens.tolist())

    def count_tokens(self, start: int, end: int, key: tuple[int, bool]) -> NDArray[np.int64]:
        """Return the counts by token id in tokens[start:end], updated in place from the last range with this `key`."""
        old_start, old_end, counts = self._counters.get(key) or (0, 0, np.zeros(self.tokens.max() + 1, np.int64))
        for first, last in ((old_end, end), (start, old_start)):
            np.add.at(counts, self.tokens[min(first, last) : max(first, last)], 1 if first < last else -1)
        self._counters[key] = start, end, counts
        return counts


@dataclass(frozen=True, slots=True)
class IndexedHistory(TokenHistory):
    """A `TokenHistory` that answers queries from `text_index`. Its `tokens` are a view of a prefix of that text."""

    text_index: TextIndex

    def with_token(self, token: int) -> TokenHistory:
        tokens = self.text_index.tokens[: len(self.tokens) + 1]
        if len(tokens) == len(self.tokens) or tokens[-1] != token:
            return TokenHistory.with_token(self, token)
        return IndexedHistory(tokens, self.prompt_length, self.vocab, self.text_index)

    def count_tokens(self, last_n: int, *, include_prompt: bool = True) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        end = len(self.tokens)
        counts = self.text_index.count_tokens(
            end - len(self.get_window(last_n, include_prompt=include_prompt)), end, (last_n, include_prompt)
        )
        token_ids = np.flatnonzero(counts > 0)
        return token_ids, counts[token_ids]

    def find_repeats(self, last_n: int, min_length: int, max_length: int) -> dict[int, int]:
        if 0 <= last_n < len(self.tokens):  # the scan is bounded by last_n
            return TokenHistory.find_repeats(self, last_n, min_length, max_length)
        return self.text_index.automaton.find_repeats(len(self.tokens), min_length, max_length)
