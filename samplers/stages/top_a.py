from math import log

from samplerlab.samplers.candidates import Candidates
from samplerlab.samplers.parsing import parameters
from samplerlab.samplers.stage import Rows, Stage


class TopA(Stage):
    """Keep the tokens whose probability is at least a times the square of the highest probability."""

    name, kind, example = "top_a", "Truncate", "top_a(0.2)"
    formula = "Keep pᵢ ≥ a · p_max²."
    source = "RWKV, text-generation-webui"

    a: float = parameters.number("Higher values remove more tokens; 0 is off.", 0, 1, off=0)
    min_keep: int = parameters.define_min_keep()

    def apply(self, candidates: Candidates, rows: Rows) -> Candidates:
        return candidates.keep_within_gap(candidates.min_surprisal - log(self.a), self.min_keep)
