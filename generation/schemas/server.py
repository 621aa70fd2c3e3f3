"""The data types of a model that runs on a server. A value that the server does not report is None."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from math import exp, fsum
from typing import Any, NamedTuple

UNKNOWN_TOKEN_ID = -1  # in `Completion.token_ids` and in step records, for a token whose id the server withholds
_MAX_PROBE_DISTANCE = 0.3  # in total variation; batching or another build moves a quantized model by up to 0.22


def is_same_distribution[K](before: Mapping[K, float], after: Mapping[K, float]) -> bool:
    """Whether two sets of top probabilities, by token, can come from one model. An empty set matches any."""
    difference = sum(abs(before.get(token, 0) - after.get(token, 0)) for token in {*before, *after})
    return not (before and after) or difference < _MAX_PROBE_DISTANCE * (sum(before.values()) + sum(after.values()))


class LogprobsStage(StrEnum):
    """The point in the server's sampler at which its logprobs are taken."""

    RAW = "raw"
    TEMPERED = "tempered"
    FINAL = "final"
    UNKNOWN = "unknown"
    ABSENT = "absent"

    @property
    def description(self) -> str:
        return {
            "raw": "logprobs from before its sampler",
            "tempered": "logprobs from after the temperature and before truncation",
            "final": "logprobs from after its sampler",
            "unknown": "logprobs from an unknown point in its sampler",
            "absent": "no logprobs",
        }[self]


class TokenLogprob(NamedTuple):
    piece: bytes
    logprob: float  # in nats
    token_id: int | None = None


class ServerToken(NamedTuple):
    """One token of a reply, and the most likely tokens at its position."""

    piece: bytes | None = None
    logprob: float | None = None  # in nats
    token_id: int | None = None
    top_logprobs: tuple[TokenLogprob, ...] = ()  # in descending order of logprob
    rank: int | None = None  # 1 for the most likely token

    @property
    def unseen_mass(self) -> float | None:
        """The probability of all tokens that are not in `top_logprobs`."""
        return max(0.0, 1 - fsum(exp(item.logprob) for item in self.top_logprobs)) if self.top_logprobs else None


class TokenUsage(NamedTuple):
    """The tokens of one or more requests, as counted by the server."""

    prompt_tokens: int = 0
    output_tokens: int = 0
    request_count: int = 0
    unreported_request_count: int = 0  # requests without a count, such as those that were interrupted

    def add_usage(self, other: TokenUsage) -> TokenUsage:
        return TokenUsage(*(first + second for first, second in zip(self, other, strict=True)))

    def subtract_usage(self, other: TokenUsage) -> TokenUsage:
        return TokenUsage(*(first - second for first, second in zip(self, other, strict=True)))

    def format_summary(self) -> str:
        summary = (
            f"{self.prompt_tokens:,} prompt and {self.output_tokens:,} output tokens "
            f"in {self.request_count:,} request{'s' * (self.request_count != 1)}"
        )
        unreported_count = self.unreported_request_count
        return summary + f", excluding {unreported_count:,} for which it reported no count" * (unreported_count > 0)


@dataclass(frozen=True)
class ServerPrompt:
    """A prompt as it is sent. An adapter uses `token_ids` if there are any, else `messages`, else `text`."""

    text: str = ""  # with `messages`, their rendering if the server reveals it
    messages: tuple[Mapping[str, Any], ...] = ()
    template_options: Mapping[str, Any] = field(default_factory=dict)
    token_ids: tuple[int, ...] = ()

    def format_text(self) -> str:
        return self.text or "\n\n".join(f"{message['role']}: {message.get('content')}" for message in self.messages)


@dataclass(frozen=True)
class ServerReply:
    """One completion, possibly unfinished."""

    text: str = ""
    tokens: tuple[ServerToken, ...] = ()  # empty if the server gives neither logprobs nor a token count
    ends: tuple[int, ...] = ()  # the offset in `text` at which each token ends
    finish_reason: str | None = None  # a key of FINISH_REASONS
    usage: TokenUsage | None = None


@dataclass(frozen=True, kw_only=True)
class ServerInfo:
    """What a server reports about itself and about the selected model."""

    model_id: str
    fingerprint: str  # changes when the server has another model under `model_id`
    version: str = ""
    precision: str = ""  # such as Q4_K_M
    context_length: int | None = None
    vocab_size: int | None = None
    has_chat_template: bool = True
    slot_count: int | None = None  # the number of requests that it runs at once
