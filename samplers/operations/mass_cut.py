"""Truncation by cumulative probability, as used by top-p and typical sampling.

A token's *gap* is the row's maximum logit minus its own. Its *weight*, exp(-gap), is its unnormalized probability.
"""

from collections.abc import Sequence
from math import inf
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor

from samplerlab.samplers.candidates import WEIGHT_TOLERANCE, Candidates, compute_weights
from samplerlab.samplers.operations import kernels, selection
from samplerlab.samplers.operations.kernels import gather_flat

if TYPE_CHECKING:
    from samplerlab.samplers.cuda.static_candidates import StaticCandidates

_GAP_MARGIN = 0.01  # in nats, far larger than any rounding error
_SAMPLE_STRIDE = 32
# Margins for the sampling error: the estimate aims at this fraction of the tail, then adds this many sampled tokens.
_TAIL_FRACTION, _EXTRA_SAMPLE_COUNT = 0.85, 6


def keep_mass(
    candidates: Candidates,
    target_masses: Sequence[float],
    min_keep: int,
    *,
    center: Tensor | None = None,
    include_crossing: bool = True,
) -> Candidates:
    """Keep the most probable tokens until their total probability reaches each row's entry of `target_masses`.

    With `center` [B, 1], tokens are ordered by the distance of their gap from it instead. At least max(`min_keep`, 1)
    tokens are kept. If `include_crossing` is false, the token that takes the total past the target is removed.
    """
    tolerance = 2 * WEIGHT_TOLERANCE * (-1 if include_crossing else 1)
    masses = [p + tolerance * p * (1 - p) for p in target_masses]
    target_weight = candidates.weight_sum * candidates.to_column(masses, candidates.weight_sum.dtype)
    needs_min_keep = min_keep > 1 or not include_crossing or min(target_masses) < 1e-30
    if candidates.is_static:
        min_count = max(min_keep, 1) if needs_min_keep else 0
        return cast("StaticCandidates", candidates).cut_by_mass(target_weight, min_count, center, include_crossing)
    if not needs_min_keep and (kept := _keep_mass_sparse(candidates, target_weight, center)):
        return kept
    distances = _compute_distances(candidates.gaps, center)
    weights = kernels.to_accumulator_dtype(candidates.weights)
    mask = selection.select_prefix(distances, weights, target_weight, include_crossing=include_crossing)
    if needs_min_keep:
        mask |= candidates.compute_nearest_mask(distances, max(min_keep, 1))
    return candidates.apply_mask(mask)


def _keep_mass_sparse(candidates: Candidates, target_weight: Tensor, center: Tensor | None) -> Candidates | None:
    """Truncate to `target_weight`, sorting only the tokens within an estimated gap. Return None if they are too many.

    The estimate affects only the speed: a row whose tokens within it miss the target is repeated with a safe bound.
    """
    row_count, width = candidates.logits.shape
    removed_weight = (candidates.weight_sum - target_weight).float().clamp_(min=0)
    # Tokens beyond this gap weigh less than `removed_weight` together, even if every token of the row is among them.
    safe_bound = -(removed_weight / width).log_()
    gap_bound = torch.minimum(safe_bound, _estimate_gap_bound(candidates, removed_weight))
    while True:
        max_gap = gap_bound if center is None else torch.maximum(gap_bound, 2 * center)
        flat_indices = candidates.find_within_gap(max_gap + _GAP_MARGIN)
        if len(flat_indices) > row_count * max(width // 8, selection.MAX_SORT_WIDTH):  # a histogram is faster
            return None
        found = selection.RaggedRows(flat_indices, row_count, width)
        row_indices = found.row_indices
        gaps = gather_flat(candidates.max_logit, row_indices).sub_(found.gather_entries(candidates.logits))
        distances = _compute_distances(gaps, None if center is None else gather_flat(center, row_indices))
        is_selected = selection.select_sparse_prefix(
            row_indices, distances, compute_weights(gaps), target_weight, include_crossing=True
        )
        kept_indices = gather_flat(flat_indices, kernels.find_true_indices(is_selected))
        # A row that rejects none of its tokens may not have reached the target.
        kept_counts = selection.RaggedRows(kept_indices, row_count, width).counts
        is_short = (kept_counts == found.counts)[:, None] & (gap_bound < safe_bound)
        if not is_short.any():
            return candidates.select_entries(kept_indices)
        gap_bound = safe_bound.where(is_short, gap_bound)


def _compute_distances(gaps: Tensor, center: Tensor | None) -> Tensor:
    return gaps if center is None else (gaps - center).abs_()


def _estimate_gap_bound(candidates: Candidates, removed_weight: Tensor) -> Tensor:
    """Return a gap [B, 1] beyond which the tokens probably weigh less than `removed_weight`, from a sample of them."""
    if candidates.logits.shape[1] <= selection.MAX_SORT_WIDTH:
        return torch.full_like(candidates.max_logit, inf)
    gaps = candidates.max_logit - kernels.sort_values(candidates.logits[:, ::_SAMPLE_STRIDE])
    tail_weights = compute_weights(gaps).cumsum_(1)
    tail_counts = torch.searchsorted(tail_weights, removed_weight * (_TAIL_FRACTION / _SAMPLE_STRIDE))
    return gaps.gather(1, tail_counts.sub_(_EXTRA_SAMPLE_COUNT).clamp_(min=0))
