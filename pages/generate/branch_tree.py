"""The tree of branches on the Generate page, the user's selection in it, and their form in the URL.

A *branch* is a completion that shares its parent's tokens up to a position, where it has a token that the user forced.
"""

from dataclasses import dataclass, field
from itertools import batched
from typing import Self

from samplerlab.analysis.views.generation_snapshot import BranchPoint
from samplerlab.pages.state.settings import SessionSettings

MAX_BRANCHES = 40


@dataclass
class BranchTree:
    """The branches of one generation, the completion that each column displays, and the inspected step.

    Completions are numbered. The numbers below `chain_count` are the chains' original completions, and the branches
    follow in creation order. Each chain has a column, which displays its original completion or one of its descendants.
    """

    chain_count: int
    branch_points: list[BranchPoint] = field(default_factory=list)
    shown_branches: list[int] = field(default_factory=list)  # at most one for each column
    inspected_step: tuple[int, int] | None = None  # (completion number, token position)

    @classmethod
    def from_settings(cls, settings: SessionSettings) -> Self:
        """Read the tree from the URL's values in `settings`. It is empty if a branch precedes its parent."""
        chain_count, values = len(settings.chains), settings.branch_values[: 3 * MAX_BRANCHES]
        points = [BranchPoint(*triple) for triple in batched(values, 3, strict=False) if len(triple) == 3]
        if any(point.parent >= number for number, point in enumerate(points, chain_count)):
            return cls(chain_count)
        shown_branches = [number for number in settings.shown_branches if number < chain_count + len(points)]
        step = settings.inspected_step
        return cls(chain_count, points, shown_branches, (step[0], step[1]) if len(step) == 2 else None)

    def write_to_settings(self, settings: SessionSettings) -> None:
        settings.branch_values = [value for point in self.branch_points for value in point]
        settings.shown_branches = list(self.shown_branches)
        settings.inspected_step = list(self.inspected_step or ())

    def get_branch_point(self, number: int) -> BranchPoint | None:
        """Return where completion `number` leaves its parent, or None for an original completion."""
        return self.branch_points[number - self.chain_count] if number >= self.chain_count else None

    def get_column_index(self, number: int) -> int:
        return self.get_column_index(point.parent) if (point := self.get_branch_point(number)) else number

    def list_forced_tokens(self, number: int) -> list[BranchPoint]:
        """Return the branch points whose forced tokens completion `number` contains, in position order."""
        if not (point := self.get_branch_point(number)):
            return []
        inherited = [other for other in self.list_forced_tokens(point.parent) if other.position < point.position]
        return [*inherited, point]

    def select_completion(self, number: int) -> None:
        """Display completion `number` in its column."""
        column = self.get_column_index(number)
        self.shown_branches = [other for other in self.shown_branches if self.get_column_index(other) != column]
        if number >= self.chain_count:
            self.shown_branches.append(number)

    def add_branch(self, point: BranchPoint) -> None:
        """Add `point` unless the tree has it, then display that branch and inspect its forced token."""
        if point not in self.branch_points:
            if len(self.branch_points) >= MAX_BRANCHES:
                raise ValueError(
                    f"There are {MAX_BRANCHES} branches, which is the limit. Press Generate to clear them."
                )
            self.branch_points.append(point)
        self.select_completion(number := self.chain_count + self.branch_points.index(point))
        self.inspected_step = (number, point.position)

    def truncate_branches(self, branch_count: int) -> None:
        """Keep only the first `branch_count` branches."""
        del self.branch_points[branch_count:]
        self.shown_branches = [n for n in self.shown_branches if n < self.chain_count + len(self.branch_points)]
