from samplerlab.samplers.candidates import Candidates
from samplerlab.samplers.parsing import parameters
from samplerlab.samplers.stage import Rows, Stage


class DynamicTemperature(Stage):
    """Apply a temperature that rises with the entropy: low where the model is confident, high where it is not."""

    name, kind, example = "dynamic_temperature", "Reshape", "dynamic_temperature(1, 0.5)"
    formula = (
        "z′ = z / T, where T = lo + (hi − lo) · (H / ln n)^exponent, lo = max(0, t − range), hi = t + range, "
        "and n is the number of remaining tokens."
    )
    source = "llama.cpp"

    t: float = parameters.number("The midpoint of the temperature range.", 0, 1000, off=1, slider=(0, 3, 0.01))
    range: float = parameters.number(
        "The largest deviation of the temperature from t.", 0, 1000, default=0, off=0, slider=(0, 2, 0.01)
    )
    exponent: float = parameters.number(
        "Higher values keep the temperature low until the entropy is high.", 0, 1000, default=1, slider=(0, 4, 0.05)
    )

    def apply(self, candidates: Candidates, rows: Rows) -> Candidates:
        low, high = max(0, self.t - self.range), self.t + self.range
        normalized_entropy = (candidates.entropy / candidates.count.clamp(min=2).float().log()).clamp_(0, 1)
        temperature = low + (high - low) * normalized_entropy**self.exponent
        if low == 0 and candidates.can_be_true(lambda: temperature == 0):
            candidates = candidates.apply_mask(
                candidates.compute_top_k_mask(1) | (candidates.kept_mask & (temperature != 0))
            )
        return candidates.apply_temperature(temperature.where((candidates.count > 1) | (self.range == 0), 1))
