"""Conflicts between stages, and the independence of the rows of a batch."""

import numpy as np
import pytest
import torch
from distributions import run_batch

from samplerlab.samplers.chain import Chain
from samplerlab.samplers.distribution import ConflictError


def test_a_conflict_with_min_tokens_names_both_causes():
    sequence = Chain.parse("allow([0])").start()
    sequence.suppress_tokens([0], until=1)
    with pytest.raises(ConflictError, match="allow leaves no token while min_tokens suppresses the EOS token"):
        sequence.sample([1, 2, 3])
    sequence.accept(1)
    assert sequence.sample([1, 2, 3]) == 0


def test_a_conflict_names_the_truncation_stage_and_affects_only_its_row():
    chain = Chain.parse("top_k(1) | ban([0]) | temperature(0.5)")
    distribution = run_batch([chain.start(), chain.start()], torch.tensor([[2.0, 1, 0], [0, 1, 2]]))
    assert distribution.conflicts == {
        0: "ban allows none of the tokens left by top_k. Move ban to the front of the chain."
    }
    assert distribution.draw_tokens()[1] == 2


def test_an_empty_xtc_branch_gets_zero_weight():
    assert Chain.parse("xtc(0.9, 0.2) | allow([1])").probs(np.log([0.1, 0.6, 0.3])).tolist() == [0, 1, 0]


def test_draws_depend_neither_on_other_rows_nor_on_the_global_seed():
    chain, logits = Chain.parse("top_p(0.99)"), torch.zeros(3, 1000)
    sequence, other = chain.start(seed=7), chain.start(seed=8)
    unbatched_token, state = sequence.sample(logits[0]), torch.get_rng_state()
    assert run_batch([sequence, other, other], logits).draw_tokens()[0] == unbatched_token != other.sample(logits[0])
    assert torch.equal(state, torch.get_rng_state())
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(1)
        assert run_batch([other, other, sequence], logits).draw_tokens()[2] == unbatched_token


def test_a_batch_of_several_blocks_gives_each_row_its_own_noise():
    tokens = Chain().sample(torch.zeros(3, 2**19 + 1), seed=4).tolist()
    assert tokens == [Chain().start(seed=4, sample=row).sample(torch.zeros(2**19 + 1)) for row in range(3)]
