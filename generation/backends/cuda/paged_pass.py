"""One forward pass on the paged KV cache: its inputs as one int32 buffer, and the layer operations that read it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from samplerlab.generation.backends.cuda import attention_kernels, layer_kernels
from samplerlab.generation.backends.pytorch.fused_llama import AttentionSpec, RmsNorm
from samplerlab.samplers.cuda.launch import launch_kernel

_NO_WINDOW = 2**30
_HEADS_PER_PROGRAM = 8
_MIN_DOT_SIZE = 16  # `tl.dot` takes nothing smaller
_PREFILL_QUERY_BLOCK = 64
_KEY_BLOCK_BYTES = 16384  # a few blocks of keys and of values must fit in shared memory


def _round_up_to_power_of_two(value: int) -> int:
    return 1 << (value - 1).bit_length()


def get_tile_length(spec: AttentionSpec) -> int:
    """Return how many consecutive prompt tokens one attention program takes."""
    return max(1, _PREFILL_QUERY_BLOCK // (spec.head_count // spec.kv_head_count))


class PassShape(NamedTuple):
    """The sizes that determine a forward pass's kernel launches. Passes with equal shapes replay one CUDA graph."""

    token_count: int  # with padding
    tile_count: int
    partition_count: int  # of each sequence's keys

    def split_inputs(self, buffer: Any) -> list[Any]:
        """Return views of the int32 `buffer`, an array or a tensor.

        They are the cache header (two int64), each token's id, position and offset in the slot table, each tile's first
        token with the end of the last, and the slot table. Each is 16-byte aligned, so kernels compile only once.
        """
        views, start = [], 0
        for length in (4, self.token_count, self.token_count, self.token_count, self.tile_count + 1):
            views.append(buffer[start : start + length])
            start += length + -length % 4
        return [*views, buffer[start:]]

    def pack_inputs(self, cache: Tensor, *sections: NDArray[np.integer]) -> NDArray[np.int32]:
        """Return the int32 buffer that `split_inputs` reads: the header for `cache`, followed by `sections`.

        The token positions that `sections` leaves unfilled are -1, which marks padding.
        """
        buffer = np.zeros(20 + 3 * self.token_count + self.tile_count + sections[-1].size, np.int32)
        header, *views = self.split_inputs(buffer)
        header.view(np.int64)[:] = cache.data_ptr(), cache.stride(1) * cache.itemsize
        views[1][:] = -1
        for view, section in zip(views, sections, strict=True):
            view[: section.size] = section.ravel()
        return buffer


class PagedPass:
    """The `LayerOperations` of `FusedLlama`, as Triton kernels. Nothing in it reads a value back to the host."""

    def __init__(self, shape: PassShape, inputs: Tensor, windows: Sequence[int | None]) -> None:
        self._shape, self._windows = shape, windows
        header, self.token_ids, self.positions, table_offsets, self._tile_starts, table = shape.split_inputs(inputs)
        self._addressing = (header.view(torch.int64), self.positions, table_offsets, table)

    def add_and_normalize(self, norm: RmsNorm, hidden: Tensor, update: Tensor | None = None) -> Tensor:
        return layer_kernels.add_and_normalize(hidden, update, norm.gain, norm.epsilon)

    def apply_activation(self, gate_up: Tensor, is_gelu: bool) -> Tensor:
        return layer_kernels.apply_activation(gate_up, is_gelu)

    def rotate_and_attend(self, spec: AttentionSpec, qkv: Tensor, rotations: Tensor) -> Tensor:
        token_count, tile_count, partition_count = self._shape
        head_count, kv_head_count, head_dim = spec.head_count, spec.kv_head_count, spec.head_dim
        dim_block = max(_MIN_DOT_SIZE, _round_up_to_power_of_two(head_dim))
        sizes = (head_count, kv_head_count, head_dim, dim_block)
        launch_kernel(
            attention_kernels.rotate_and_store_kernel,
            (token_count, -(-(head_count + 2 * kv_head_count) // _HEADS_PER_PROGRAM)),
            *(qkv, torch.view_as_real(rotations), spec.head_gains, *self._addressing),
            *(spec.layer_index, spec.head_epsilon, *sizes, _HEADS_PER_PROGRAM),
            num_warps=2,
        )
        output = partials = qkv.new_empty(token_count, head_count * head_dim)
        log_totals = None
        if partition_count > 1:
            partials = qkv.new_empty(token_count, head_count, partition_count, head_dim, dtype=torch.float32)
            log_totals = partials.new_empty(token_count, head_count, partition_count)
        query_count = head_count // kv_head_count * (1 if tile_count == token_count else get_tile_length(spec))
        query_block = max(_MIN_DOT_SIZE, _round_up_to_power_of_two(query_count))
        key_block = min(64, max(_MIN_DOT_SIZE, _KEY_BLOCK_BYTES // (dim_block * qkv.itemsize)))
        launch_kernel(
            attention_kernels.compute_attention_kernel,
            (tile_count, kv_head_count, partition_count),
            *(qkv, partials, log_totals, *self._addressing, self._tile_starts, spec.layer_index),
            *(self._windows[spec.layer_index] or _NO_WINDOW, spec.scale, spec.softcap, *sizes, query_block, key_block),
            num_stages=2,
        )
        if partition_count > 1:
            merge, grid = attention_kernels.merge_partitions_kernel, (token_count * head_count,)
            launch_kernel(merge, grid, partials, log_totals, output, head_dim, dim_block, partition_count, num_warps=1)
        return output
