from samplerlab.samplers.candidates import Candidates
from samplerlab.samplers.parsing import parameters
from samplerlab.samplers.stage import Rows, Stage


class TopK(Stage):
    """Keep the k most probable tokens."""

    name, kind, example = "top_k", "Truncate", "top_k(40)"
    formula = "Keep exactly the k largest logits."
    source = "Fan, Lewis and Dauphin 2018"

    k: int = parameters.integer("The number of tokens to keep; 0 is off.", off=0, slider=(0, 200, 1))
    min_keep: int = parameters.define_min_keep()

    def apply(self, candidates: Candidates, rows: Rows) -> Candidates:
        k = max(self.k, self.min_keep)
        return candidates.keep_best(k) if k < candidates.logits.shape[1] else candidates
