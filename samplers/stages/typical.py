from samplerlab.samplers.candidates import Candidates
from samplerlab.samplers.operations.mass_cut import keep_mass
from samplerlab.samplers.parsing import parameters
from samplerlab.samplers.stage import Rows, Stage


class Typical(Stage):
    """Keep the tokens whose surprisal is closest to the entropy. This can remove the most probable token."""

    name, kind, example = "typical", "Truncate", "typical(0.9)"
    formula = "Sort the tokens by |−ln pᵢ − H|, and keep the shortest prefix whose total probability reaches p."
    source = "Meister et al. 2023"
    by_row = ("p",)

    p: float = parameters.number("The total probability to keep; 1 is off.", 0, 1, off=1)
    min_keep: int = parameters.define_min_keep()

    def apply(self, candidates: Candidates, rows: Rows) -> Candidates:
        return keep_mass(candidates, rows.get_values("p"), self.min_keep, center=candidates.mean_gap)
