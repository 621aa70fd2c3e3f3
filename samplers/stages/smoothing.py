from samplerlab.samplers.candidates import Candidates
from samplerlab.samplers.parsing import parameters
from samplerlab.samplers.stage import Rows, Stage


class Smoothing(Stage):
    """Quadratic sampling: move the top tokens' logits closer together, and lower those of the tail further."""

    name, kind, example = "smoothing", "Reshape", "smoothing(0.3)"
    formula = "With D = z − z_max: z′ = z_max − factor · (3 − curve)/2 · D² + factor · (curve − 1)/2 · D³."
    source = "kalomaze 2024, text-generation-webui"

    factor: float = parameters.number(
        "Higher values concentrate the probability on the top tokens; 0 is off.", 0, 1000, off=0, slider=(0, 3, 0.01)
    )
    curve: float = parameters.number(
        "Higher values lower logits near the maximum less, and distant ones more.", 1, 10, default=1
    )

    def apply(self, candidates: Candidates, rows: Rows) -> Candidates:
        gaps = (candidates.max_logit - candidates.logits).clamp_(max=1e9)
        curve_factor = (gaps * (self.curve - 1)).add_(3 - self.curve)
        return candidates.replace_logits(
            gaps.square_().mul_(-self.factor / 2).mul_(curve_factor).add_(candidates.max_logit)
        )
