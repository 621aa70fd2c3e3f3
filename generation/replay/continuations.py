"""Finds the most probable continuations under a chain, by beam search over the chain's own distribution."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import exp, inf
from typing import override

import numpy as np

from samplerlab.generation.decoders.beam_search import BeamCandidate, BeamSearchDecoder
from samplerlab.generation.decoders.protocol import Decoder, DecoderStage, DecoderStep
from samplerlab.generation.engine.sequence import GenerationSequence
from samplerlab.generation.model import Model
from samplerlab.generation.schemas.errors import DeviceMemoryError
from samplerlab.generation.schemas.options import GenerationOptions
from samplerlab.generation.schemas.records import RECORD_DTYPE
from samplerlab.generation.schemas.request import EncodedPrompt, GenerationRequest
from samplerlab.samplers.sequence import SequenceState

DEFAULT_BEAM_WIDTH = 32


@dataclass(frozen=True)
class Continuation:
    tokens: tuple[int, ...]
    probability: float  # that the chain generates exactly these tokens
    is_exact: bool  # whether no pruned beam could have been more probable


class _ContinuationDecoder(BeamSearchDecoder):
    @override
    def _iter_records(self, step: DecoderStep, candidates: Sequence[BeamCandidate]) -> Iterator[np.void]:
        """Yield a zeroed step record for each of `candidates`.

        A `Continuation` stores no records, and computing them for every beam is slow.
        """
        return iter(np.zeros(len(candidates), RECORD_DTYPE))


class _ContinuationStage(DecoderStage):
    """A beam search that starts from `start_state`, so that stateful stages keep the state of the text so far."""

    title = "The search for continuations"

    def __init__(self, start_state: SequenceState, width: int) -> None:
        super().__init__()
        self._start_state, self._width = start_state, width

    @property
    def max_sequence_count(self) -> int:
        return self._width

    def create_decoder(self, root: GenerationSequence) -> Decoder:
        root.sampler_state = self._start_state.copy()
        return _ContinuationDecoder(root, self._width, length_penalty=0, early_stopping=False, renormalize=True)


def find_top_continuations(
    model: Model, start: SequenceState, length: int, count: int = 8, width: int = DEFAULT_BEAM_WIDTH
) -> list[Continuation]:
    """Return up to `count` continuations of `start`, each of `length` tokens unless it ends with an EOS token.

    `width` is reduced to fit the memory budget, and is halved after an out-of-memory error.
    """
    width = max(1, min(width, model.client.get_max_sequence_count(len(start.history.tokens), length)))
    while True:
        try:
            return _search_continuations(model, start, length, min(count, width), width)
        except DeviceMemoryError:
            if not (width := width // 2):
                raise


def _search_continuations(
    model: Model, start: SequenceState, length: int, count: int, width: int
) -> list[Continuation]:
    token_ids = tuple(start.history.tokens.tolist())
    request = GenerationRequest(
        chains=[start.chain],
        prompts=[EncodedPrompt(token_ids, token_ids)],
        options=GenerationOptions(n=count, best_of=count, max_tokens=length),
        decoder_stage=_ContinuationStage(start, width),
        is_interactive=True,
    )
    completions = model.client.submit_request(request).wait_for_completions()
    pruned_logprobs = (node.cumulative_logprob for node in completions[0].search_tree if node.status == "pruned")
    max_pruned_logprob = max(pruned_logprobs, default=-inf)
    return [
        Continuation(tuple(completion.token_ids), exp(logprob), logprob >= max_pruned_logprob)
        for completion in completions
        if (logprob := completion.score) is not None and completion.finish_reason != "conflict"
    ]
