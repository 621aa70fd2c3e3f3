from samplerlab.samplers.candidates import Candidates
from samplerlab.samplers.operations import kernels
from samplerlab.samplers.parsing import parameters
from samplerlab.samplers.stage import Rows, Stage


class TopNSigma(Stage):
    """Keep the tokens whose logit is within n standard deviations of the maximum. Temperature does not affect it."""

    name, kind, example = "top_n_sigma", "Truncate", "top_n_sigma(1)"
    formula = "Keep z ≥ z_max − n · σ, where σ is the population standard deviation of the remaining logits."
    source = "Tang et al. 2024"

    n: float = parameters.number("The number of standard deviations; 0 is off.", 0, off=0, slider=(0, 5, 0.05))
    min_keep: int = parameters.define_min_keep()

    def apply(self, candidates: Candidates, rows: Rows) -> Candidates:
        gaps = kernels.to_accumulator_dtype(candidates.gaps.nan_to_num(posinf=0))
        mean = gaps.sum(1, keepdim=True) / candidates.count
        variance = gaps.square_().sum(1, keepdim=True) / candidates.count - mean**2
        return candidates.keep_within_gap((min(self.n, 1e30) * variance.clamp_(min=0).sqrt_()).float(), self.min_keep)
