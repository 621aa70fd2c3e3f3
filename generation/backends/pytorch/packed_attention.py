"""Attention for a forward pass that concatenates many sequences' tokens without padding."""

from collections.abc import Sequence
from contextvars import ContextVar
from math import inf
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from samplerlab.generation.backends.pytorch.decode_attention import (
    LengthBucket,
    build_length_buckets,
    build_slot_index,
    compute_dense_attention,
)
from samplerlab.generation.backends.pytorch.kv_cache import IndexArray, KVCache

IMPLEMENTATION_NAME = "samplerlab_packed"
current_metadata: ContextVar["AttentionMetadata"] = ContextVar("current_metadata")


class AttentionMetadata:
    """The layout of one forward pass: the last `token_counts` tokens of each of `sequence_ids`, written to `slots`.

    Sequences with one new token come first, longest first. `windows` holds each layer's sliding window, or None.
    """

    def __init__(
        self,
        kv_cache: KVCache,
        sequence_ids: IndexArray,
        token_counts: IndexArray,
        slots: Tensor,
        windows: Sequence[int | None],
    ) -> None:
        self._kv_cache, self._slots, self._windows = kv_cache, slots, windows
        slot_table, lengths = kv_cache.get_slot_table(sequence_ids), kv_cache.lengths[sequence_ids]
        decode_count = int((token_counts == 1).sum())
        self._decode_table, self._decode_lengths = slot_table[:decode_count], lengths[:decode_count]
        self._prefills = [  # the new token count, the cached prefix length, and the slots of both if there is a prefix
            (count, length - count, build_slot_index(row[:length], slots.device) if length > count else None)
            for count, length, row in zip(token_counts.tolist(), lengths.tolist(), slot_table, strict=True)
            if count > 1
        ]
        self._masks: dict[tuple[int, int, int | None], Tensor] = {}
        self._buckets: dict[tuple[int | None, int, int], list[LengthBucket]] = {}
        self._layer_index = 0

    def compute_attention(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, softcap: float | None = None
    ) -> Tensor:
        """Cache `key` and `value` for the next layer, and return its attention. All are [tokens, heads, head_dim]."""
        start, window = len(self._decode_lengths), self._windows[self._layer_index]
        keys = self._kv_cache.write_states(2 * self._layer_index, self._slots, key)
        values = self._kv_cache.write_states(2 * self._layer_index + 1, self._slots, value)
        self._layer_index += 1
        if (layout := (window, query.shape[1], key.shape[1])) not in self._buckets:
            self._buckets[layout] = list(build_length_buckets(self._decode_table, self._decode_lengths, window, query))
        outputs = [
            bucket.compute_attention(query[bucket.rows], keys, values, scale, softcap)
            for bucket in self._buckets[layout]
        ]
        for count, prefix_length, slot_index in self._prefills:
            q, k, v = (states[None, start : start + count].transpose(1, 2) for states in (query, key, value))
            if slot_index is not None:
                k, v = keys[None, :, slot_index], values[None, :, slot_index]
            needs_mask = softcap or prefix_length or (window and window < count)
            mask = self._get_causal_mask(q, prefix_length, window) if needs_mask else None
            output = compute_dense_attention(q, k, v, mask, scale, softcap, is_causal=mask is None)
            outputs.append(output[0].transpose(0, 1))
            start += count
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)

    def _get_causal_mask(self, query: Tensor, prefix_length: int, window: int | None) -> Tensor:
        count = query.shape[2]
        if (mask_key := (count, prefix_length, window)) not in self._masks:
            masked = query.new_full((count, prefix_length + count), -inf)
            window_mask = masked.tril(prefix_length - window) if window else 0
            self._masks[mask_key] = masked.triu(prefix_length + 1) + window_mask
        return self._masks[mask_key]


def _run_packed_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """Adapt `AttentionMetadata.compute_attention` to transformers' attention interface."""
    if attention_mask is not None or any(options.get(name) is not None for name in ("s_aux", "position_bias", "alibi")):
        raise NotImplementedError("packed attention supports no attention mask, sink or position bias")
    q, k, v = (states[0].transpose(0, 1) for states in (query, key, value))
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    return current_metadata.get().compute_attention(q, k, v, scale, options.get("softcap"))[None], None


AttentionInterface.register(IMPLEMENTATION_NAME, _run_packed_attention)
