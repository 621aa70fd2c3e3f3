"""Truncation by rank or by probability mass without sorting, for contiguous float32 logits [B, V].

One program processes one row. Each token has a sort key and a weight. The program bisects for the key at which the
cumulative weight, in ascending key order, reaches the row's target. After each pass the bounds snap to actual keys,
and once few tokens lie between them those are compacted, so that the remaining passes are short.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from samplerlab.samplers.cuda.launch import launch_kernel
from samplerlab.samplers.cuda.row_kernels import INFINITY, compute_weights

_BLOCK = tl.constexpr(8192)
_COMPACT_SIZE = tl.constexpr(4096)
_WARP_COUNT = 32
_FLOAT32_MAX = tl.constexpr(torch.finfo(torch.float32).max)
_FIRST_STEP = tl.constexpr(7.0)  # the first pivot's offset in nats; most rows keep only keys below it


@triton.jit
def _load_tokens(source, columns, length, max_logit, center, BY_LOGIT: tl.constexpr, BY_MASS: tl.constexpr):
    """Return the logits at `columns`, their keys and their weights. A removed token's key is infinite."""
    values = tl.load(source + columns, mask=columns < length, other=-INFINITY)
    keys = -values if BY_LOGIT else tl.abs(max_logit - values - center)
    weights = compute_weights(max_logit - values) if BY_MASS else tl.full(values.shape, 1.0, tl.float32)
    return values, keys, weights


@triton.jit
def _search_keys(
    source,
    length,
    max_logit,
    center,
    target_weight,
    crossing,
    low,
    high,
    weight_below,
    count,
    BY_LOGIT: tl.constexpr,
    BY_MASS: tl.constexpr,
    BLOCK: tl.constexpr,
    STOP_COUNT: tl.constexpr,
):
    """Bisect the key range [`low`, `high`] for the key at which the cumulative weight reaches `target_weight`.

    It stops when the bounds are equal, or when `count`, a bound on the tokens between them, is at most `STOP_COUNT`.
    """
    step, next_step = _FIRST_STEP, 2.0
    while (low < high) & (count > STOP_COUNT):
        pivot = tl.minimum(0.5 * low + 0.5 * high, low + step)
        pivot = tl.where(pivot < high, tl.maximum(pivot, low), low)
        step, next_step = next_step, 2 * next_step
        left_weights, left_counts = tl.zeros([BLOCK], tl.float64), tl.zeros([BLOCK], tl.int32)
        left_maxima, right_minima = tl.full([BLOCK], -INFINITY, tl.float32), tl.full([BLOCK], INFINITY, tl.float32)
        for start in range(0, length, BLOCK):
            _, keys, weights = _load_tokens(
                source, start + tl.arange(0, BLOCK), length, max_logit, center, BY_LOGIT, BY_MASS
            )
            is_left = (low <= keys) & (keys <= pivot)
            if BY_MASS:
                left_weights += tl.where(is_left, weights, 0.0).to(tl.float64)
            left_counts += is_left.to(tl.int32)
            left_maxima = tl.maximum(left_maxima, tl.where(is_left, keys, -INFINITY))
            right_minima = tl.minimum(right_minima, tl.where(keys > pivot, keys, INFINITY))
        left_count = tl.sum(left_counts, 0)
        weight = weight_below + (tl.sum(left_weights, 0) if BY_MASS else left_count.to(tl.float64))
        if (weight > target_weight) | ((weight == target_weight) & crossing):
            high, count = tl.max(left_maxima, 0), left_count
        else:
            low, weight_below, count = tl.min(right_minima, 0), weight, count - left_count
    return low, high, weight_below, count


