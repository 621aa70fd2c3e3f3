"""Models without a network: their logits come from a function of the tokens so far."""

from collections.abc import Callable, Sequence
from typing import override

import torch
from torch import Tensor

from samplerlab.generation.backends.protocol import Segment
from samplerlab.generation.backends.token_list_backend import TokenListBackend
from samplerlab.generation.loading.model_factory import create_local_model
from samplerlab.generation.model import Model
from samplerlab.generation.tokenization.prompt_encoder import PromptEncoder
from samplerlab.samplers.vocabulary import Vocabulary

LogitsFunction = Callable[[Sequence[int]], Tensor]


class FunctionBackend(TokenListBackend):
    """Calls `function` with a sequence's token ids to get the logits [V] of its next token."""

    def __init__(self, function: LogitsFunction) -> None:
        super().__init__()
        self._function = function

    @override
    def compute_logits(self, segments: Sequence[Segment]) -> Tensor:
        rows = []
        for sequence_id, _, output_count in segments:
            token_ids = self.sequences[sequence_id]
            rows += [self._function(token_ids[: len(token_ids) - back]) for back in reversed(range(output_count))]
        return torch.stack(rows)


def create_function_model(name: str, vocab: Vocabulary, function: LogitsFunction, context_length: int = 1024) -> Model:
    return create_local_model(name, PromptEncoder(vocab), FunctionBackend(function), context_length)
