import numpy as np
from numpy.typing import NDArray

from samplerlab.samplers.candidates import Candidates
from samplerlab.samplers.history.token_history import TokenHistory
from samplerlab.samplers.parsing import parameters
from samplerlab.samplers.stage import Rows, Stage


class NoRepeatNgram(Stage):
    """Prevent any sequence of n tokens from occurring twice. The prompt counts."""

    name, kind, example = "no_repeat_ngram", "Penalise", "no_repeat_ngram(3)"
    formula = "Remove a token if the last n − 1 tokens followed by it have occurred before."
    source = "Paulus, Xiong and Socher 2018, transformers"
    can_remove_all = True

    n: int = parameters.integer("The n-gram length in tokens; 0 is off.", off=0, slider=(0, 10, 1))

    def apply(self, candidates: Candidates, rows: Rows) -> Candidates:
        return candidates.remove_tokens([self._find_banned_tokens(history) for history in rows.histories])

    def _find_banned_tokens(self, history: TokenHistory) -> NDArray[np.int64]:
        if self.n == 1:
            return history.count_tokens(-1)[0]
        return np.array(sorted(history.find_repeats(-1, self.n - 1, self.n - 1)), dtype=np.int64)
