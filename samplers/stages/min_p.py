from math import log

from samplerlab.samplers.candidates import Candidates
from samplerlab.samplers.parsing import parameters
from samplerlab.samplers.stage import Rows, Stage


class MinP(Stage):
    """Keep the tokens whose probability is at least p times that of the most probable token."""

    name, kind, example = "min_p", "Truncate", "min_p(0.1)"
    formula = "Keep pᵢ ≥ p · p_max."
    source = "Nguyen et al. 2025"
    by_row = ("p",)

    p: float = parameters.number(
        "The threshold, as a fraction of the highest probability; 0 is off.", 0, 1, off=0, slider=(0, 1, 0.005)
    )
    min_keep: int = parameters.define_min_keep()

    def apply(self, candidates: Candidates, rows: Rows) -> Candidates:
        return candidates.keep_within_gap(candidates.to_column([-log(p) for p in rows.get_values("p")]), self.min_keep)
