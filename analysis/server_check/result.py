"""The result of `check_server`."""

from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any


class CheckVerdict(StrEnum):
    PASSED = "passed"  # every stage is applied, and the counts fit the chain
    INCONCLUSIVE = "inconclusive"  # the counts fit the chain, and some stage or order could not be tested
    FAILED = "failed"


class StageStatus(StrEnum):
    APPLIED = "applied"
    IGNORED = "ignored"
    REORDERED = "reordered"
    UNTESTED = "untested"


@dataclass(frozen=True)
class StageCheck:
    stage: str
    status: StageStatus
    detail: str


@dataclass(frozen=True)
class TokenCount:
    token: str | None  # None stands for all tokens that the server does not list
    count: int
    expected_range: tuple[float, float] | None  # under the chain; None if it cuts between tied tokens


@dataclass(frozen=True)
class PositionCounts:
    prompt: str
    draw_count: int  # excluding special tokens
    tokens: list[TokenCount]


@dataclass(frozen=True)
class ServerCheck:
    verdict: CheckVerdict
    summary: str
    server: str  # the model, the engine and its logprobs, as a sentence
    chain: str
    observed_chain: str | None  # the tested stages as the server runs them; None if no order fits the draws
    stages: list[StageCheck]
    notes: list[str]
    draw_count: int
    positions: list[PositionCounts]
    usage: dict[str, int]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        width = max((len(item.stage) for item in self.stages), default=0)
        rows = [f"  {item.stage:{min(width, 60)}}  {item.status:9}  {item.detail}" for item in self.stages]
        blocks = [self.server, self.summary], rows, self.notes
        return "\n\n".join("\n".join(lines) for lines in blocks if lines)
