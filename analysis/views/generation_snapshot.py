"""The input of the Generate view: the completions of several chains for one prompt, and their branches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from samplerlab.generation.schemas.completion import Completion


class BranchPoint(NamedTuple):
    """A branch of the completion numbered `parent`, which forces `token_id` at `position`."""

    parent: int
    position: int
    token_id: int


@dataclass(frozen=True)
class GenerationSnapshot:
    """The completions of one request at one time, and the selection among them.

    Completions are numbered: first one for each chain, then the branches in order of creation. The view has one column
    for each chain, which displays the chain's original completion or one of its branches.
    """

    completions: Mapping[int, Completion] = field(default_factory=dict)  # by number; they may be unfinished
    shown_numbers: Mapping[int, int] = field(default_factory=dict)  # the displayed completion, by column
    branch_points: Mapping[int, BranchPoint] = field(default_factory=dict)  # by the branch's number
    marked_positions: Mapping[int, Sequence[int]] = field(default_factory=dict)  # tokens to highlight, by column
    remarks: Sequence[str] = ()
    inspected_step: tuple[int, int] | None = None  # a completion's number and a token position
