from samplerlab.samplers.candidates import Candidates
from samplerlab.samplers.stage import Rows, Stage


class Greedy(Stage):
    """Always pick the most probable token."""

    name, kind, example = "greedy", "Pick", "greedy"
    formula = "Pick the token with the largest logit."

    def apply(self, candidates: Candidates, rows: Rows) -> Candidates:
        return candidates.keep_best(1)
