"""Incremental detokenization, with detection of EOS tokens, stop strings and stop token sequences."""

from __future__ import annotations

import copy
from codecs import getincrementaldecoder, utf_8_decode
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from samplerlab.generation.schemas.options import GenerationOptions
from samplerlab.samplers.vocabulary import Vocabulary


class IncrementalDetokenizer:
    """Decodes one sequence's tokens into `text`, and detects its stop conditions.

    `text` is append-only: a suffix that could start a stop string is withheld until later tokens rule that out.
    """

    def __init__(self, vocab: Vocabulary, options: GenerationOptions) -> None:
        self._vocab, self._options = vocab, options
        self.token_ids: list[int] = []
        self.end_offsets: list[int] = []  # the length of the decoded text after each token
        self.text = ""
        self._decoded_text = ""
        self._pending_bytes = b""  # the bytes of an incomplete UTF-8 character

    def append_token(self, token: int) -> str | None:
        """Append `token`. Return the finish reason "eos" or "stop" if it ends the text, and otherwise None."""
        previous_length = len(self._decoded_text)
        self.token_ids.append(token)
        if not (is_eos := token in self._vocab.eos_token_ids):
            self._decode_bytes(self._vocab.pieces[token], final=False)
        self.end_offsets.append(len(self._decoded_text))
        has_stops = self._options.stop or self._options.stop_token_ids
        if (
            has_stops
            and len(self.token_ids) > self._options.min_tokens
            and (stop_offsets := self._find_stop_offsets(previous_length))
        ):
            self.text = self._decoded_text[: min(stop_offsets)]
            return "stop"
        if is_eos:
            self.flush_text()
            return "eos"
        if not has_stops:
            self.text = self._decoded_text
            return None
        token_overlaps = (get_overlap_length(self.token_ids, list(stop)) for stop in self._options.stop_token_ids)
        string_offsets = (
            len(self._decoded_text) - get_overlap_length(self._decoded_text, string) for string in self._options.stop
        )
        withheld_offset = min([self._get_suffix_offset(max(token_overlaps, default=0)), *string_offsets])
        self.text = self._decoded_text[:withheld_offset]
        return None

    def flush_text(self) -> None:
        """Append the withheld suffix and any incomplete character to `text`."""
        self._decode_bytes(b"", final=True)
        self.end_offsets[-1:] = [len(self._decoded_text)] * len(self.end_offsets[-1:])
        self.text = self._decoded_text

    def copy(self) -> IncrementalDetokenizer:
        clone = copy.copy(self)
        clone.token_ids, clone.end_offsets = self.token_ids.copy(), self.end_offsets.copy()
        return clone

    def _decode_bytes(self, piece: bytes, *, final: bool) -> None:
        text, consumed_count = utf_8_decode(data := self._pending_bytes + piece, "replace", final)
        self._decoded_text, self._pending_bytes = self._decoded_text + text, data[consumed_count:]

    def _find_stop_offsets(self, previous_length: int) -> list[int]:
        """Return the start offset of each stop that the last token completed. `previous_length` excludes that token."""
        string_offsets = (
            self._decoded_text.find(string, max(0, previous_length - len(string) + 1)) for string in self._options.stop
        )
        matched_stops = (stop for stop in self._options.stop_token_ids if tuple(self.token_ids[-len(stop) :]) == stop)
        token_offsets = [self._get_suffix_offset(len(stop)) for stop in matched_stops]
        return [offset for offset in string_offsets if offset >= 0] + token_offsets

    def _get_suffix_offset(self, token_count: int) -> int:
        return self.end_offsets[-token_count - 1] if token_count < len(self.end_offsets) else 0


def decode_with_offsets(vocab: Vocabulary, tokens: Sequence[int]) -> tuple[str, list[int]]:
    """Return the text of `tokens`, including EOS tokens, and the character offset at which each token ends."""
    decoder = getincrementaldecoder("utf-8")("replace")
    pieces = [decoder.decode(vocab.pieces[token], final=count == len(tokens)) for count, token in enumerate(tokens, 1)]
    return "".join(pieces), list(accumulate(map(len, pieces)))


def get_overlap_length(sequence: Sequence[Any], stop: Sequence[Any]) -> int:
    """Return the length of the longest suffix of `sequence` that is a proper prefix of `stop`."""
    sizes = range(min(len(stop) - 1, len(sequence)), 0, -1)
    return next((size for size in sizes if sequence[-size] == stop[0] and sequence[-size:] == stop[:size]), 0)
