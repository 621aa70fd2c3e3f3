import numpy as np
import pytest
from distributions import compute_softmax, make_varied_logits, run_batch

from samplerlab.samplers.chain import Chain


@pytest.mark.parametrize("name", ["mirostat", "mirostat_v2"])
@pytest.mark.parametrize("feedback", ["before", "after"])
def test_mirostat_updates_mu_from_the_surprisal_before_or_after_truncation(name, feedback):
    logits, sequence = make_varied_logits(300)[0], Chain.parse(f"{name}(2, 0.3, feedback={feedback!r})").start()
    for _ in range(10):
        mu, token = sequence.mu, sequence.sample(logits)
        probability = (compute_softmax(logits) if feedback == "before" else sequence.probs(logits))[token]
        sequence.accept(token)
        assert sequence.mu == pytest.approx(mu - 0.3 * (-np.log2(float(probability)) - 2), abs=1e-5)


@pytest.mark.parametrize("slope", [1, 1 - 1e-4, 1 + 1e-4])
def test_mirostat_takes_the_limit_at_a_zipf_exponent_of_one(slope):
    logits = -slope * np.log(np.arange(1, 1001))
    assert Chain.parse("mirostat(4)").trace(logits).kept.sum() == int(2**8 / np.log(1000))


def record_mu_traces(sequences, logits, steps=8):
    traces = [[sequence.mu] for sequence in sequences]
    for _ in range(steps):
        distribution = run_batch(sequences, logits.expand(len(sequences), -1))
        tokens = distribution.draw_tokens()
        for sequence, trace, token, feedback in zip(
            sequences, traces, tokens, distribution.collect_feedback(tokens), strict=True
        ):
            sequence.append_token(int(token), feedback)
            trace.append(sequence.mu)
    return traces


@pytest.mark.parametrize("name", ["mirostat", "mirostat_v2"])
def test_mirostat_state_is_not_shared_between_sequences(name):
    chain, logits = Chain.parse(f"{name}(3, 0.5)"), make_varied_logits(300)[0]
    [first] = record_mu_traces([chain.start(seed=1)], logits)
    [second] = record_mu_traces([chain.start(seed=2)], logits)
    together = record_mu_traces([chain.start(seed=1), chain.start(seed=2)], logits)
    [alone] = record_mu_traces([Chain.parse(str(chain)).start(seed=2)], logits)
    assert second[0] == 6 and first != second == alone and together[1] == pytest.approx(second)


def test_only_accept_updates_mu():
    sequence = Chain.parse("mirostat_v2(3, 0.1)").start()
    for mu in (6, 6.1, 6.2, 6.3):
        sequence.probs([0] * 4), sequence.trace([0] * 4), sequence.sample([0] * 4)
        assert sequence.mu == pytest.approx(mu)
        sequence.accept(sequence.sample([0] * 4))


@pytest.mark.parametrize(
    ("text", "token", "bits"), [("", 2, 3), ("top_k(2) |", 2, 3), ("xtc(0.9) | allow([1]) |", 0, 2)]
)
def test_forcing_a_removed_token_updates_mu_by_a_finite_amount(text, token, bits):
    for seed in range(10):
        sequence = Chain.parse(f"{text} mirostat_v2(0.6, 1)").start(seed=seed)
        sequence.accept(token, np.log([0.25, 0.5, 0.125, 0.125]))
        assert sequence.mu == pytest.approx(1.2 - (bits - 0.6), abs=1e-5)


def test_advancing_a_sequence_does_not_affect_its_copy():
    logits = np.log([0.5, 0.3, 0.15, 0.05])
    for seed in range(20):
        original = Chain.parse("xtc(0.5, 0.2) | mirostat_v2").start(seed=seed)
        token = original.sample(logits)
        clone = original.copy()
        original.accept(token)
        assert (clone.mu, clone.history.output_length) == (10, 0)
        clone.accept(token)
        assert clone.mu == original.mu
