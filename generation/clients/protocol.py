"""The interface through which runs, tunings, pages and the command line use a model."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
from torch import Tensor

from samplerlab.generation.schemas.capability import Capability
from samplerlab.generation.schemas.completion import Completion
from samplerlab.generation.schemas.request import GenerationRequest


class RequestHandle(Protocol):
    """A submitted request. Any thread may use it. It holds no reference to the model's weights."""

    @property
    def is_done(self) -> bool:
        """Whether the request has finished, failed or stopped after a cancellation."""

    @property
    def is_cancelled(self) -> bool: ...

    @property
    def error(self) -> BaseException | None: ...

    @property
    def progress_fraction(self) -> float: ...

    def cancel_request(self) -> None:
        """Stop after the current step. Unfinished completions get the finish reason "cancelled"."""

    def wait_until_done(self, timeout_seconds: float) -> bool:
        """Block for at most `timeout_seconds`, and return `is_done`."""

    def wait_for_completions(self) -> list[Completion]:
        """Block until done, then return the completions or raise `error`. An interruption cancels the request."""

    def get_completions(self) -> list[Completion]:
        """Return the completions that have started, finished or not, ordered by index."""

    def get_checkpoint(self, start: int) -> tuple[list[Completion], list[Completion]]:
        """Return the finished completions, except the first `start` to finish, and the resumable unfinished ones."""

    def iter_updates(self) -> Iterator[Completion]:
        """Yield each completion when it finishes, and with `stream_tokens` as it grows. Finally raise any `error`."""


class EngineClient(Protocol):
    """Runs one model. Any thread may use it."""

    @property
    def capabilities(self) -> frozenset[Capability]: ...

    @property
    def logits_cache_bytes(self) -> int:
        """The capacity of the cache behind `compute_logits`. Logits beyond it are recomputed on each call."""

    def get_max_sequence_count(self, prompt_length: int, max_new_tokens: int) -> int:
        """Return how many sequences that share one prompt fit the memory budget of a batch."""

    def validate_prompt_length(self, token_count: int) -> None:
        """Raise ValueError if a prompt of `token_count` tokens leaves no room for output, or exceeds free memory."""

    def validate_request(self, request: GenerationRequest) -> None:
        """Raise ValueError if `request` is invalid or needs a missing capability. It does not run the model."""

    def submit_request(self, request: GenerationRequest) -> RequestHandle:
        """Validate `request` and start it, without waiting for any output."""

    def compute_logits(self, token_ids: Sequence[int], start_index: int) -> Iterator[Tensor]:
        """Yield the next-token logits [V] of `token_ids[:length]`, for each length from `start_index` to the end.

        The tensors are on the CPU and must not be modified.
        """

    def compute_logprobs(self, prompt_token_ids: Sequence[int], token_ids: Sequence[int]) -> np.ndarray:
        """Return a step record for each of `token_ids` as the output of the prompt, under the unmodified model.

        Its `surprisal` field is the negated logprob in bits.
        """
