"""Attention for a decode step: one query token per sequence, over that sequence's KV cache slots.

A *slot* holds one token's keys and values. A *store* is one layer's keys, or its values, for all slots.
"""

import warnings
from collections.abc import Iterator
from functools import cache
from math import inf

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from samplerlab.generation.backends.pytorch.kv_cache import IndexArray

_MAX_PADDING_SLOTS = 512  # on a CPU, this much padding costs as much as another bucket
_MAX_BUCKET_SLOTS = 2**17  # bounds a bucket's temporary tensors


class LengthBucket:
    """The sequences in `rows` of a batch, which have similar `lengths` and are padded to the longest."""

    def __init__(
        self, rows: slice, slot_table: IndexArray, lengths: IndexArray, window: int | None, query: Tensor
    ) -> None:
        self.rows = rows
        visible_counts = np.minimum(lengths, window or slot_table.shape[1])[:, None]
        columns = np.arange(visible_counts.max())
        if window:
            slots = np.take_along_axis(slot_table, lengths[:, None] - visible_counts + columns, 1)
        else:
            slots = slot_table[:, : len(columns)]
        self._mask = None
        if visible_counts.min() < len(columns):
            # Pad with the sequence's own first slot: a NaN in another sequence's slot would survive the additive mask.
            slots = np.where(columns < visible_counts, slots, slots[:, :1])
            self._mask = query.new_tensor(np.where(columns < visible_counts, 0, -inf))[:, None]
        self._slots = torch.as_tensor(slots, device=query.device)
        self._pattern: Tensor | None = None
        slot_index = build_slot_index(slots[0], query.device) if len(slots) == 1 else None
        self._slot_range = slot_index if isinstance(slot_index, slice) else None

    def compute_attention(
        self, query: Tensor, keys: Tensor, values: Tensor, scale: float, softcap: float | None
    ) -> Tensor:
        """Return the attention of `query` [rows, heads, head_dim] over the stores `keys` and `values`."""
        if self._slot_range:
            k, v = keys[None, :, self._slot_range], values[None, :, self._slot_range]
        elif query.is_cpu and query.dtype == torch.float32 and supports_sparse_attention():
            return self._compute_sparse_attention(query, keys, values, scale, softcap)
        else:
            k, v = (store[:, self._slots].transpose(0, 1) for store in (keys, values))
        # The query heads of one KV head become that head's query positions, so each key is read once.
        row_count, head_count, head_dim = query.shape
        grouped_query = query.view(row_count, k.shape[1], -1, head_dim)
        mask = None if self._mask is None else self._mask[:, None]
        return compute_dense_attention(grouped_query, k, v, mask, scale, softcap).reshape(row_count, head_count, -1)

    def _compute_sparse_attention(
        self, query: Tensor, keys: Tensor, values: Tensor, scale: float, softcap: float | None
    ) -> Tensor:
        """Return the attention of `query` over `keys` and `values`, which sparse matrix products read in place.

        On a CPU this is three times as fast as a gather.
        """
        row_count, head_count, head_dim = query.shape
        if self._pattern is None:
            kv_head_count, capacity, _ = keys.shape
            kv_heads = torch.arange(head_count, dtype=torch.int32, device="cpu") // (head_count // kv_head_count)
            columns = (self._slots[:, None] + kv_heads[:, None] * capacity).flatten()
            starts = torch.arange(0, len(columns) + 1, self._slots.shape[1], dtype=torch.int32, device="cpu")
            shape, zeros = (row_count * head_count, kv_head_count * capacity), query.new_zeros(len(columns))
            self._pattern = torch.sparse_csr_tensor(starts, columns, zeros, shape, device="cpu", check_invariants=False)
            self._starts, self._columns, self._scores = starts, columns, zeros.view(row_count, head_count, -1)
        pattern, queries = self._pattern, query.reshape(-1, head_dim)
        torch.sparse.sampled_addmm(pattern, queries, keys.view(-1, head_dim).T, beta=0, alpha=scale, out=pattern)
        weights = _compute_weights(self._scores, self._mask, softcap).view(-1)
        sums = torch.embedding_bag(values.flatten(0, 1), self._columns, self._starts, False, 0, False, weights, True)
        return sums[0].view(row_count, head_count, -1)


def build_slot_index(slots: IndexArray, device: torch.device) -> slice | Tensor:
    """Return an index that selects `slots` from a store. Consecutive slots give a slice, which needs no gather."""
    if (np.diff(slots) == 1).all():
        return slice(int(slots[0]), int(slots[-1]) + 1)
    return torch.as_tensor(slots, device=device)


def build_length_buckets(
    slot_table: IndexArray, lengths: IndexArray, window: int | None, query: Tensor
) -> Iterator[LengthBucket]:
    """Split sequences with decreasing `lengths` into buckets, so that a long sequence does not pad all the others."""
    visible_counts, start = np.minimum(lengths, window or slot_table.shape[1]), 0
    max_padding = _MAX_PADDING_SLOTS if query.is_cpu else _MAX_BUCKET_SLOTS  # on a GPU, launches cost more than padding
    while start < len(visible_counts):
        width = visible_counts[start]
        padding = (width - visible_counts[start:][: max(1, _MAX_BUCKET_SLOTS // width)]).cumsum()
        rows = slice(start, start + int(np.searchsorted(padding, max_padding, "right")))
        yield LengthBucket(rows, slot_table[rows], lengths[rows], window, query)
        start = rows.stop


def compute_dense_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    scale: float,
    softcap: float | None,
    *,
    is_causal: bool = False,
) -> Tensor:
    """Return the attention of `q` [B, heads, T, head_dim] over `k` and `v`, which may have fewer heads."""
    if (group_size := q.shape[1] // k.shape[1]) > 1 and (softcap or not q.is_cpu):  # some GPU kernels lack GQA
        k, v = k.repeat_interleave(group_size, 1), v.repeat_interleave(group_size, 1)
    if not softcap:
        use_gqa = q.shape[1] > k.shape[1]
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=is_causal, scale=scale, enable_gqa=use_gqa)
    return _compute_weights((q @ k.mT).mul_(scale), mask, softcap) @ v


def _compute_weights(scores: Tensor, mask: Tensor | None, softcap: float | None) -> Tensor:
    if softcap:
        scores = (scores / softcap).tanh_().mul_(softcap)
    return (scores if mask is None else scores + mask).softmax(-1)


@cache
def supports_sparse_attention() -> bool:
    """Check torch's sparse products against dense attention. They are in beta, and document sorted column indices."""
    slot_table, lengths = np.array([[2, 0, 1], [3, 2, 0]], np.int32), np.array([3, 2], np.int32)
    query, keys, values = torch.arange(96, dtype=torch.float32, device="cpu").sin().view(3, 2, 4, 4)
    bucket = LengthBucket(slice(0, 2), slot_table, lengths, None, query)
    k, v = keys[None, :, [3, 2]], values[None, :, [3, 2]]
    expected = compute_dense_attention(query[1:].view(1, 2, 2, 4), k, v, None, 0.5, None)
    try:
        with warnings.catch_warnings(action="ignore"):
            actual = bucket._compute_sparse_attention(query, keys, values, 0.5, None)[1]
    except (AttributeError, RuntimeError):
        return False
    return torch.allclose(actual, expected.view(4, 4), atol=1e-5)
