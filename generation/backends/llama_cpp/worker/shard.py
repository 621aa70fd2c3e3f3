"""One llama.cpp context and the sequences in it. It grows on demand, since llama.cpp commits a KV cache in full."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from cyllama.llama import llama_cpp

from samplerlab.generation.backends.llama_cpp.worker.logits_buffer import LogitsCallback
from samplerlab.generation.backends.llama_cpp.worker.weights import (
    MAX_BATCH_TOKENS,
    MIN_SEQUENCE_CAPACITY,
    LoadedWeights,
)

_GROWTH_FACTOR = 1.5


@dataclass
class CachedSequence:
    index: int  # llama.cpp's sequence id
    root_id: int  # equal for the sequences that were forked from one another
    length: int = 0  # of the prefix that the KV cache holds


class BatchEntry(NamedTuple):
    token_id: int
    position: int
    sequence_index: int
    row_index: int | None  # in the result, if this position returns logits


class ContextShard:
    def __init__(self, weights: LoadedWeights, slot_count: int, sequence_capacity: int = MIN_SEQUENCE_CAPACITY) -> None:
        self._weights, self.sequences = weights, dict[int, CachedSequence]()  # by sequence id
        self._context: Any = weights.create_context(slot_count, sequence_capacity)

    @property
    def is_full(self) -> bool:
        return len(self.sequences) >= self._weights.max_sequence_count

    def add_sequence(self, sequence_id: int) -> None:
        self.sequences[sequence_id] = CachedSequence(self._find_free_index(), sequence_id)

    def fork_sequence(self, source_id: int, fork_id: int) -> None:
        source, index = self.sequences[source_id], self._find_free_index()
        self._context.memory_seq_cp(source.index, index, -1, -1)
        self.sequences[fork_id] = CachedSequence(index, source.root_id, source.length)

    def truncate_sequence(self, sequence_id: int, length: int) -> None:
        """Keep at most `length` tokens. A recurrent state or an overwritten sliding window keeps none."""
        sequence, context = self.sequences[sequence_id], self._context
        if length >= sequence.length:
            return
        window_start = max(0, length - self._weights.window_length)
        if self._weights.is_recurrent or context.memory_seq_pos_min(sequence.index) > window_start:
            length = 0
        if not length or not context.memory_seq_rm(sequence.index, length, -1):
            context.memory_seq_rm(sequence.index, -1, -1)
            length = 0
        sequence.length = length

    def free_sequence(self, sequence_id: int) -> None:
        self._context.memory_seq_rm(self.sequences.pop(sequence_id).index, -1, -1)

    def split_off_half(self) -> "ContextShard":
        """Move half of the sequences to a new shard, keeping those with a common prefix together if possible."""
        ordered_ids = sorted(self.sequences, key=lambda sequence_id: (self.sequences[sequence_id].root_id, sequence_id))
        moved_ids = ordered_ids[len(ordered_ids) // 2 :]
        other = ContextShard(self._weights, self._context.n_ctx, self._context.n_seq_max)
        other._context.set_state_data(self._context.get_state_data())
        other.sequences = dict(self.sequences)
        for sequence_id in ordered_ids:
            (self if sequence_id in moved_ids else other).free_sequence(sequence_id)
        return other

    def decode_entries(self, entries: list[BatchEntry], send_logits: LogitsCallback) -> None:
        if len(entries) > self._context.n_ctx:
            self._resize_context(len(entries) + MAX_BATCH_TOKENS, self._context.n_seq_max)
        for start in range(0, len(entries), MAX_BATCH_TOKENS):
            chunk = entries[start : start + MAX_BATCH_TOKENS]
            self._decode_chunk(chunk)
            lengths = {entry.sequence_index: entry.position + 1 for entry in chunk}
            for sequence in self.sequences.values():
                sequence.length = lengths.get(sequence.index, sequence.length)
            if rows := {index: entry.row_index for index, entry in enumerate(chunk) if entry.row_index is not None}:
                logits = self._weights.logits_reader.read_logits(self._context, list(rows), self._weights.vocab_size)
                send_logits(list(rows.values()), logits)

    def release_context(self) -> None:
        context, self._context = self._context, None
        if context is not None:  # it is None after a resize that ran out of memory
            self._weights.release_context(context)

    def _decode_chunk(self, entries: list[BatchEntry]) -> None:
        batch = llama_cpp.LlamaBatch(n_tokens=len(entries), embd=0, n_seq_max=1)
        for entry in entries:
            batch.add(entry.token_id, entry.position, [entry.sequence_index], entry.row_index is not None)
        if len(entries) > self._context.n_batch:  # llama.cpp limits a batch to the size of the KV cache
            self._resize_context(len(entries), self._context.n_seq_max)
        try:
            self._context.decode(batch)
        except ValueError:  # the KV cache is full, and the batch has not changed it
            slot_count = self._context.n_ctx
            self._resize_context(
                max(int(slot_count * _GROWTH_FACTOR), slot_count + len(entries)), self._context.n_seq_max
            )
            self._context.decode(batch)

    def _find_free_index(self) -> int:
        if len(self.sequences) == (capacity := self._context.n_seq_max):
            # Unused capacity costs a whole state in a recurrent model, and otherwise only a row of logits.
            factor = 2 if self._weights.is_recurrent else 8
            self._resize_context(self._context.n_ctx, min(factor * capacity, self._weights.max_sequence_count))
        return min(set(range(self._context.n_seq_max)) - {sequence.index for sequence in self.sequences.values()})

    def _resize_context(self, slot_count: int, sequence_capacity: int) -> None:
        has_state = any(sequence.length for sequence in self.sequences.values())
        state = self._context.get_state_data() if has_state else None
        self.release_context()
        self._context = self._weights.create_context(slot_count, sequence_capacity)
        if state:
            self._context.set_state_data(state)
