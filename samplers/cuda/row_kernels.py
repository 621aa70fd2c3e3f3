"""Reductions over rows of contiguous float32 logits [B, V]: statistics, top-k, the draw, and rank with kept mass.

A row is split into groups of `GROUP_SIZE` columns. Each group's maximum is computed once with the
statistics, and lets the other kernels skip the groups that cannot matter. Ties go to the lowest column. A row that is
empty or holds NaN gives arbitrary values, but always columns in range. Per-row inputs are often unaligned views, so the
kernels are not specialized on them, which would compile each again.

A *tile* is the `GROUPS_PER_TILE` consecutive groups that one Triton program processes. A token's *gap* is the row's
maximum logit minus its own, and its *weight* is exp(-gap).
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from samplerlab.samplers import candidates, gumbel_noise
from samplerlab.samplers.cuda.launch import launch_kernel

GROUP_SIZE = tl.constexpr(256)
GROUPS_PER_TILE = tl.constexpr(16)
INFINITY = tl.constexpr(float("inf"))
_BITS_PER_NAT = tl.constexpr(candidates.BITS_PER_NAT)
_MULTIPLIER_1, _MULTIPLIER_2, _MULTIPLIER_3 = (tl.constexpr(value % 2**32) for value in gumbel_noise.HASH_MULTIPLIERS)


class RowStatistics(NamedTuple):
    """The properties of `Candidates` with the same names."""

    max_logit: Tensor
    min_surprisal: Tensor
    mean_gap: Tensor
    weight_sum: Tensor
    weighted_gap_sum: Tensor
    count: Tensor  # type: ignore[assignment]
    group_maxima: Tensor  # [B, groups], in column order


@triton.jit
def compute_weights(gaps):
    return tl.exp2(gaps * -_BITS_PER_NAT)


@triton.jit
def _locate_tile(width):
    """Return this program's row, its groups, their columns, and the number of groups in a row."""
    groups = tl.program_id(1) * GROUPS_PER_TILE + tl.arange(0, GROUPS_PER_TILE)
    columns = groups[:, None] * GROUP_SIZE + tl.arange(0, GROUP_SIZE)[None, :]
    return tl.program_id(0).to(tl.int64), groups, columns, tl.cdiv(width, GROUP_SIZE)


@triton.jit
def _load_maxima(maxima, row, groups, group_count):
    return tl.load(maxima + row * group_count + groups, mask=groups < group_count, other=-INFINITY)


@triton.jit
def reduce_groups_kernel(logits, maxima, sums, width):
    """Write each group's maximum, and to `sums` [B, 3, groups] its weight, weight times gap, and kept token count."""
    row, groups, columns, group_count = _locate_tile(width)
    values = tl.load(logits + row * width + columns, mask=columns < width, other=-INFINITY)
    maximum = tl.max(values, 1)
    gaps = tl.where(maximum == -INFINITY, 0.0, maximum)[:, None] - values
    weights, in_range = compute_weights(gaps), groups < group_count
    tl.store(maxima + row * group_count + groups, maximum, mask=in_range)
    target = sums + row * 3 * group_count + groups
    tl.store(target, tl.sum(weights.to(tl.float64), 1), mask=in_range)
    tl.store(target + group_count, tl.sum(weights * tl.where(gaps < INFINITY, gaps, 0.0), 1), mask=in_range)
    tl.store(target + 2 * group_count, tl.sum((values > -INFINITY).to(tl.float32), 1), mask=in_range)


@triton.jit(do_not_specialize=["row_count", "group_count"])
def reduce_rows_kernel(maxima, sums, float32s, float64s, counts, row_count, group_count, BLOCK: tl.constexpr):
    """Combine a row's groups. `float32s` [3, B] and `float64s` [2, B] follow the order of `RowStatistics`."""
    row, groups = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    maximum, source = _load_maxima(maxima, row, groups, group_count), sums + row * 3 * group_count + groups
    weight = tl.load(source, mask=groups < group_count, other=0.0)
    weighted_gap = tl.load(source + group_count, mask=groups < group_count, other=0.0)
    count = tl.load(source + 2 * group_count, mask=groups < group_count, other=0.0)
    max_logit = tl.max(maximum, 0)
    offset = tl.where(maximum == -INFINITY, 0.0, max_logit.to(tl.float64) - maximum.to(tl.float64))
    scale = tl.exp(-offset)
    total, total_gap = tl.sum(weight * scale, 0), tl.sum((weighted_gap + weight * offset) * scale, 0)
    tl.store(
        float32s + row, tl.where(total == total, max_logit, total.to(tl.float32))
    )  # `tl.max` drops NaN; a sum keeps it
    tl.store(float32s + row_count + row, tl.log(total))
    tl.store(float32s + 2 * row_count + row, total_gap / total)
    tl.store(float64s + row, total)
    tl.store(float64s + row_count + row, total_gap)
    tl.store(counts + row, tl.sum(count, 0).to(tl.int64))


