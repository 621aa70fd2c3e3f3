"""Computes logits along given tokens, between the engine's decode steps."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from torch import Tensor

from samplerlab.generation.backends.protocol import Backend, Segment
from samplerlab.generation.engine.core import Engine
from samplerlab.generation.engine.decode_batch import count_common_tokens
from samplerlab.generation.engine.logits_cache import LogitsCache
from samplerlab.generation.runtime import memory
from samplerlab.generation.schemas.errors import DeviceMemoryError

_MAX_OUTPUT_BYTES = 256 * 2**20  # of logits from one forward pass
_MAX_CHUNK_TOKENS = 512  # for a backend that can reuse a prefix; other work runs between the chunks


class LogitsReader:
    def __init__(self, backend: Backend, vocab_size: int, logits_cache: LogitsCache, engine: Engine) -> None:
        self._backend, self._vocab_size, self._logits_cache, self._engine = backend, vocab_size, logits_cache, engine
        self._last_read: tuple[list[int], Backend, int] | None = None  # token ids, context and sequence id

    def iter_logits(self, token_ids: Sequence[int], start_index: int) -> Iterator[Tensor]:
        """Yield the next-token logits [V] of `token_ids[:length]`, for each length from `start_index` to the end.

        It implements `EngineClient.compute_logits`. The model runs only on a miss in the logits cache.
        """
        token_array, length = np.array(token_ids, dtype=np.int64), start_index
        chunk_size = _MAX_OUTPUT_BYTES // (4 * self._vocab_size)
        if self._backend.shares_prefixes:
            chunk_size = min(chunk_size, _MAX_CHUNK_TOKENS)
        while length <= len(token_ids):
            if (cached_logits := self._logits_cache.get_logits(token_array[:length])) is not None:
                rows = [cached_logits]
            else:
                end = min(len(token_ids), length + chunk_size)
                rows = self._engine.run_on_thread(partial(self._run_forward, list(token_ids[:end]), end - length + 1))
            yield from rows
            length += len(rows)

    def _run_forward(self, token_ids: list[int], output_count: int) -> list[Tensor]:
        """Return and cache the logits of the last `output_count` positions, reusing the previous call's KV cache."""
        previous_ids, context, sequence_id = self._last_read or ([], self._backend, -1)
        self._last_read, prefix_length = None, count_common_tokens(previous_ids, token_ids[:-output_count])
        if not prefix_length:  # a new context also frees the previous text's KV cache
            context = self._backend.create_context()
            sequence_id = context.create_sequence()
        try:
            context.truncate_sequence(sequence_id, prefix_length)
            logits = context.run_forward([Segment(sequence_id, token_ids[prefix_length:], output_count)])
        except Exception as error:
            if memory.is_out_of_memory(error):
                message = f"{self._backend.device} ran out of memory. Use a shorter text or a smaller model."
                raise DeviceMemoryError(message) from None
            raise
        self._last_read = (token_ids, context, sequence_id)
        token_array = np.array(token_ids, dtype=np.int64)
        return [
            self._logits_cache.put_logits(token_array[:length], row[: self._vocab_size])
            for length, row in enumerate(logits, len(token_ids) - output_count + 1)
        ]
