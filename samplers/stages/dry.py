from collections.abc import Sequence
from math import log
from typing import Any

import numpy as np

from samplerlab.samplers.candidates import Candidates
from samplerlab.samplers.history.token_history import TokenHistory
from samplerlab.samplers.parsing import parameters
from samplerlab.samplers.parsing.parameters import MISSING, is_token
from samplerlab.samplers.stage import Rows, Stage
from samplerlab.samplers.vocabulary import Vocabulary

BreakerIndex = dict[int, list[list[int]]]  # a breaker's first token -> the token lists that complete it
_DEFAULT_BREAKERS = ("\n", ":", '"', "*")
_MAX_BREAKERS, _MAX_BREAKER_BYTES, _MAX_TAIL_LENGTH = 64, 40, 20
_LOG_FLOAT_MAX = 88.7228391


def _convert_breakers(value: Any) -> Any:
    def is_valid(item: Any) -> bool:
        if isinstance(item, list | tuple):
            return 0 < len(item) <= _MAX_TAIL_LENGTH + 1 and all(is_token(t) and not isinstance(t, str) for t in item)
        return is_token(item) and len(str(item).encode()) <= _MAX_BREAKER_BYTES

    def normalize_breaker(item: Any) -> Any:
        if isinstance(item, list | tuple):
            return tuple(map(int, item))
        return item if isinstance(item, str) else int(item)

    if not isinstance(value, list | tuple) or len(value) > _MAX_BREAKERS or not all(map(is_valid, value)):
        return MISSING
    return tuple(map(normalize_breaker, value))


def _find_breakers(vocab: Vocabulary | None, entries: Sequence[str | int | tuple[int, ...]]) -> BreakerIndex:
    breakers: BreakerIndex = {}
    for entry in entries:
        if not isinstance(entry, str):
            head, *tail = entry if isinstance(entry, tuple) else (entry,)
            breakers.setdefault(head, []).append(tail)
        elif vocab is not None:
            entry_bytes = entry.encode()
            splits = [
                (entry[:cut].encode(), vocab.encode(entry[cut:])[:_MAX_TAIL_LENGTH]) for cut in range(1, len(entry))
            ]
            for token, piece in enumerate(vocab.pieces):
                if entry_bytes in piece:
                    breakers.setdefault(token, []).append([])
                elif splits and (tails := [tail for start, tail in splits if piece.endswith(start)]):
                    breakers.setdefault(token, []).extend(tails)
            if not entry.isascii() and (token_ids := vocab.encode(entry)):  # its first token can end inside a character
                breakers.setdefault(token_ids[0], []).append(token_ids[1 : 1 + _MAX_TAIL_LENGTH])
    return breakers


def _count_tokens_since_breaker(tokens: list[int], breakers: BreakerIndex) -> int:
    for start in reversed(range(len(tokens))):
        tails = [t for t in breakers.get(tokens[start], ()) if tokens[start + 1 : start + 1 + len(t)] == t]
        if tails:
            return len(tokens) - 1 - start - max(map(len, tails))
    return len(tokens)


class Dry(Stage):
    """DRY (don't repeat yourself): penalize tokens that would extend a repeated phrase, exponentially in its length."""

    name, kind, example = "dry", "Penalise", "dry(0.8)"
    formula = (
        "If the last L ≥ allowed tokens occurred earlier (the prompt counts), the token that followed them gets "
        "z′ = z − multiplier · base^(L − allowed). A match stops at a breaker, and breakers are not penalized."
    )
    source = "Weidmann 2024, llama.cpp"

    multiplier: float = parameters.number(
        "The penalty for the shortest penalized repeat; 0 is off.", 0, 1000, off=0, slider=(0, 5, 0.05)
    )
    base: float = parameters.number(
        "The factor by which the penalty grows with each further token.", 1, 1000, default=1.75, slider=(1, 4, 0.05)
    )
    allowed: int = parameters.integer(
        "Repeats of up to this many tokens are not penalized.", 1, default=2, slider=(1, 20, 1)
    )
    last_n: int = parameters.define_last_n()
    breakers: tuple[str | int | tuple[int, ...], ...] = parameters.define_literal(
        "Sequence breakers, which end a match: text that a token contains, a token id, or a list of ids.",
        f"a list of up to {_MAX_BREAKERS} breakers, each text of up to {_MAX_BREAKER_BYTES} bytes, "
        "a token id or a list of ids",
        _convert_breakers,
        default=_DEFAULT_BREAKERS,
        advanced=True,
    )

    def start(self, history: TokenHistory) -> BreakerIndex:
        if history.vocab is None and not any(isinstance(b, str) and b not in _DEFAULT_BREAKERS for b in self.breakers):
            return _find_breakers(None, self.breakers)  # without a vocabulary, no token matches a default breaker
        return history.require_vocabulary().get_cached(_find_breakers, self.breakers)

    def apply(self, candidates: Candidates, rows: Rows) -> Candidates:
        excess_by_row = [
            self._compute_excess_lengths(history, breakers)
            for history, breakers in zip(rows.histories, rows.states, strict=True)
        ]
        excess = np.array([length for row in excess_by_row for length in row.values()], dtype=np.float64)
        penalties = candidates.to_tensor(np.minimum(self.multiplier * self.base**excess, 1e37))
        return candidates.update_logits(
            [np.array(list(row), dtype=np.int64) for row in excess_by_row], lambda logits: logits - penalties
        )

    def _compute_excess_lengths(self, history: TokenHistory, breakers: BreakerIndex) -> dict[int, int]:
        """Map each token to penalize to the length of its longest match minus `allowed`."""
        max_exponent = int(_LOG_FLOAT_MAX / log(self.base)) if self.base > 1 else 0
        lengths = history.find_repeats(self.last_n, self.allowed, self.allowed + max_exponent)
        if not lengths:
            return {}
        suffix = history.get_window(self.last_n)[-max(lengths.values()) - _MAX_TAIL_LENGTH - 1 :]
        if (max_length := _count_tokens_since_breaker(suffix.tolist(), breakers)) < self.allowed:
            return {}
        return {
            token: min(length, max_length) - self.allowed
            for token, length in lengths.items()
            if [] not in breakers.get(token, ())
        }
