import numpy as np
import pytest
import torch
from distributions import make_varied_logits

from samplerlab.samplers.candidates import Candidates
from samplerlab.samplers.operations import selection


@pytest.mark.parametrize("width", [5, 256, 257, 1000, 50257])
def test_selection_equals_a_full_sort(width):
    rows = make_varied_logits(width, seed=1)
    rows[0] *= 1e-7  # distinct logits whose gaps round to the same float32
    rows[0, width // 2] = 30
    candidates, order = Candidates(rows), np.argsort(-rows.double().numpy(), kind="stable")
    ranks, kept_mask = order.argsort(), rows.isfinite().numpy()
    for k in (1, 3, 100, 256, 257, 5000, torch.tensor([[2], [0], [700], [31], [10**6], [4]])):
        assert (candidates.compute_top_k_mask(k).numpy() == (ranks < np.asarray(k)) & kept_mask).all(), k
    for k in (1, 3, 100, 900):
        values, columns = selection.find_top_k(rows, k, selection.compute_group_maxima(rows))
        for row, count in enumerate(kept_mask.sum(1).clip(max=k)):
            assert columns[row, :count].tolist() == order[row, :count].tolist()
            assert values[row].tolist() == rows[row, order[row, : values.shape[1]]].tolist()
    integer_weights = np.random.default_rng(0).integers(1, 9, rows.shape)  # their sums are exact
    weights = torch.from_numpy(integer_weights * kept_mask).double()
    order = candidates.gaps.double().sort(stable=True).indices
    cumulative_weights = weights.gather(1, order).cumsum(1)
    for fraction in (0.001, 0.5, 0.999, 1):
        target_weight = (cumulative_weights[:, -1:] * fraction).ceil()
        for crossing, expected in (
            (True, cumulative_weights - weights.gather(1, order) < target_weight),
            (False, cumulative_weights <= target_weight),
        ):
            actual = selection.select_prefix(candidates.gaps, weights / 8, target_weight / 8, include_crossing=crossing)
            is_finite = rows.isfinite().gather(1, order)
            assert torch.equal(actual.gather(1, order), expected & is_finite), (fraction, crossing)


@pytest.mark.parametrize("width", [1025, 5000, 5008, 50_257])
def test_find_at_least_equals_a_scan_of_every_column(width):
    values = torch.randn(3, width, generator=torch.Generator().manual_seed(width))
    values[0, -1], values[1, 0], values[2] = 9, 9, -5
    for threshold in (torch.full((3, 1), level) for level in (10.0, 9.0, 3.5, 1.0)):
        actual = selection.find_at_least(values, threshold, selection.compute_group_maxima(values))
        assert torch.equal(actual, (values >= threshold).flatten().nonzero()[:, 0])
