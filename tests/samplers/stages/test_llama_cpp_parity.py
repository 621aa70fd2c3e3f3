"""Parity with llama.cpp's library, from the outputs that scripts/record_llama_cpp.py recorded."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from distributions import assert_same_distribution, compute_softmax, run_batch
from scipy.stats import chi2_contingency
from toy_vocabulary import build_vocabulary

from samplerlab.samplers.chain import Chain

FIXTURE = Path(__file__).parents[1] / "fixtures" / "llama_cpp"
HEADER, *RUNS = json.loads(FIXTURE.with_suffix(".json").read_text())
VOCAB = build_vocabulary([bytes.fromhex(piece) for piece in HEADER["pieces"]])


@pytest.fixture(scope="module")
def recorded():
    """Each run's logits and llama.cpp's probabilities, one row per step, keyed by (chain, logit set, defect)."""
    with np.load(FIXTURE.with_suffix(".npz"), allow_pickle=False) as file:
        arrays = dict(file)
    results, remaining_changes = {}, arrays["changes"]
    for run in RUNS:
        rows = arrays[run["logits"]].take(range(run["steps"]), axis=0, mode="wrap")
        changes, remaining_changes = remaining_changes[: rows.size].reshape(rows.shape), remaining_changes[rows.size :]
        results[run["chain"], run["logits"], run["defect"]] = rows, compute_softmax(rows.astype(np.float64) + changes)
    return results


@pytest.mark.slow
@pytest.mark.parametrize("run", [run for run in RUNS if not run["defect"]], ids="{0[logits]}: {0[chain]}".format)
def test_every_step_gives_llama_cpps_distribution(run, recorded):
    sequence = Chain.parse(run["chain"]).start(run["prompt"], vocab=VOCAB if run["logits"] == "text" else None)
    rows, expected = recorded[run["chain"], run["logits"], None]
    for step, (row, expected_row, token) in enumerate(zip(rows, expected, run["tokens"], strict=True)):
        assert_same_distribution(
            sequence.probs(row), expected_row, rtol=5e-5, max_mismatch_rate=0.002, label=f"step {step}"
        )
        sequence.accept(token, row)


@pytest.mark.parametrize("logits", ["zipf", "gpt2", "smollm2"])
def test_xtc_is_the_mixture_of_llama_cpps_two_outcomes(logits, recorded):
    text = "top_k(30) | xtc({}, 0.04) | top_p(0.8) | temperature(1.3)"
    (rows, truncated), (_, untruncated) = (recorded[text.format(probability), logits, None] for probability in (1, 0))
    assert not np.allclose(truncated, untruncated)
    np.testing.assert_allclose(
        Chain.parse(text.format(0.3)).probs(rows), 0.3 * truncated + 0.7 * untruncated, rtol=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize("text", HEADER["tallies"])
def test_sequences_after_xtc_are_as_frequent_as_in_llama_cpp(text):
    """Mirostat's update depends on the sampled XTC branch, so this checks more than each step's mixture."""
    expected_counts, chain = HEADER["tallies"][text], Chain.parse(text)
    sequences = [chain.start(sample=sample) for sample in range(6000)]
    logits = torch.tensor(HEADER["tally_probs"]).log().expand(len(sequences), -1)
    for _ in next(iter(expected_counts)):
        distribution = run_batch(sequences, logits)
        tokens = distribution.draw_tokens()
        for sequence, token, feedback in zip(
            sequences, tokens[:, 0].tolist(), distribution.collect_feedback(tokens), strict=True
        ):
            sequence.append_token(token, feedback)
    actual_counts = Counter("".join(map(str, sequence.history.tokens)) for sequence in sequences)
    table = np.array([[expected_counts.get(key, 0), actual_counts[key]] for key in {*expected_counts, *actual_counts}])
    rare = table.sum(1) < 60
    pooled = np.vstack([table[~rare], table[rare].sum(0)]) if rare.any() else table
    assert chi2_contingency(pooled).pvalue > 1e-3


@pytest.mark.parametrize("run", [run for run in RUNS if "mask" in (run["defect"] or "")], ids="{0[defect]}".format)
def test_masked_tokens_distort_only_llama_cpps_result(run, recorded):
    rows, defective = recorded[run["chain"], run["logits"], run["defect"]]
    actual = Chain.parse(run["chain"]).probs(rows)
    np.testing.assert_allclose(actual, recorded[run["chain"], run["logits"], None][1], rtol=1e-4)
    assert np.abs(actual - defective).max() > 0.05


def test_a_huge_mirostat_count_keeps_every_token_where_llama_cpp_keeps_one(recorded):
    rows, defective = recorded["mirostat(100, 0.1)", "zipf", "mirostat overflow"]
    assert (np.count_nonzero(defective, axis=1) == 1).all()
    np.testing.assert_allclose(Chain.parse("mirostat(100, 0.1)").probs(rows), compute_softmax(rows), rtol=1e-5)
