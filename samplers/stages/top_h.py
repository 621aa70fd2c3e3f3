import torch

from samplerlab.samplers.candidates import WEIGHT_TOLERANCE, Candidates
from samplerlab.samplers.operations import kernels
from samplerlab.samplers.parsing import parameters
from samplerlab.samplers.stage import Rows, Stage


class TopH(Stage):
    """Keep the most probable tokens until they account for a fraction h of the entropy."""

    name, kind, example = "top_h", "Truncate", "top_h(0.4)"
    formula = (
        "Let q be the top 100 probabilities, renormalized. Keep rank 1, and rank r while −Σᵢ≤ᵣ qᵢ ln qᵢ ≤ h · H(q)."
    )
    source = "Baghaei Potraghloo et al. 2025, transformers"

    h: float = parameters.number(
        "The fraction of the entropy to keep. Even 1 keeps at most 100 tokens.", 0, 1, above=True, off=None
    )
    min_keep: int = parameters.define_min_keep()

    def apply(self, candidates: Candidates, rows: Rows) -> Candidates:
        top_probs = kernels.to_accumulator_dtype(candidates.find_top_k(100)[0]).softmax(1)
        cumulative_entropy = torch.special.entr(top_probs).cumsum_(1)
        max_entropy = self.h * (1 + WEIGHT_TOLERANCE) * cumulative_entropy[:, -1:]
        count = (cumulative_entropy <= max_entropy).sum(1, keepdim=True)
        return candidates.keep_best(count.clamp_(min=max(1, self.min_keep)))
