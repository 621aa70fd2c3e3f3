import inspect
import textwrap
from pydoc_data.topics import topics

import numpy as np
import pytest

from samplerlab.analysis.metrics.gibberish import is_gibberish
from samplerlab.analysis.metrics.loops import has_loop

PREFIX = "The committee met again on Thursday, after a long delay. "


@pytest.mark.parametrize(
    "passage",
    [
        "!",
        "\n",
        "ha",
        "the ",
        "I don't know. ",
        "He said that he was not sure what the plan would be.\n\n",
        "我不知道。",
    ],
)
def test_loop_is_detected_at_any_truncation_offset(passage):
    size = len(passage.encode())
    data, min_length = (PREFIX + passage * 200).encode(), len(PREFIX) + size + max(size, 32) + 3
    assert not has_loop(PREFIX + passage)
    for end in range(min_length, min_length + 80):
        assert has_loop(data[:end].decode(errors="replace")), end


def test_long_passage_is_a_loop_before_its_second_copy_is_complete():
    passage = " ".join(f"word{i}" for i in range(60)) + " "
    assert has_loop(passage + passage[:120])
    assert not has_loop(passage + passage[:60])


def test_non_trailing_loop_needs_three_copies():
    passage = "We shall have to wait and see what happens when the river rises. "
    assert has_loop(passage * 3 + PREFIX)
    assert not has_loop(passage * 2 + PREFIX)


def test_copies_that_differ_in_one_word_are_a_loop():
    copies = [f"He was promoted to director of training in {year}. " for year in range(1960, 1966)]
    assert has_loop("".join(copies))
    assert not has_loop("".join(copies[:3]))
    assert has_loop("".join(f"他在{year}年被任命为训练部门的主任。" for year in range(1960, 1967)))


def test_loop_detection_ignores_list_numbers():
    assert has_loop("".join(f"{i}. Drink more water.\n" for i in range(7, 12)) + "12")
    assert not has_loop("".join(f"{i} times 3 is {3 * i}.\n" for i in range(1, 20)))
    assert not has_loop("".join(f"{i}\n" for i in range(1, 60)))
    assert not has_loop("".join(f"{i}.5\n" for i in range(1, 60)))


@pytest.mark.parametrize(
    "text", ["", "No, no, no, no!", "It was very, very, very cold.", "Title\n" + "=" * 79 + "\nText"]
)
def test_ordinary_repetition_is_not_a_loop(text):
    assert not has_loop(text)


def test_false_positive_rate_on_python_docs_and_source():
    human_text = " ".join(" ".join(topics.values()).split())[:300_000] + inspect.getsource(textwrap)
    flags = [
        has_loop(human_text[start : start + size]) for size in (200, 1000) for start in range(0, len(human_text), size)
    ]
    assert np.mean(flags) < 0.01


def test_gibberish_needs_a_long_high_surprisal_window():
    baseline = np.full(100, 4.0)
    assert is_gibberish(np.r_[baseline, np.full(24, 13.0), baseline])
    assert not is_gibberish(np.r_[baseline, np.full(5, 20.0), baseline])
    assert is_gibberish(np.full(14, 13.0))
    assert not is_gibberish(np.full(3, 20.0))
    assert not is_gibberish(np.zeros(0))
