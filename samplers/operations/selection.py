"""Top-k and cumulative-weight selection without sorting the vocabulary.

Inputs are [B, K], and ties go to the lowest column. Rows keep very different numbers of entries, so the functions work
on ascending indices into the flattened rows.
"""

from functools import cached_property
from math import inf

import torch
import torch.nn.functional as F
from torch import Tensor

from samplerlab.samplers.operations import kernels
from samplerlab.samplers.operations.kernels import gather_flat

FLOAT32_MIN = torch.finfo(torch.float32).min
MAX_SORT_WIDTH = 1024  # rows up to this wide are cheaper to sort than to filter first
_GROUP_SIZE = 16
_MAX_GATHERED_FRACTION = 0.03  # of the groups; above it, scanning whole rows is faster than gathering
_BIN_COUNT, _BINS_PER_NAT = 2048, 64


class RaggedRows:
    """A selection of entries from [`row_count`, `width`] tensors, given by ascending `flat_indices`."""

    def __init__(self, flat_indices: Tensor, row_count: int, width: int) -> None:
        self.flat_indices, self._width = flat_indices, width
        offsets = torch.arange(0, (row_count + 1) * width, width, device=flat_indices.device)
        self._bounds = torch.searchsorted(flat_indices, offsets)
        self.counts = self._bounds.diff()  # [B]

    @cached_property
    def row_indices(self) -> Tensor:
        return kernels.repeat_row_indices(self.counts)

    @property
    def columns(self) -> Tensor:
        return self.flat_indices.sub(self.row_indices, alpha=self._width)

    def gather_entries(self, values: Tensor) -> Tensor:
        """Return the selected entries of `values` [B, K] as a flat tensor."""
        return gather_flat(values, self.flat_indices)

    def pad_entries(self, entries: Tensor, fill: float) -> Tensor:
        """Return the flat `entries` as left-aligned rows [B, max(1, longest count)], padded with `fill`."""
        if len(self.counts) == 1 and len(entries):
            return entries[None]
        padded_width, destinations = self._padded_layout
        padded = entries.new_full((len(self.counts) * padded_width,), fill)
        return padded.index_copy_(0, destinations, entries).view(-1, padded_width)

    @cached_property
    def _padded_layout(self) -> tuple[int, Tensor]:
        padded_width, device = max(1, int(self.counts.max())), self.counts.device
        shifts = torch.arange(0, len(self.counts) * padded_width, padded_width, device=device).sub_(self._bounds[:-1])
        destinations = torch.arange(len(self.flat_indices), device=device)
        return padded_width, destinations.add_(gather_flat(shifts, self.row_indices))


