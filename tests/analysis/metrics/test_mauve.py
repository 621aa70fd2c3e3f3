from math import isnan

import numpy as np
import pytest
import torch
from scipy.special import beta

from samplerlab.analysis.metrics.features import FeatureExtractor
from samplerlab.analysis.metrics.mauve import compute_frontier_area, compute_mauve


def sample_features(shift, seed):
    return np.random.default_rng(seed).normal(size=(200, 8)) + shift


def test_frontier_area_matches_closed_forms():
    assert compute_frontier_area(np.array([0.3, 0.7]), np.array([0.3, 0.7])) == pytest.approx(1)
    # With no overlap the curve is (w^5, (1 - w)^5).
    assert compute_frontier_area(np.array([1.0, 0]), np.array([0, 1.0])) == pytest.approx(5 * beta(5, 6), rel=0.05)


def test_mauve_decreases_with_distribution_shift():
    scores = [compute_mauve(sample_features(0, 0), sample_features(shift, 1), 0) for shift in (0, 0.5, 3)]
    assert scores[0] > 0.9 > scores[1] > 0.1 > scores[2]
    assert compute_mauve(sample_features(0, 0), sample_features(0.5, 1), 0) == scores[1]


def test_degenerate_features():
    assert compute_mauve(np.ones((30, 4)), np.ones((30, 4))) == pytest.approx(1)
    assert compute_mauve(np.ones((30, 4)), -np.ones((30, 4))) < 0.01
    assert isnan(compute_mauve(sample_features(0, 0), np.full((200, 8), np.nan)))
    with pytest.raises(ValueError, match="same d"):
        compute_mauve(np.ones((30, 4)), np.ones((30, 5)))


@pytest.mark.slow
def test_batched_features_equal_unbatched_last_hidden_states():
    from transformers import AutoModel

    extractor = FeatureExtractor(device="cpu")
    texts = ["A short one.", "", "This text is a good deal longer than the limit that it is given.", "A short one."]
    features, reference_model = (
        extractor(texts, max_tokens=8),
        AutoModel.from_pretrained(extractor.network.name_or_path),
    )
    assert np.isnan(features[1]).all()
    for index in (0, 2, 3):
        with torch.inference_mode():
            states = reference_model(torch.tensor([extractor.tokenizer.encode(texts[index])[:8]])).last_hidden_state
        np.testing.assert_allclose(features[index], states[0, -1], rtol=1e-3, atol=1e-3)


def test_directory_without_a_model_is_rejected(tmp_path):
    with pytest.raises(ValueError, match="MAUVE's features"):
        FeatureExtractor(str(tmp_path))
