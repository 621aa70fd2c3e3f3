"""Sampled tokens follow their probabilities. Seeds are fixed, so the statistical tests are deterministic."""

import struct
from hashlib import blake2b

import numpy as np
import pytest
import torch
from distributions import compute_softmax
from scipy.stats import chi2_contingency, chisquare, kstest

from samplerlab.samplers import gumbel_noise
from samplerlab.samplers.chain import Chain
from samplerlab.samplers.gumbel_noise import NoiseGenerator

SIGNIFICANCE_LEVEL = 1e-4
KEY_FACTORIES = {
    "seeds": lambda n: NoiseGenerator(n, [1, 2], 0).derive_key(0, 0),
    "samples": lambda n: NoiseGenerator(0, [1, 2], n).derive_key(0, 0),
    "prompts": lambda n: NoiseGenerator(0, [1, n], 0).derive_key(0, 0),
    "positions": lambda n: NoiseGenerator(0, [1, 2], 0).derive_key(n, 0),
    "streams": lambda n: NoiseGenerator(0, [1, 2], 0).derive_key(n // 2, n % 2),
}


def make_keys(varied_input, count):
    return [KEY_FACTORIES[varied_input](n) for n in range(count)]


def assert_frequencies(tokens, probs):
    counts = np.bincount(np.ravel(tokens), minlength=len(probs))
    assert not counts[probs == 0].any()
    assert chisquare(counts[probs > 0], probs[probs > 0] / probs.sum() * counts.sum()).pvalue > SIGNIFICANCE_LEVEL


def assert_independent(first, second):
    table = np.zeros((first.max() + 1, second.max() + 1))
    np.add.at(table, (first, second), 1)
    assert chi2_contingency(table).pvalue > SIGNIFICANCE_LEVEL


def compute_reference_noise(seed, prompt, sample, position, stream, token):
    def pack_integers(*numbers):
        return b"".join(number.to_bytes(8, "little") for number in numbers)

    sequence_key = blake2b(pack_integers(seed, sample, *prompt), digest_size=16).digest()
    first, second = struct.unpack(
        "<II", blake2b(sequence_key + pack_integers(position, stream), digest_size=8).digest()
    )
    bits = (token ^ first) * 0x9E3779B1 % 2**32
    bits = ((bits ^ bits >> 16) + second) * 0x7FEB352D % 2**32
    bits = (bits ^ bits >> 15) * 0x846CA68B % 2**32
    return min(((bits >> 1) + 0.5) / 2**31, 1 - 2**-24)


@pytest.mark.parametrize(
    "hash_inputs", [(0, [], 0, 0, 0), (7, [5, 50256], 3, 11, 1), (2**64 - 1, [0], 2**31 - 1, 10**6, 0)]
)
def test_the_noise_matches_the_reference_hash(hash_inputs):
    ids = [*range(300), 50256, 262143, 2**31 - 1]
    noise = gumbel_noise.generate_uniform_noise(
        [NoiseGenerator(*hash_inputs[:3]).derive_key(*hash_inputs[3:])], torch.tensor(ids)
    )[0]
    np.testing.assert_allclose(noise, [compute_reference_noise(*hash_inputs, token) for token in ids], rtol=2**-23)


def test_a_draw_is_the_argmax_of_log_probability_plus_gumbel_noise():
    logits, sequence = np.random.default_rng(0).normal(size=40), Chain.parse("top_k(9)").start([4, 2], 7, sample=3)
    kept = np.argsort(-logits)[:9].tolist()
    for position in range(30):
        gumbel = [-np.log(-np.log1p(-compute_reference_noise(7, [4, 2], 3, position, 0, token))) for token in kept]
        assert sequence.sample(logits) == kept[np.argmax(logits[kept] + gumbel)]
        sequence.accept(0)


def test_the_extremes_of_the_hash_stay_inside_the_unit_interval_and_draw_a_kept_token():
    """With a first key of 0, the hash of token 0 depends only on the second key, so it can be inverted."""
    extremes = []
    for target in (0, 2**32 - 1):
        bits = target * pow(0x846CA68B, -1, 2**32) % 2**32
        second = (bits ^ bits >> 15 ^ bits >> 30) * pow(0x7FEB352D, -1, 2**32) % 2**32
        extremes.append((0, (second + 2**31) % 2**32 - 2**31))
    assert gumbel_noise.generate_uniform_noise(extremes, torch.tensor([0]))[:, 0].tolist() == [2**-32, 1 - 2**-24]
    assert gumbel_noise.sample_gumbel_max(extremes, torch.tensor([[0.0, 1.0], [1.0, 0.0]])).tolist() == [[1], [0]]


@pytest.mark.slow
@pytest.mark.parametrize("varied_input", KEY_FACTORIES)
def test_draws_match_the_probabilities_and_are_independent_across_keys(varied_input):
    probs = np.array([0.4, 0, 0.25, 0.2, 0.1, 0.04, 0.009, 0.001])
    tokens = gumbel_noise.sample_gumbel_max(
        make_keys(varied_input, 30_000), torch.tensor(probs).float().expand(30_000, -1)
    )[:, 0].numpy()
    assert_frequencies(tokens, probs)
    groups = np.digitize(tokens, [1, 3, 4])
    assert_independent(groups[::2], groups[1::2])


@pytest.mark.parametrize("text", ["", "top_p(0.8) | temperature(1.5)", "xtc(0.4, 0.05) | top_k(5)", "mirostat_v2(3)"])
def test_a_chain_draws_from_its_own_probabilities(text):
    chain, logits = Chain.parse(text), np.random.default_rng(0).normal(size=20)
    assert_frequencies(chain.sample(np.tile(logits, (10_000, 1)), seed=1), chain.probs(logits).astype(np.float64))


@pytest.mark.slow
def test_rare_tokens_of_a_large_vocabulary_have_the_expected_frequency():
    logits = torch.zeros(50_000)
    logits[123] = np.log(50_000)  # half of the probability; each other token has 1 in 100,000
    tokens = Chain().sample(logits.expand(2500, -1)).numpy()
    groups = np.where(np.arange(50_000) == 123, 20, np.arange(50_000) // 2500)
    assert_frequencies(groups[tokens], np.bincount(groups, compute_softmax(logits)))
    assert_frequencies(tokens[tokens != 123] % 16, np.full(16, 1 / 16))


def test_the_lower_tail_of_the_noise_is_uniform():
    noise = gumbel_noise.generate_uniform_noise(make_keys("positions", 200), torch.arange(100_000)).numpy()
    edges = np.array([0, 1e-6, 1e-5, 1e-4, 1e-3])
    counts = np.histogram(noise[noise < 1e-3], edges)[0]
    assert (
        chisquare([*counts, noise.size - counts.sum()], np.diff([*edges, 1]) * noise.size).pvalue > SIGNIFICANCE_LEVEL
    )


@pytest.mark.slow
@pytest.mark.parametrize("distance", [1, 2, 4, 256, 2**15, 2**16])
def test_the_noise_of_nearby_ids_is_uniform_and_independent(distance):
    one_key = gumbel_noise.generate_uniform_noise(make_keys("seeds", 1), torch.arange(2**18)).view(-1, 2, distance)
    many_keys = gumbel_noise.generate_uniform_noise(
        make_keys("positions", 20_000), torch.tensor([1000, 1000 + distance])
    )
    for first, second in (many_keys.unbind(1), one_key.unbind(1)):
        assert kstest(first.flatten(), "uniform").pvalue > SIGNIFICANCE_LEVEL
        assert_independent(*((noise.flatten() * 16).long().numpy() for noise in (first, second)))


def test_chains_draw_the_same_token_wherever_both_keep_it():
    logits = torch.randn(50, generator=torch.Generator().manual_seed(0)).expand(500, -1)
    untruncated, truncated = Chain().sample(logits), Chain.parse("top_k(10)").sample(logits)
    kept = torch.isin(untruncated, logits[0].topk(10).indices)
    assert 100 < kept.sum() < 400 and torch.equal(untruncated[kept], truncated[kept])
