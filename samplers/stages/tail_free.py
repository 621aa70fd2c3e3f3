import torch
import torch.nn.functional as F

from samplerlab.samplers.candidates import Candidates
from samplerlab.samplers.operations import kernels
from samplerlab.samplers.parsing import parameters
from samplerlab.samplers.stage import Rows, Stage


class TailFree(Stage):
    """Remove the tail of the distribution, which starts where the curve of sorted probabilities becomes flat."""

    name, kind, example = "tail_free", "Truncate", "tail_free(0.95)"
    formula = (
        "Let g be the absolute second differences of the sorted probabilities, normalized to sum to 1. Keep rank 1, "
        "and rank r while g₁ + … + gᵣ₋₁ ≤ z. The vocabulary's last rank is always removed."
    )
    source = "Bricken 2019, text-generation-webui"

    z: float = parameters.number("The fraction of the total second difference to keep; 1 is off.", 0, 1, off=1)
    min_keep: int = parameters.define_min_keep()

    def apply(self, candidates: Candidates, rows: Rows) -> Candidates:
        count = torch.cat([self._count_kept_tokens(chunk) for chunk in candidates.iter_chunks()])
        return candidates.keep_best(count.clamp_(min=self.min_keep))

    def _count_kept_tokens(self, candidates: Candidates) -> torch.Tensor:
        sorted_weights = kernels.to_accumulator_dtype(kernels.sort_values(-candidates.weights).neg_())
        if candidates.vocab_size > sorted_weights.shape[1]:  # removed tokens count, as zeros
            sorted_weights = F.pad(sorted_weights, (0, min(2, candidates.vocab_size - sorted_weights.shape[1])))
        cumulative_curvature = sorted_weights.diff(n=2).abs_().cumsum_(1)
        return 1 + (cumulative_curvature <= self.z * cumulative_curvature[:, -1:]).sum(1, keepdim=True)