@triton.jit(do_not_specialize=["maxima", "k"])
def find_largest_kernel(logits, maxima, top_values, top_columns, width, k, BLOCK: tl.constexpr):
    """Write a row's `k` largest logits to `top_values` in descending order, and their columns to `top_columns`.

    Each iteration takes the best remaining token of the best group, and lowers that group's maximum.
    """
    row, groups, group_count = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK), tl.cdiv(width, GROUP_SIZE)
    maximum = _load_maxima(maxima, row, groups, group_count)
    best, column = INFINITY, -1
    for rank in range(k):
        previous = best
        best = tl.max(maximum, 0)
        group = tl.min(tl.where(maximum == best, groups, group_count - 1), 0)
        columns = group * GROUP_SIZE + tl.arange(0, GROUP_SIZE)
        values = tl.load(logits + row * width + columns, mask=columns < width, other=-INFINITY)
        last_taken = tl.where(best < previous, -1, column)  # among the tokens with the value `best`
        column = tl.minimum(tl.min(tl.where((values == best) & (columns > last_taken), columns, width), 0), width - 1)
        tl.store(top_values + row * k + rank, best)
        tl.store(top_columns + row * k + rank, column)
        remaining = (values < best) | ((values == best) & (columns > column))
        maximum = tl.where(groups == group, tl.max(tl.where(remaining, values, -INFINITY), 0), maximum)


@triton.jit
def _generate_exponential_noise(key, token_ids):
    """Return `generate_exponential_noise` of `token_ids`, for the two int32 words that `key` points to."""
    first, second = tl.load(key).to(tl.uint32, bitcast=True), tl.load(key + 1).to(tl.uint32, bitcast=True)
    bits = (token_ids.to(tl.uint32) ^ first) * _MULTIPLIER_1
    bits = ((bits ^ (bits >> 16)) + second) * _MULTIPLIER_2
    bits = (bits ^ (bits >> 15)) * _MULTIPLIER_3
    uniform = tl.minimum(((bits >> 1).to(tl.float32) + 0.5) * 2.0**-31, 1 - 2.0**-24)
    complement = 1 - uniform  # Kahan's log1p: the quotient cancels the rounding of this difference
    return tl.where(complement == 1, uniform, -tl.log(complement) * (uniform / (1 - complement)))


@triton.jit(do_not_specialize=["maxima", "max_logits"])
def draw_tiles_kernel(logits, maxima, max_logits, keys, tile_scores, tile_columns, width):
    """Write each tile's largest Gumbel-max score to `tile_scores`, and its column to `tile_columns`."""
    row, groups, columns, group_count = _locate_tile(width)
    maximum = _load_maxima(maxima, row, groups, group_count)
    best, column = 0.0, 0
    if tl.max(maximum, 0) > -INFINITY:
        mask = (columns < width) & (maximum > -INFINITY)[:, None]
        weights = compute_weights(tl.load(max_logits + row) - tl.load(logits + row * width + columns, mask, -INFINITY))
        scores = weights / _generate_exponential_noise(keys + 2 * row, columns)
        best = tl.max(scores)
        column = tl.minimum(tl.min(tl.where(scores == best, columns, width)), width - 1)
    tile = row * tl.num_programs(1) + tl.program_id(1)
    tl.store(tile_scores + tile, best)
    tl.store(tile_columns + tile, column)


