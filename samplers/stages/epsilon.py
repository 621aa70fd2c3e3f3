from math import log

from samplerlab.samplers.candidates import Candidates
from samplerlab.samplers.parsing import parameters
from samplerlab.samplers.stage import Rows, Stage


class Epsilon(Stage):
    """Keep the tokens whose probability is at least a fixed threshold."""

    name, kind, example = "epsilon", "Truncate", "epsilon(0.0006)"
    formula = "Keep pᵢ ≥ e."
    source = "Hewitt, Manning and Liang 2022"

    e: float = parameters.number("The minimum probability; 0 is off.", 0, 1, off=0, slider=(0, 0.02, 0.0001))
    min_keep: int = parameters.define_min_keep()

    def apply(self, candidates: Candidates, rows: Rows) -> Candidates:
        return candidates.keep_within_gap(candidates.to_gap(log(self.e)), self.min_keep)