@triton.jit(do_not_specialize=["max_logits", "centers", "has_centers", "keeps_crossing"])
def cut_rows_kernel(
    logits,
    output,
    max_logits,
    centers,
    targets,
    width,
    has_centers,
    keeps_crossing,
    BY_LOGIT: tl.constexpr,
    BY_MASS: tl.constexpr,
):
    row, offsets = tl.program_id(0).to(tl.int64), tl.arange(0, _BLOCK)
    source, destination, crossing = logits + row * width, output + row * width, keeps_crossing != 0
    max_logit, center, target_weight = (
        tl.load(max_logits + row),
        tl.load(centers + row, has_centers != 0, 0.0),
        tl.load(targets + row),
    )
    low = -max_logit if BY_LOGIT else tl.zeros([], tl.float32)
    high, weight_below, count = tl.full([], _FLOAT32_MAX, tl.float32), tl.zeros([], tl.float64), tl.zeros([], tl.int32)
    low, high, weight_below, count = _search_keys(
        source, width, max_logit, center, target_weight, crossing, low, high, weight_below, count + width,
        BY_LOGIT, BY_MASS, _BLOCK, _COMPACT_SIZE,
    )  # fmt: skip
    if low < high:  # the output row is the scratch buffer for the undecided tokens
        length = 0
        for start in range(0, width, _BLOCK):
            values, keys, _ = _load_tokens(source, start + offsets, width, max_logit, center, BY_LOGIT, BY_MASS)
            undecided = ((low <= keys) & (keys <= high)).to(tl.int32)
            tl.store(destination + length + tl.cumsum(undecided, 0) - 1, values, mask=undecided != 0)
            length += tl.sum(undecided, 0)
        tl.debug_barrier()
        low, high, weight_below, count = _search_keys(
            destination, length, max_logit, center, target_weight, crossing, low, high, weight_below, length,
            BY_LOGIT, BY_MASS, _COMPACT_SIZE, 0,
        )  # fmt: skip
        tl.debug_barrier()
    # Tokens with the key `high` are kept up to this column.
    last_column = tl.where((count == 0) | ((count == 1) & crossing & (weight_below < target_weight)), width, -1)
    if count > 1:
        for start in range(0, width, _BLOCK):
            _, tie_keys, weights = _load_tokens(source, start + offsets, width, max_logit, center, BY_LOGIT, BY_MASS)
            tied_weights = tl.where(tie_keys == high, weights, 0.0).to(tl.float64)
            running = weight_below + tl.cumsum(tied_weights, 0)
            is_kept = (tie_keys == high) & tl.where(
                crossing, running - tied_weights < target_weight, running <= target_weight
            )
            last_column = tl.maximum(last_column, tl.max(tl.where(is_kept, start + offsets, -1), 0))
            weight_below += tl.sum(tied_weights, 0)
    for start in range(0, width, _BLOCK):
        columns = start + offsets
        row_values, row_keys, _ = _load_tokens(source, columns, width, max_logit, center, BY_LOGIT, BY_MASS)
        survives = (row_keys < high) | ((row_keys == high) & (columns <= last_column))
        tl.store(destination + columns, tl.where(survives, row_values, -INFINITY), mask=columns < width)


def cut_rows(
    logits: Tensor,
    max_logit: Tensor,
    target_weight: Tensor,
    *,
    by_mass: bool,
    center: Tensor | None = None,
    crossing: bool = True,
) -> Tensor:
    """Return `logits` with -inf outside the shortest prefix whose weights reach `target_weight`, float64 [B, 1].

    Tokens are ordered by logit or, with `center`, by the distance of their gap below `max_logit` from `center`. A
    token's weight is exp(-gap) if `by_mass`, and else 1. Without `crossing`, the token that passes the target is cut.
    """
    output = torch.empty_like(logits)
    inputs = (
        max_logit,
        max_logit if center is None else center,
        target_weight,
        logits.shape[1],
        int(center is not None),
        int(crossing),
    )
    by_logit = center is None and not by_mass
    launch_kernel(cut_rows_kernel, (len(logits),), logits, output, *inputs, by_logit, by_mass, num_warps=_WARP_COUNT)
    return output
