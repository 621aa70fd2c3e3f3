from math import log

from samplerlab.samplers.candidates import Candidates
from samplerlab.samplers.parsing import parameters
from samplerlab.samplers.stage import Rows, Stage


class Eta(Stage):
    """Keep the tokens above a probability threshold that falls as the entropy rises."""

    name, kind, example = "eta", "Truncate", "eta(0.002)"
    formula = "Keep pᵢ ≥ min(e, √e · exp(−H))."
    source = "Hewitt, Manning and Liang 2022"

    e: float = parameters.number("The upper limit of the threshold; 0 is off.", 0, 1, off=0, slider=(0, 0.02, 0.0001))
    min_keep: int = parameters.define_min_keep()

    def apply(self, candidates: Candidates, rows: Rows) -> Candidates:
        log_threshold = (log(self.e) / 2 - candidates.entropy).clamp_(max=log(self.e))
        return candidates.keep_within_gap(candidates.to_gap(log_threshold), self.min_keep)
