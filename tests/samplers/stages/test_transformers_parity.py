"""Parity with transformers' logits processors, on real logits."""

from random import Random

import pytest
import torch
from distributions import assert_same_distribution
from transformers_stages import PROCESSORS

from samplerlab.samplers.chain import Chain
from samplerlab.samplers.vocabulary import Vocabulary

GRIDS = {
    "temperature": "temperature([0.3, 0.8, 2])",
    "top_k": "top_k([1, 50, 1000], min_keep=[1, 4])",
    "top_p": "top_p([0, 0.5, 0.95], min_keep=[1, 4])",
    "min_p": "min_p([0.001, 0.1, 1], min_keep=[1, 4])",
    "typical": "typical([0.2, 0.9], min_keep=[1, 4])",
    "epsilon": "epsilon([0.0003, 0.02, 0.9], min_keep=[1, 4])",
    "eta": "eta([0.0003, 0.02, 0.9], min_keep=[1, 4])",
    "top_h": "top_h([0.05, 0.4, 0.9])",
    "penalties": "penalties([0.8, 1.3], count_prompt=[true, false])",
    "no_repeat_ngram": "no_repeat_ngram([1, 2, 3, 5, 6, 7])",
    "logit_bias": "logit_bias({13: 4, 262: -3.5, 260: -inf})",
    "ban": "ban([13, 260, 262])",
    "allow": "allow([13, 260, 262, 40000])",
    "ignore_eos": "ignore_eos",
}


def assert_parity(chain, ids, logits):
    sequence = chain.start(ids[:2], vocab=Vocabulary([b""] * len(logits), list, eos_token_ids=[2, 13]))
    for token in ids[2:]:
        sequence.accept(token)
    scores = logits[None].clone()
    for stage in chain.stages:
        scores = PROCESSORS[stage.name](stage, sequence.history)(torch.tensor([ids]), scores)
    label = f"{chain} after {len(ids)} tokens"
    assert_same_distribution(
        sequence.probs(logits), scores[0].double().softmax(0), rtol=1e-5, max_mismatch_rate=0.002, label=label
    )


def generate_chain(random):
    min_keep, value = random.choice([1, 1, 5]), random.uniform
    stages = [
        f"temperature({value(0.5, 1.5)})",
        f"top_k({random.randint(2, 400)}, {min_keep})",
        f"top_p({value(0.3, 0.98)}, {min_keep})",
        f"min_p({value(0.001, 0.2)}, {min_keep})",
        f"typical({value(0.2, 0.98)}, {min_keep})",
        f"epsilon({value(1e-4, 0.01)}, {min_keep})",
        f"eta({value(1e-4, 0.01)}, {min_keep})",
        f"top_h({value(0.3, 0.95)})",
        f"penalties({value(0.9, 1.4)})",
        f"logit_bias({{262: {value(-3, 3)}}})",
    ]
    first = random.choice([[], [], ["no_repeat_ngram(2)"], ["ban([260, 262])"], ["ignore_eos"]])
    return Chain.parse(" | ".join(first + random.sample(stages, random.randint(2, 5))))


@pytest.mark.parametrize("name", PROCESSORS)
def test_a_stage_gives_transformers_distribution(name, real_logits):
    for chain in Chain.grid(GRIDS[name]):
        for ids, logits in real_logits:
            assert_parity(chain, ids, logits)


def test_random_chains_give_transformers_distribution(real_logits):
    random = Random(0)
    for _ in range(100):
        assert_parity(generate_chain(random), *random.choice(real_logits))
