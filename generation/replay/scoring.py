"""The model's logits and step records along a given text."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from samplerlab.generation.clients.protocol import EngineClient
from samplerlab.generation.schemas.records import LogitsStatistics, compute_step_records
from samplerlab.samplers.operations.logits import get_block_row_count


def iter_logits_blocks(
    client: EngineClient,
    prompt_token_ids: Sequence[int],
    token_ids: Sequence[int],
    vocab_size: int,
    context_length: int,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield blocks of the logits [B, V] that predict each of `token_ids`, with those token ids [B, 1].

    A text longer than `context_length` is evaluated in overlapping windows, in which every token is preceded by at
    least half a context.
    """
    all_token_ids, position = [*prompt_token_ids, *token_ids], len(prompt_token_ids)
    block_size, last_position = get_block_row_count(torch.empty(0, vocab_size, device="cpu")), len(all_token_ids) - 1
    while position <= last_position:
        start = max(0, min(position - max(1, context_length // 2), last_position - context_length))
        window = all_token_ids[start : min(last_position, start + context_length)]
        rows = client.compute_logits(window, position - start)
        while block := list(islice(rows, block_size)):
            next_tokens = torch.tensor(all_token_ids[position : position + len(block)], device="cpu")
            yield torch.stack(block).float(), next_tokens[:, None]
            position += len(block)


def compute_unfiltered_records(logits: Tensor, tokens: Tensor) -> np.ndarray:
    """Return the step records of `tokens` [B, 1] under an empty chain."""
    statistics = LogitsStatistics.from_logits(logits)
    return compute_step_records(logits, statistics, statistics.build_candidates(logits), tokens, [None] * len(tokens))
