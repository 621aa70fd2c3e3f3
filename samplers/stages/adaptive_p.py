from samplerlab.samplers.candidates import Candidates
from samplerlab.samplers.history.token_history import TokenHistory
from samplerlab.samplers.parsing import parameters
from samplerlab.samplers.stage import Rows, Stage, SurprisalFeedback

_WIDTH, _PEAK, _SHARPNESS = 0.3, 5, 10


class AdaptiveP(Stage):
    """Prefer tokens whose probability is near a target, which shifts to offset the recent tokens' deviation.

    Put a truncation stage such as min_p before it.
    """

    name, kind, example = "adaptive_p", "Pick", "adaptive_p(0.5)"
    formula = (
        "Let A be the exponential moving average of the accepted tokens' probabilities, initially target. Then "
        "a = clamp(2 · target − A, 0, 1), x = |pᵢ − a| / 0.3 and z′ = 5 − 10 · x² / (1 + x)."
    )
    source = "MrJackSpade 2025, llama.cpp"
    needs_feedback = True

    target: float = parameters.number("The intended mean probability of the sampled tokens.", 0, 1)
    decay: float = parameters.number(
        "The decay of the moving average. Higher values average over more tokens.",
        0,
        0.99,
        default=0.9,
        slider=(0, 0.99, 0.01),
    )

    def start(self, history: TokenHistory) -> float:
        return self.target

    def apply(self, candidates: Candidates, rows: Rows) -> Candidates:
        adjusted_target = (2 * self.target - candidates.to_column(rows.states)).clamp_(0, 1)
        distance = candidates.probs.sub_(adjusted_target).abs_().div_(_WIDTH)
        return candidates.replace_logits(distance.square().mul_(-_SHARPNESS).div_(distance.add_(1)).add_(_PEAK))

    def accept(self, state: float, token: int, feedback: SurprisalFeedback | None) -> float:
        assert feedback is not None
        return self.decay * state + (1 - self.decay) * 2**-feedback.before
