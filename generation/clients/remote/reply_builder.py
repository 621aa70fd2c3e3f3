"""Assembles the chunks of a streamed reply into a text and its tokens."""

from collections.abc import Sequence
from typing import NamedTuple

from samplerlab.generation.schemas.server import ServerReply, ServerToken, TokenUsage
from samplerlab.generation.tokenization.detokenizer import get_overlap_length


class ReplyChunk(NamedTuple):
    """One event of a streamed reply, independent of the engine."""

    text: str = ""
    tokens: Sequence[ServerToken] = ()
    reasoning: str = ""  # for an engine that removes the reasoning block's delimiters
    finish_reason: str | None = None  # a key of FINISH_REASONS, or AMBIGUOUS_STOP
    usage: TokenUsage | None = None
    model_id: str = ""  # the model that the reply names


AMBIGUOUS_STOP = "eos_or_stop"  # the server does not distinguish an EOS token from a stop string
_MAX_SKIPPED_CHARACTERS = 64  # of consecutive characters that are each split between tokens


def align_tokens(text: str, tokens: Sequence[ServerToken]) -> tuple[int, ...]:
    """Return the offset in `text` at which each token ends. A token with part of a character gets none of the text."""
    ends, offset = [], 0
    for token in tokens:
        piece = (token.piece or b"").decode(errors="ignore").replace("\ufffd", "")
        if (start := text.find(piece, offset, offset + len(piece) + _MAX_SKIPPED_CHARACTERS)) >= 0:
            offset = start + len(piece)
        ends.append(offset)
    return (*ends[:-1], len(text)) if ends else ()


class ReplyBuilder:
    """Accumulates the chunks of one reply. It applies the `stop` strings, in case the server does not."""

    def __init__(self, stop: Sequence[str] = ()) -> None:
        self._stop = stop
        self._text, self._is_in_reasoning = "", False
        self.tokens: list[ServerToken] = []
        self._ends: list[int] = []
        self.finish_reason: str | None = None
        self.usage: TokenUsage | None = None
        self.model_id = ""
        self.has_chunks = False
        self.is_cut = False  # a stop string was found here, so the rest of the stream is not needed

    def append_chunk(self, chunk: ReplyChunk) -> None:
        start = offset = len(self._text)
        if chunk.reasoning:
            self._text += "<think>" * (not self._is_in_reasoning) + chunk.reasoning
            self._is_in_reasoning = True
        if chunk.text:
            self._text += "</think>" * self._is_in_reasoning + chunk.text
            self._is_in_reasoning = False
        for token in chunk.tokens:
            offset += len((token.piece or b"").decode(errors="ignore"))
            self._ends.append(min(offset, len(self._text)))
            self.tokens.append(token)
        if self._ends:
            self._ends[-1] = len(self._text)
        self.has_chunks, self.usage, self.model_id = True, chunk.usage or self.usage, chunk.model_id or self.model_id
        if chunk.finish_reason == AMBIGUOUS_STOP:
            self.finish_reason = "stop" if self._stop else "eos"
        else:
            self.finish_reason = chunk.finish_reason or self.finish_reason
        offsets = [self._text.find(string, max(0, start - len(string) + 1)) for string in self._stop]
        if offsets := [offset for offset in offsets if offset >= 0]:
            self._text, self.finish_reason, self.is_cut = self._text[: min(offsets)], "stop", True

    def finish_reply(self) -> None:
        """Add a placeholder for each token that the server counted and did not describe.

        Servers count an EOS token and the tokens of a stop string without describing them, which needs no placeholder.
        """
        missing_count = (self.usage.output_tokens if self.usage else 0) - len(self.tokens)
        if not self.tokens and self._text and missing_count:
            self._ends += [0] * (missing_count - 1) + [len(self._text)]
        elif missing_count > (self.finish_reason == "eos") and self.finish_reason != "stop":
            self._ends += [len(self._text)] * missing_count
        self.tokens += [ServerToken()] * (len(self._ends) - len(self.tokens))

    def build_reply(self) -> ServerReply:
        """Return the reply so far. While it is unfinished, a suffix that may begin a stop string is withheld."""
        text = self._text
        if not self.finish_reason:
            text = text[: len(text) - max((get_overlap_length(text, string) for string in self._stop), default=0)]
        ends = tuple(min(end, len(text)) for end in self._ends)
        return ServerReply(text, tuple(self.tokens), ends, self.finish_reason, self.usage)
