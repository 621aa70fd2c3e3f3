"""A generated text with the metadata that grading needs."""

from typing import Any, NamedTuple, Self

from samplerlab.generation.tokenization.reasoning import ReasoningSplit, split_reasoning

_TRUNCATING_FINISH_REASONS = ("length", "context_full", "max_tokens", "MAX_TOKENS")  # with other engines' names


class ModelOutput(NamedTuple):
    text: str
    finish_reason: str | None = None
    starts_in_reasoning: bool = False  # the chat template opened a reasoning block

    @classmethod
    def from_row(cls, row: Any) -> Self:
        """Build an output from `row`, a row of `run.generations`."""
        return cls(row.text, row.finish_reason, bool(row.starts_in_reasoning))

    @property
    def reasoning_split(self) -> ReasoningSplit:
        return split_reasoning(self.text, starts_in_reasoning=self.starts_in_reasoning)

    @property
    def is_truncated(self) -> bool:
        return self.finish_reason in _TRUNCATING_FINISH_REASONS

    @property
    def is_incomplete(self) -> bool:
        """Whether the output reached the token limit or ended inside its reasoning block."""
        return self.is_truncated or not self.reasoning_split.is_finished
