"""Counts the tokens that requests to a server have used, and estimates those that a job may use."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

from samplerlab.generation.schemas.server import ServerPrompt, TokenUsage

_BYTES_PER_TOKEN, _TEMPLATE_TOKENS_PER_MESSAGE = 4, 8  # typical of English text and of chat templates


class UsageCounter:
    """A thread-safe total. What is added to it is also added to `parent`."""

    def __init__(self, parent: UsageCounter | None = None) -> None:
        self.total, self._parent, self._lock = TokenUsage(), parent, threading.Lock()

    def add_usage(self, usage: TokenUsage) -> None:
        with self._lock:
            self.total = self.total.add_usage(usage)
        if self._parent:
            self._parent.add_usage(usage)


class UsageEstimate(NamedTuple):
    """The tokens that a job may use, not counting retries."""

    request_count: int
    prompt_tokens: int
    max_output_tokens: int | None  # None if only the context length limits the texts
    is_prompt_count_exact: bool  # False if the server has no tokenizer, so that the count comes from the text's size

    @classmethod
    def from_prompts(cls, prompts: Sequence[ServerPrompt], request_count: int, max_tokens: int | None) -> UsageEstimate:
        """Estimate the token usage of `request_count` requests, spread evenly over `prompts`, of up to `max_tokens`."""
        token_count = sum(len(prompt.token_ids) or _estimate_token_count(prompt) for prompt in prompts)
        return cls(
            request_count,
            ceil(token_count * request_count / len(prompts)),
            max_tokens and max_tokens * request_count,
            all(prompt.token_ids for prompt in prompts),
        )

    def format_summary(self) -> str:
        limit = "unlimited" if self.max_output_tokens is None else f"up to {self.max_output_tokens:,}"
        about = "about " * (not self.is_prompt_count_exact)
        return f"{about}{self.prompt_tokens:,} prompt tokens and {limit} output tokens"


def _estimate_token_count(prompt: ServerPrompt) -> int:
    byte_count = len(prompt.format_text().encode(errors="replace"))
    return ceil(byte_count / _BYTES_PER_TOKEN) + _TEMPLATE_TOKENS_PER_MESSAGE * len(prompt.messages)