def compute_group_maxima(values: Tensor) -> Tensor:
    """Return the maxima [B, G] of groups of up to `_GROUP_SIZE` columns. Column c belongs to group c % G.

    They bound the row from both sides: no entry exceeds its group's maximum, and the k-th largest maximum is at most
    the k-th largest entry. In a row of up to `MAX_SORT_WIDTH` columns, each column is its own group.
    """
    if values.shape[1] <= MAX_SORT_WIDTH:
        return values
    group_count = -(-values.shape[1] // _GROUP_SIZE)
    full_strides, last_stride = values.tensor_split([(_GROUP_SIZE - 1) * group_count], 1)
    maxima = full_strides.unflatten(1, (-1, group_count)).amax(1)
    maxima[:, : last_stride.shape[1]].clamp_(min=last_stride)
    return maxima


def find_at_least(values: Tensor, threshold: Tensor, group_maxima: Tensor) -> Tensor:
    """Return the flat indices of the `values` that reach `threshold` [B, 1], reading only the groups that can."""
    (row_count, width), group_count = values.shape, group_maxima.shape[1]
    groups = kernels.find_true_indices(kernels.is_at_least(group_maxima, threshold))
    if group_count == width:
        return groups
    if len(groups) > row_count * group_count * _MAX_GATHERED_FRACTION:
        return kernels.find_true_indices(kernels.is_at_least(values, threshold))
    rows = groups.div(group_count, rounding_mode="trunc")
    strides = torch.arange(0, width, group_count, device=values.device)[:, None]
    columns = strides + (groups - rows * group_count)
    flat_indices = columns.clamp(max=width - 1).add_(rows * width)
    is_found = kernels.is_at_least(gather_flat(values, flat_indices), gather_flat(threshold, rows))
    is_found[-1] &= columns[-1] < width
    return kernels.sort_values(gather_flat(flat_indices, kernels.find_true_indices(is_found)))


def find_top_k(values: Tensor, k: int, group_maxima: Tensor) -> tuple[Tensor, Tensor]:
    """Return up to `k` largest `values` of each row, descending and padded with -inf, and their columns."""
    if k <= group_maxima.shape[1]:
        lower_bound = kernels.find_kth_largest(group_maxima, k).clamp(min=FLOAT32_MIN)
    else:
        lower_bound = values.new_full((len(values), 1), FLOAT32_MIN)
    found = RaggedRows(find_at_least(values, lower_bound, group_maxima), *values.shape)
    columns = found.pad_entries(found.columns, 0)
    sorted_values, order = found.pad_entries(found.gather_entries(values), -inf).sort(descending=True, stable=True)
    return sorted_values[:, :k], columns.gather(1, order[:, :k])


def select_prefix(
    distance: Tensor,
    weights: Tensor,
    target_weight: Tensor,
    *,
    include_crossing: bool = True,
    scores: Tensor | None = None,
) -> Tensor:
    """Return the mask of the shortest prefix, by ascending `distance`, whose `weights` reach `target_weight` [B, 1].

    Distances are in nats and non-negative. Entries at infinite distance are never selected. If `include_crossing` is
    false, the entry that takes the sum past the target is excluded. If the distances were rounded from `scores`, pass
    those to order the entries exactly, highest first.
    """
    row_count, width = distance.shape
    mask, is_undecided = torch.zeros_like(distance, dtype=torch.bool), distance < inf
    if width > MAX_SORT_WIDTH:  # a weight histogram finds the bin that contains the target; only that bin is sorted
        scaled_distance = (distance * _BINS_PER_NAT).clamp_(max=_BIN_COUNT - 1)
        histogram = weights.new_zeros(row_count, _BIN_COUNT).scatter_add_(1, scaled_distance.long(), weights)
        cumulative_weights = histogram.cumsum_(1)
        boundary_bin = torch.searchsorted(cumulative_weights, target_weight.contiguous(), right=not include_crossing)
        bin_start = boundary_bin.clamp_(max=_BIN_COUNT - 1).float()
        target_weight = target_weight - F.pad(cumulative_weights, (1, 0)).gather(1, boundary_bin)
        mask = ~kernels.is_at_least(scaled_distance, bin_start)
        is_undecided &= ~(mask | kernels.is_at_least(scaled_distance, bin_start + 1))
    flat_indices = kernels.find_true_indices(is_undecided)
    sort_keys = gather_flat(distance, flat_indices) if scores is None else -gather_flat(scores, flat_indices)
    is_selected = select_sparse_prefix(
        flat_indices // width, sort_keys, gather_flat(weights, flat_indices), target_weight, include_crossing
    )
    mask.view(-1)[flat_indices] = is_selected
    return mask


def select_sparse_prefix(
    row_indices: Tensor, distance: Tensor, weights: Tensor, target_weight: Tensor, include_crossing: bool
) -> Tensor:
    """Run `select_prefix` on a flat list of entries in row-major order. `row_indices` gives each entry's row."""
    order = kernels.sort_indices_by_group(row_indices, distance)
    # Fixed point lets all rows share one cumulative sum without rounding error. Weights are at most 1.
    scale = 2.0 ** (61 - len(row_indices).bit_length())
    cumulative_weights = F.pad(gather_flat(weights, order).mul_(scale).long().cumsum_(0), (1, 0))
    row_starts = torch.searchsorted(row_indices, torch.arange(len(target_weight), device=row_indices.device))
    scaled_targets = target_weight[:, 0].clamp(max=len(row_indices)).mul_(scale).ceil_().long()
    limits = gather_flat(gather_flat(cumulative_weights, row_starts) + scaled_targets, row_indices)
    is_selected = cumulative_weights[:-1] < limits if include_crossing else cumulative_weights[1:] <= limits
    return torch.empty_like(is_selected).scatter_(0, order, is_selected)
