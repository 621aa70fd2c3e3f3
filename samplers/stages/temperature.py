from collections.abc import Hashable

from samplerlab.samplers.candidates import Candidates
from samplerlab.samplers.parsing import parameters
from samplerlab.samplers.stage import Rows, Stage


class Temperature(Stage):
    """Sharpen the distribution (below 1) or flatten it (above 1). The ranking of the tokens does not change."""

    name, kind, example = "temperature", "Reshape", "temperature(0.8)"
    formula = "z′ = z / t. At t = 0, only the most probable token is kept."
    source = "Ackley, Hinton and Sejnowski 1985"
    by_row = ("t",)

    t: float = parameters.number(
        "0 is greedy, 1 changes nothing, and higher values are more random.", 0, off=1, slider=(0, 3, 0.01)
    )

    @property
    def batch_key(self) -> Hashable:
        return super().batch_key, self.t == 0

    def apply(self, candidates: Candidates, rows: Rows) -> Candidates:
        return (
            candidates.apply_temperature(candidates.to_column(rows.get_values("t")))
            if self.t
            else candidates.keep_best(1)
        )
