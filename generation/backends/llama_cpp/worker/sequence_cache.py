"""The KV cache of one backend context, spread over as many llama.cpp contexts as its sequences need."""

from collections import defaultdict

from samplerlab.generation.backends.llama_cpp.messages import SequenceInput
from samplerlab.generation.backends.llama_cpp.worker.logits_buffer import LogitsCallback
from samplerlab.generation.backends.llama_cpp.worker.shard import BatchEntry, ContextShard
from samplerlab.generation.backends.llama_cpp.worker.weights import LoadedWeights

_SPARE_SLOTS = 256  # in a new shard, for its first decode steps


class SequenceCache:
    """Stores the KV cache of sequences in shards, each one llama.cpp context of `weights`.

    An unknown sequence is treated as empty, so a restarted worker recomputes what it has lost.
    """

    def __init__(self, weights: LoadedWeights) -> None:
        self._weights = weights
        self._shards: list[ContextShard] = []

    def fork_sequence(self, source_id: int, fork_id: int) -> None:
        if (shard := self._find_shard(source_id)) and shard.is_full:
            self._shards.append(shard.split_off_half())
        if shard := self._find_shard(source_id):
            shard.fork_sequence(source_id, fork_id)

    def truncate_sequence(self, sequence_id: int, length: int) -> None:
        if shard := self._find_shard(sequence_id):
            shard.truncate_sequence(sequence_id, length)

    def free_sequence(self, sequence_id: int) -> None:
        if shard := self._find_shard(sequence_id):
            shard.free_sequence(sequence_id)
            if not shard.sequences:
                self._shards.remove(shard)
                shard.release_context()

    def run_forward(self, inputs: list[SequenceInput], send_logits: LogitsCallback) -> None:
        """Decode the tokens of `inputs` that are not cached, and pass the requested rows to `send_logits`."""
        entries_by_shard, row_count = defaultdict[ContextShard, list[BatchEntry]](list), 0
        for sequence_id, token_ids, output_count in inputs:
            shard = self._find_shard(sequence_id) or self._add_sequence(sequence_id, len(token_ids))
            sequence, output_start = shard.sequences[sequence_id], len(token_ids) - output_count
            for position in range(sequence.length, len(token_ids)):
                row_index = row_count + position - output_start if position >= output_start else None
                entries_by_shard[shard].append(BatchEntry(token_ids[position], position, sequence.index, row_index))
            row_count += output_count
        for shard, entries in entries_by_shard.items():
            shard.decode_entries(entries, send_logits)

    def release_shards(self) -> None:
        while self._shards:
            self._shards.pop().release_context()

    def _find_shard(self, sequence_id: int) -> ContextShard | None:
        return next((shard for shard in self._shards if sequence_id in shard.sequences), None)

    def _add_sequence(self, sequence_id: int, length: int) -> ContextShard:
        shard = min(self._shards, key=lambda shard: len(shard.sequences), default=None)
        if shard is None or shard.is_full:
            self._shards.append(shard := ContextShard(self._weights, length + _SPARE_SLOTS))
        shard.add_sequence(sequence_id)
        return shard