@triton.jit(do_not_specialize=["maxima", "max_logits", "min_surprisals", "kept_maxima", "tokens"])
def compare_tiles_kernel(logits, maxima, max_logits, min_surprisals, kept_logits, kept_maxima, tokens, sums, width):
    """Write to `sums` [B, tiles, 2] how many logits rank above the token's, and the probability of the kept tokens."""
    row, groups, columns, group_count = _locate_tile(width)
    token = tl.load(tokens + row)
    token_logit = tl.load(logits + row * width + token)
    has_kept = _load_maxima(kept_maxima, row, groups, group_count) > -INFINITY
    is_needed = has_kept | (_load_maxima(maxima, row, groups, group_count) >= token_logit)
    values = tl.load(logits + row * width + columns, (columns < width) & is_needed[:, None], -INFINITY)
    kept = tl.load(kept_logits + row * width + columns, (columns < width) & has_kept[:, None], -INFINITY) > -INFINITY
    probs = compute_weights(tl.load(max_logits + row) - values + tl.load(min_surprisals + row))
    target = sums + 2 * (row * tl.num_programs(1) + tl.program_id(1))
    tl.store(target, tl.sum(tl.where(columns < token, values >= token_logit, values > token_logit).to(tl.float32)))
    tl.store(target + 1, tl.sum(tl.where(kept, probs, 0.0)))


def _get_tile_grid(logits: Tensor) -> tuple[int, int]:
    row_count, width = logits.shape
    return row_count, -(-width // (GROUP_SIZE.value * GROUPS_PER_TILE.value))


def _get_group_block(group_count: int) -> int:
    """Return a power of two that holds `group_count` maxima. One size serves vocabularies of up to 131,072 tokens."""
    return max(512, 1 << (group_count - 1).bit_length())


def compute_statistics(logits: Tensor) -> RowStatistics:
    row_count, width = logits.shape
    group_count = -(-width // GROUP_SIZE.value)
    maxima = logits.new_empty(row_count, group_count)
    sums = logits.new_empty(row_count, 3, group_count, dtype=torch.float64)
    launch_kernel(reduce_groups_kernel, _get_tile_grid(logits), logits, maxima, sums, width, num_warps=8)
    float32s, float64s = logits.new_empty(3, row_count, 1), sums.new_empty(2, row_count, 1)
    counts = logits.new_empty(row_count, 1, dtype=torch.int64)
    block = _get_group_block(group_count)
    launch_kernel(
        reduce_rows_kernel, (row_count,), maxima, sums, float32s, float64s, counts, row_count, group_count, block
    )
    return RowStatistics._make([*float32s.unbind(), *float64s.unbind(), counts, maxima])


def find_largest(logits: Tensor, maxima: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return each row's `k` largest logits in descending order, and their columns. Short rows end in -inf."""
    row_count, width = logits.shape
    values, columns = logits.new_empty(row_count, k), logits.new_empty(row_count, k, dtype=torch.int64)
    block = _get_group_block(maxima.shape[1])
    launch_kernel(find_largest_kernel, (row_count,), logits, maxima, values, columns, width, k, block, num_warps=1)
    return values, columns


def draw_columns(logits: Tensor, maxima: Tensor, max_logit: Tensor, keys: Tensor) -> Tensor:
    """Return the column [B, 1] that `sample_gumbel_max` draws, given int32 noise `keys` [B, 2]."""
    grid = _get_tile_grid(logits)
    scores, columns = logits.new_empty(grid), logits.new_empty(grid, dtype=torch.int64)
    launch_kernel(
        draw_tiles_kernel, grid, logits, maxima, max_logit, keys, scores, columns, logits.shape[1], num_warps=8
    )
    return columns.gather(1, scores.argmax(1, keepdim=True))


def compare_rows(model: candidates.Candidates, kept: candidates.Candidates, tokens: Tensor) -> Tensor:
    """Return [B, 2]: how many of `model`'s tokens rank above `tokens`, and its probability of the tokens in `kept`."""
    grid, width = _get_tile_grid(model.logits), model.logits.shape[1]
    sums = model.logits.new_empty(*grid, 2)
    inputs = (
        model.logits,
        model.group_maxima,
        model.max_logit,
        model.min_surprisal,
        kept.logits,
        kept.group_maxima,
        tokens.contiguous(),
    )
    launch_kernel(compare_tiles_kernel, grid, *inputs, sums, width, num_warps=8)
    return sums.sum(1)
