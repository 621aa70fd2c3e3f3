import numpy as np
import pytest

import samplerlab as sl
from samplerlab.analysis.views.figures.distribution import plot_cumulative_probability, plot_token_probabilities


def test_bar_chart_separates_equal_labels_escapes_markup_and_aggregates_remaining_tokens():
    pieces = [b"7", b"2024", b"the", b"the", b"<s>", b'&lt;"', *[b"x"] * 30]
    trace = sl.Chain.parse("top_k(20) | top_k(3)").trace(-0.1 * np.arange(len(pieces)))
    chain, model, labels, notes = plot_token_probabilities(
        trace, np.arange(len(pieces)), sl.Vocabulary(pieces, list), "#000"
    )["data"]
    assert labels["text"][:6] == ["7", "2024", "the", "the", "&lt;s&gt;", '&amp;lt;"'] and labels["y"] == list(
        range(16)
    )
    assert labels["text"][-2:] == ["16 more", "6 more"] and "cut by top_k" in notes["text"][3]
    assert (sum(chain["x"]), sum(model["x"])) == pytest.approx((1, 1), abs=1e-4)


def test_cumulative_curve_sums_probabilities_by_model_rank():
    logits = np.random.default_rng(1).normal(size=3000) * 2
    trace, order = sl.Chain.parse("typical(0.5)").trace(logits), np.argsort(-logits)
    for line, probs in zip(
        plot_cumulative_probability(trace, order, "#000", 100)["data"][1:],
        (trace.model_probs, trace.probs),
        strict=True,
    ):
        assert line["y"] == pytest.approx(probs[order].cumsum()[np.array(line["x"]) - 1], abs=1e-4)
