"""The prompt and output tokens of one sequence, as stages read them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from samplerlab.samplers.parsing.parameters import validate_token_ids
from samplerlab.samplers.vocabulary import Vocabulary

_MAX_COMPARISON_COUNT = 2**17  # per iteration; bounds the memory used on a long repetition


@dataclass(frozen=True, slots=True)
class TokenHistory:
    tokens: NDArray[np.int64]  # the prompt, then the output
    prompt_length: int
    vocab: Vocabulary | None

    @property
    def output_length(self) -> int:
        return len(self.tokens) - self.prompt_length

    def with_token(self, token: int) -> TokenHistory:
        tokens = np.empty(len(self.tokens) + 1, np.int64)  # a third of the time of `np.append`
        tokens[:-1], tokens[-1] = self.tokens, token
        return TokenHistory(tokens, self.prompt_length, self.vocab)

    def get_window(self, last_n: int, *, include_prompt: bool = True) -> NDArray[np.int64]:
        """Return the last `last_n` tokens, or all of them if `last_n` is -1."""
        start = 0 if include_prompt else self.prompt_length
        return self.tokens[start if last_n < 0 else max(start, len(self.tokens) - last_n) :]

    def count_tokens(self, last_n: int, *, include_prompt: bool = True) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the distinct ids among the last `last_n` tokens in ascending order, and their counts."""
        return np.unique(self.get_window(last_n, include_prompt=include_prompt), return_counts=True)

    def find_repeats(self, last_n: int, min_length: int, max_length: int) -> dict[int, int]:
        """Map each token that follows an earlier occurrence of a suffix of the window to the longest such suffix.

        Lengths are capped at `max_length`, and those below `min_length` (at least 1) are omitted.
        """
        next_tokens, lengths = find_suffix_matches(self.get_window(last_n), max_length)
        order = np.argsort(lengths)[np.count_nonzero(lengths < min_length) :]  # a token's longest match comes last
        return dict(zip(next_tokens[order].tolist(), lengths[order].tolist(), strict=True))

    def require_vocabulary(self) -> Vocabulary:
        if self.vocab is None:
            raise ValueError("needs the model's vocabulary: pass vocab=model.vocab")
        return self.vocab

    def resolve_token_ids(self, entry: int | str) -> Sequence[int]:
        """Return the token ids for `entry` of a stage's parameter: a validated id, or the tokenization of a string."""
        if isinstance(entry, str):
            return self.require_vocabulary().get_cached(_encode_text, entry)
        return validate_token_ids("the list", [entry], self.vocab)


def _encode_text(vocab: Vocabulary, text: str) -> tuple[int, ...]:
    return tuple(vocab.encode(text))


def find_suffix_matches(tokens: NDArray[np.int64], max_length: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the next token and the match length for each earlier occurrence of a suffix of `tokens`.

    Lengths are capped at `max_length`.
    """
    ends = np.flatnonzero(tokens[:-1] == tokens[-1:])
    lengths = np.ones_like(ends)
    open_matches, compared_length = np.arange(len(ends)), 1
    while len(open_matches) and compared_length < max_length:  # extend the open matches in growing blocks
        offsets = np.arange(
            compared_length,
            min(4 * compared_length, max_length, compared_length + 1 + _MAX_COMPARISON_COUNT // len(open_matches)),
        )
        indices = ends[open_matches, None] - offsets
        is_equal = (indices >= 0) & (
            tokens.take(indices, mode="clip") == tokens.take(len(tokens) - 1 - offsets, mode="clip")
        )
        matched_counts = np.logical_and.accumulate(is_equal, axis=1).sum(1)
        lengths[open_matches] += matched_counts
        open_matches, compared_length = open_matches[matched_counts == len(offsets)], compared_length + len(offsets)
    return tokens[ends + 1], lengths
