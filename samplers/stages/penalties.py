import numpy as np
import torch

from samplerlab.samplers.candidates import Candidates
from samplerlab.samplers.history.token_history import TokenHistory
from samplerlab.samplers.parsing import parameters
from samplerlab.samplers.stage import Rows, Stage
from samplerlab.samplers.vocabulary import Vocabulary


def _find_newline_tokens(vocab: Vocabulary) -> list[int]:
    return [token for token in vocab.find_tokens_with_prefix(b"\n") if vocab.pieces[token] == b"\n"]


class Penalties(Stage):
    """Lower the logits of tokens that have already occurred, with repetition, frequency and presence penalties."""

    name, kind, example = "penalties", "Penalise", "penalties(repeat=1.1, last_n=64)"
    formula = (
        "For a token that occurs c > 0 times among the last_n most recent tokens: "
        "z′ = (z / repeat if z > 0, else z · repeat) − c · frequency − presence."
    )
    source = "Keskar et al. 2019, OpenAI API"

    repeat: float = parameters.number(
        "Divides a repeated token's logit, or multiplies it if negative; 1 is off.",
        0,
        1000,
        above=True,
        default=1,
        off=1,
        slider=(0.5, 2, 0.01),
    )
    frequency: float = parameters.number(
        "Subtracted from a token's logit for each of its occurrences.",
        -1000,
        1000,
        default=0,
        off=0,
        slider=(-2, 2, 0.01),
    )
    presence: float = parameters.number(
        "Subtracted once from the logit of each token that has occurred.",
        -1000,
        1000,
        default=0,
        off=0,
        slider=(-2, 2, 0.01),
    )
    last_n: int = parameters.define_last_n()
    count_prompt: bool = parameters.flag("Whether occurrences in the prompt count.", default=True, advanced=True)
    penalize_newline: bool = parameters.flag("Whether the newline token is penalized.", default=True, advanced=True)

    def start(self, history: TokenHistory) -> list[int]:
        """Return the ids of the tokens that are exempt from the penalties."""
        return [] if self.penalize_newline else history.require_vocabulary().get_cached(_find_newline_tokens)

    def apply(self, candidates: Candidates, rows: Rows) -> Candidates:
        occurrences = []
        for history, exempt_ids in zip(rows.histories, rows.states, strict=True):
            token_ids, token_counts = history.count_tokens(self.last_n, include_prompt=self.count_prompt)
            penalized = ~np.isin(token_ids, exempt_ids) if exempt_ids else slice(None)
            occurrences.append((token_ids[penalized], token_counts[penalized]))
        counts = candidates.to_tensor(np.concatenate([counts for _, counts in occurrences]))
        repeat, additive_penalty = max(self.repeat, 1e-30), counts * self.frequency + self.presence
        return candidates.update_logits(
            [ids for ids, _ in occurrences], lambda z: torch.where(z > 0, z / repeat, z * repeat) - additive_penalty
        )
