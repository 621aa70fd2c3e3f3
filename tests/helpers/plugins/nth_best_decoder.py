"""An example decoder. Copied to generation/decoders/, it makes the chain text `nth_best(2)` work."""

from math import inf

from samplerlab.generation.decoders.protocol import Decoder, DecoderStage
from samplerlab.samplers.parsing import parameters


class NthBestStage(DecoderStage):
    """Select the token of a fixed rank at every step."""

    name, title, example = "nth_best", "Fixed-rank decoding", "nth_best(2)"
    selection_note = "It always selects the token of one rank."

    rank: int = parameters.integer("1 is the most probable token.", 1, 10, slider=(1, 10, 1))

    def create_decoder(self, root):
        return NthBestDecoder(root, self.rank)


class NthBestDecoder(Decoder):
    def __init__(self, root, rank):
        super().__init__(root)
        self._rank = rank

    def run_step(self, step):
        if step.distribution.conflicts:
            self.root.mark_finished("conflict", step.distribution.conflicts[0])
            return
        logits, token_ids = step.distribution.final_candidates.find_top_k(self._rank)
        token_id = int(token_ids[logits > -inf][-1])  # the earlier stages may leave fewer than `rank` tokens
        [record] = step.compute_records([0], [token_id])
        self.root.append_token(token_id, record)
