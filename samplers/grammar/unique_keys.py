"""Prevents duplicate keys in a JSON object, which a context-free grammar cannot express.

Keys are compared as bytes, because the grammar allows only one encoding of each string.

A token is *viable* if it completes no duplicate key, and does not start a key that can only end as a duplicate.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from samplerlab.samplers.grammar.matcher import GrammarMatcher, LarkGrammar
from samplerlab.samplers.vocabulary import Vocabulary

_QUOTE, _BACKSLASH, _COMMA = b'"\\,'
_BYTE_VOCABULARY = Vocabulary([bytes([byte]) for byte in range(256)], lambda text: list(text.encode()))


class _ScanState(NamedTuple):
    """A position in a JSON text that the grammar has accepted."""

    containers: tuple[frozenset[bytes] | None, ...] = ()  # the keys of each open object; None for an array
    mode: Literal["value", "string", "before_key", "key"] = "value"
    key_prefix: bytes = b""
    is_escaped: bool = False

    def advance_by(self, text: bytes) -> _ScanState | None:
        """Return the state after `text`, or None if it completes a key that its object already has."""
        containers, mode, key_prefix, is_escaped = self
        for byte in text:
            if mode in ("string", "key"):
                if byte != _QUOTE or is_escaped:
                    is_escaped = byte == _BACKSLASH and not is_escaped
                    key_prefix += bytes([byte]) if mode == "key" else b""
                    continue
                if mode == "key":
                    if key_prefix in (keys := containers[-1] or frozenset()):
                        return None
                    containers = (*containers[:-1], keys | {key_prefix})
                mode, key_prefix = "value", b""
            elif byte == _QUOTE:
                mode = "key" if mode == "before_key" else "string"
            elif byte in b"{[":
                containers = (*containers, frozenset() if byte == ord("{") else None)
                mode = "before_key" if byte == ord("{") else "value"
            elif byte in b"}]":
                containers, mode = containers[:-1], "value"
            elif byte == _COMMA and containers and containers[-1] is not None:
                mode = "before_key"
        return _ScanState(containers, mode, key_prefix, is_escaped)

    def list_repeating_suffixes(self) -> list[bytes]:
        """Return each text, up to the closing quote, that would make the current or the next key a repeated one."""
        if self.mode not in ("before_key", "key"):
            return []
        opening, start = b'"' * (self.mode == "before_key"), len(self.key_prefix)
        return [opening + key[start:] + b'"' for key in self.containers[-1] or () if key.startswith(self.key_prefix)]


class UniqueKeyMatcher:
    """Wraps a `GrammarMatcher` for JSON, and also masks the tokens that would force a duplicate key."""

    def __init__(self, vocab: Vocabulary, matcher: GrammarMatcher, byte_matcher: GrammarMatcher | None) -> None:
        self._vocab, self._matcher = vocab, matcher
        self._byte_matcher = byte_matcher  # for lookahead when an object may have finitely many keys
        self._state: _ScanState | None = _ScanState()

    @staticmethod
    def from_grammar(vocab: Vocabulary, grammar: LarkGrammar) -> UniqueKeyMatcher:
        # Otherwise a key is either declared, and the grammar allows it once, or any prefix extends to a new one.
        has_finite_keys = '"patternProperties"' in grammar.lark
        byte_matcher = GrammarMatcher.from_grammar(_BYTE_VOCABULARY, grammar) if has_finite_keys else None
        return UniqueKeyMatcher(vocab, GrammarMatcher.from_grammar(vocab, grammar), byte_matcher)

    def copy(self) -> UniqueKeyMatcher:
        clone = UniqueKeyMatcher(self._vocab, self._matcher.copy(), self._byte_matcher and self._byte_matcher.copy())
        clone._state = self._state
        return clone

    def compute_token_mask(self) -> NDArray[np.bool_]:
        if self._state is None:
            return np.zeros(len(self._vocab), dtype=np.bool_)
        mask = self._matcher.compute_token_mask()
        for token in set(self._list_tokens_to_check(self._state, mask)) - self._vocab.special_token_ids:
            mask[token] = mask[token] and self._is_viable(self._state, self._vocab.pieces[token])
        return mask

    def accept_token(self, token: int) -> None:
        self._matcher.accept_token(token)
        if self._state is not None and token not in self._vocab.special_token_ids:
            self._state = self._state.advance_by(self._vocab.pieces[token])
            if self._byte_matcher:
                _accept_bytes(self._byte_matcher, self._vocab.pieces[token])

    def _list_tokens_to_check(self, state: _ScanState, mask: NDArray[np.bool_]) -> Iterator[int]:
        """Yield the tokens that could cause a duplicate key after `state`, for `_is_viable` to check.

        They include every token in `mask` that is not viable, and few others.
        """
        patterns = [rb',\s*".*"']  # a whole later key
        if self._byte_matcher:
            patterns.append(rb'".*,' if state.mode in ("string", "key") else rb",")
        if suffixes := state.list_repeating_suffixes():
            if state.mode == "before_key":
                patterns.append(rb'"' if self._byte_matcher else rb'".*"')
            for suffix in suffixes if state.mode == "key" else ():
                yield from self._vocab.find_tokens_with_prefix(suffix)
                for length in range(1, len(suffix)) if self._byte_matcher else ():
                    yield from self._vocab.get_cached(_index_tokens).get(suffix[:length], ())
        tokens = self._vocab.get_cached(_find_tokens, b"|".join(patterns))
        yield from tokens[mask[tokens]].tolist()

    def _is_viable(self, state: _ScanState, piece: bytes) -> bool:
        """Return whether `piece` repeats no key and, if it ends at or in a key, that can still become a new one."""
        if (next_state := state.advance_by(piece)) is None:
            return False
        if self._byte_matcher is None or not next_state.list_repeating_suffixes():
            return True
        # Depth-first search for a byte that the grammar allows and that diverges from all the used keys.
        pending = [(state, self._byte_matcher, piece + b'"' * (next_state.mode == "before_key"))]
        while pending:
            state, parent, text = pending.pop()
            if (next_state := state.advance_by(text)) is None:
                continue
            if not next_state.list_repeating_suffixes():
                return True
            _accept_bytes(matcher := parent.copy(), text)
            pending += [
                (next_state, matcher, bytes([byte])) for byte in np.flatnonzero(matcher.compute_token_mask()).tolist()
            ]
        return False


def _accept_bytes(byte_matcher: GrammarMatcher, text: bytes) -> None:
    for byte in text:
        byte_matcher.accept_token(byte)


def _find_tokens(vocab: Vocabulary, pattern: bytes) -> NDArray[np.intp]:
    search = re.compile(pattern, re.DOTALL).search
    return np.array([token for token, piece in enumerate(vocab.pieces) if search(piece)], dtype=np.intp)


def _index_tokens(vocab: Vocabulary) -> dict[bytes, list[int]]:
    tokens_by_piece: dict[bytes, list[int]] = {}
    for token, piece in enumerate(vocab.pieces):
        tokens_by_piece.setdefault(piece, []).append(token)
    return tokens_by_piece
