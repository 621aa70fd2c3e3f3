from samplerlab.samplers.candidates import Candidates
from samplerlab.samplers.operations.mass_cut import keep_mass
from samplerlab.samplers.parsing import parameters
from samplerlab.samplers.stage import Rows, Stage


class TopP(Stage):
    """Nucleus sampling: keep the smallest set of most probable tokens whose total probability reaches p."""

    name, kind, example = "top_p", "Truncate", "top_p(0.9)"
    formula = "Sort the tokens by descending probability, and keep the shortest prefix whose sum reaches p."
    source = "Holtzman et al. 2020"
    by_row = ("p",)

    p: float = parameters.number("The total probability to keep; 1 is off.", 0, 1, off=1)
    min_keep: int = parameters.define_min_keep()
    drop_crossing: bool = parameters.flag("Also remove the token that takes the total past p.", advanced=True)

    def apply(self, candidates: Candidates, rows: Rows) -> Candidates:
        return keep_mass(candidates, rows.get_values("p"), self.min_keep, include_crossing=not self.drop_crossing)
