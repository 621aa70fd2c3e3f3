import numpy as np
from numpy.typing import NDArray

from samplerlab.samplers.candidates import Candidates
from samplerlab.samplers.history.token_history import TokenHistory
from samplerlab.samplers.stage import Rows, Stage


class IgnoreEos(Stage):
    """Remove the end-of-sequence (EOS) tokens, so that generation continues to the length limit."""

    name, kind, example = "ignore_eos", "Constrain", "ignore_eos"
    formula = "Remove every EOS token."
    source = "llama.cpp"
    can_remove_all = True

    def start(self, history: TokenHistory) -> NDArray[np.int64]:
        return np.array(sorted(history.require_vocabulary().eos_token_ids), dtype=np.int64)

    def apply(self, candidates: Candidates, rows: Rows) -> Candidates:
        return candidates.remove_tokens(rows.states)
