import numpy as np
import torch
from numpy.typing import NDArray

from samplerlab.samplers.candidates import Candidates, check_token_range
from samplerlab.samplers.history.token_history import TokenHistory
from samplerlab.samplers.parsing import parameters
from samplerlab.samplers.stage import Rows, Stage


class Allow(Stage):
    """Keep only the listed tokens. A word allows its tokens both with and without a leading space."""

    name, kind, example = "allow", "Constrain", 'allow(["yes", "no"])'
    formula = "Remove every token that is not listed, including the EOS token."
    source = "vLLM"
    can_remove_all = True

    tokens: tuple[int | str, ...] = parameters.define_token_list("The token ids and words to allow.")

    def start(self, history: TokenHistory) -> NDArray[np.int64]:
        ids = [token for entry in self.tokens for token in history.resolve_token_ids(entry)]
        for word in self.tokens:
            if isinstance(word, str) and word[0].isalnum():
                ids += history.resolve_token_ids(" " + word)
        return np.array(ids, dtype=np.int64)

    def apply(self, candidates: Candidates, rows: Rows) -> Candidates:
        check_token_range(ids := rows.states[0], candidates.vocab_size)
        allowed_mask = torch.zeros(candidates.vocab_size, dtype=torch.bool, device=candidates.logits.device)
        allowed_mask.index_fill_(0, candidates.to_tensor(ids, torch.int64), True)
        return candidates.apply_mask(candidates.gather_from_vocab(allowed_mask) & candidates.kept_mask)
