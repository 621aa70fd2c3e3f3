"""Repeats the sampling of one step with fresh noise, and exposes the noise that decided a sampled token."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from samplerlab.samplers import gumbel_noise
from samplerlab.samplers.sequence import SequenceState
from samplerlab.samplers.trace import Trace

_MAX_BATCH_ELEMENTS = 2**19


class SamplingCandidate(NamedTuple):
    token_id: int
    probability: float
    noise_factor: float  # 1 / exponential noise; the token with the largest probability * noise_factor is sampled


def sample_tokens(sequence: SequenceState, trace: Trace, seed: int, sample_indices: range) -> Iterator[int]:
    """Yield the token that generation with `seed` would sample at this step, for each of `sample_indices`."""
    ids, probs = _get_kept_tokens(trace)
    history = sequence.history
    prompt, position = history.tokens[: history.prompt_length].tolist(), history.output_length
    keys = [
        gumbel_noise.NoiseGenerator(seed, prompt, sample).derive_key(position, gumbel_noise.TOKEN_STREAM)
        for sample in sample_indices
    ]
    for start in range(0, len(keys), batch_size := max(1, _MAX_BATCH_ELEMENTS // len(ids))):
        yield from ids[gumbel_noise.sample_gumbel_max(keys[start : start + batch_size], probs, ids)[:, 0]].tolist()


def rank_sampling_candidates(sequence: SequenceState, trace: Trace, count: int = 5) -> list[SamplingCandidate]:
    """Return the `count` tokens with the highest Gumbel-max scores for `sequence`. The first is the sampled token."""
    ids, probs = _get_kept_tokens(trace)
    key = sequence.noise_generator.derive_key(sequence.history.output_length, gumbel_noise.TOKEN_STREAM)
    noise_factors = 1 / gumbel_noise.generate_exponential_noise([key], ids)[0]
    top_indices = (probs[0] * noise_factors).topk(min(count, len(ids))).indices
    return [
        SamplingCandidate(*row)
        for row in zip(*(column[top_indices].tolist() for column in (ids, probs[0], noise_factors)), strict=True)
    ]


def _get_kept_tokens(trace: Trace) -> tuple[torch.Tensor, torch.Tensor]:
    ids = np.flatnonzero(trace.kept)
    return torch.from_numpy(ids), torch.from_numpy(trace.probs[ids])[None]
