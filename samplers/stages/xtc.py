from math import inf, log

from samplerlab.samplers.candidates import Candidates
from samplerlab.samplers.operations import kernels
from samplerlab.samplers.parsing import parameters
from samplerlab.samplers.stage import Rows, Stage


class Xtc(Stage):
    """Exclude top choices (XTC): at random steps, remove all tokens above a threshold except the least probable one."""

    name, kind, example = "xtc", "Truncate", "xtc(0.5, 0.1)"
    formula = (
        "With the given probability: of the tokens with pᵢ ≥ threshold, remove all but the least probable, unless "
        "fewer than min_keep would remain. Later stages run on both outcomes, and the result is their mixture."
    )
    source = "Weidmann 2024, llama.cpp"

    probability: float = parameters.number(
        "The probability of removing the top choices at a step; 0 is off.", 0, 1, off=0
    )
    threshold: float = parameters.number(
        "The minimum probability of a top choice.", 0, 1, default=0.1, slider=(0, 0.5, 0.005)
    )
    min_keep: int = parameters.define_min_keep()

    def compute_branches(self, candidates: Candidates, rows: Rows) -> list[tuple[float, Candidates]]:
        log_threshold = log(self.threshold) if self.threshold else -inf
        is_above_threshold = candidates.compute_gap_mask(candidates.to_gap(log_threshold))
        removed_count = (kernels.count_true(is_above_threshold) - 1).clamp_(min=0)
        removed_count *= candidates.count - removed_count >= self.min_keep
        truncated = candidates.apply_mask(candidates.kept_mask & ~candidates.compute_top_k_mask(removed_count))
        outcomes = [(self.probability, truncated), (1 - self.probability, candidates)]
        return [(weight, result) for weight, result in outcomes if weight > 0]
