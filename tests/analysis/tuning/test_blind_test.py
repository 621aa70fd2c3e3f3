from math import comb

import pytest
from word_model import PROMPTS

import samplerlab as sl
from samplerlab.analysis.tuning.blind_test import BlindTest, describe_tally


@pytest.fixture(scope="module")
def run(words):
    return sl.compare(words, PROMPTS[:20], ["greedy", "temperature(1.5)", "top_k(1)"], samples=2, max_tokens=8)


@pytest.fixture
def blind_test(run):
    return BlindTest.from_run(run, *run.plan.labels[:2], seed=0)


def cast_vote(blind_test, prefers_first):
    blind_test.record_vote(
        "left" if blind_test.pairs[len(blind_test.votes)].is_first_on_left == prefers_first else "right"
    )


def test_each_prompt_comes_once_and_the_sides_are_shuffled(run, blind_test):
    greedy = set(run.generations.query("chain == 'greedy'")["text"])
    assert sorted(pair.prompt_index for pair in blind_test.pairs) == list(range(20))
    assert [pair.left in greedy for pair in blind_test.pairs] == [pair.is_first_on_left for pair in blind_test.pairs]
    assert 4 < sum(pair.is_first_on_left for pair in blind_test.pairs) < 16


def test_the_sign_test_is_exact_and_leaves_out_ties(blind_test):
    for first in [False] * 15 + [True] * 3:
        cast_vote(blind_test, first)
    blind_test.record_vote("tie")
    assert blind_test.tally is None
    blind_test.record_vote("tie")
    assert blind_test.tally[:3] == ((3, 15), 2, pytest.approx(2 * sum(comb(18, k) for k in range(4)) / 2**18))
    headline, *_, interval_sentence = describe_tally(blind_test.tally, blind_test.settings)
    assert headline == f"You prefer {blind_test.settings[1]}."
    assert "59% to 96%" in interval_sentence  # Clopper and Pearson's interval for 15 of 18


@pytest.mark.parametrize("picks", [0, 5])
def test_few_votes_show_no_preference_and_finalizing_ends_the_voting(blind_test, picks):
    for _ in range(picks):
        cast_vote(blind_test, True)
    assert describe_tally(blind_test.finalize_tally(), blind_test.settings)[0] == "No clear preference."
    with pytest.raises(ValueError, match="revealed"):
        blind_test.record_vote("left")


@pytest.mark.parametrize(("other", "message"), [(0, "two different"), (2, "the same texts")])
def test_identical_settings_or_texts_are_rejected(run, other, message):
    with pytest.raises(ValueError, match=message):
        BlindTest.from_run(run, run.plan.labels[0], run.plan.labels[other])
