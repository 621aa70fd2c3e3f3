from random import Random

import numpy as np
import pytest

from samplerlab.samplers.history.indexed_history import IndexedHistory, TextIndex
from samplerlab.samplers.history.token_history import TokenHistory


def find_repeats_by_definition(window, min_length, max_length):
    repeats = {}
    for length in range(min_length, min(max_length, len(window)) + 1):
        repeats |= {
            window[end]: length for end in range(length, len(window)) if window[end - length : end] == window[-length:]
        }
    return repeats


@pytest.mark.parametrize("weights", [(20, 2, 1), (1, 1, 0), (1, 1, 1), (1, 0, 0)])
def test_queries_in_any_order_match_their_definitions(weights):
    random = Random(0)
    for _ in range(40):
        tokens = random.choices([0, 3, 7], weights, k=random.randint(2, 50))
        text_index = TextIndex(tokens)
        for end in random.choices(range(2, len(tokens) + 1), k=20):
            last_n, include_prompt = random.choice([-1, -1, 0, 5, 30]), random.random() < 0.5
            min_length = random.choice([1, 2, 4])
            max_length = min_length + random.choice([0, 1, 3, 99])
            plain = TokenHistory(np.array(tokens[:end]), 2, None)
            window = plain.get_window(last_n, include_prompt=include_prompt).tolist()
            expected_repeats = find_repeats_by_definition(plain.get_window(last_n).tolist(), min_length, max_length)
            for history in (plain, IndexedHistory(text_index.tokens[:end], 2, None, text_index)):
                assert history.find_repeats(last_n, min_length, max_length) == expected_repeats
                counts = list(zip(*history.count_tokens(last_n, include_prompt=include_prompt), strict=True))
                assert counts == [(token, window.count(token)) for token in sorted(set(window))]


def test_a_token_outside_the_indexed_text_gives_a_plain_history():
    text_index = TextIndex([1, 2, 1])
    history = IndexedHistory(text_index.tokens[:2], 1, None, text_index)
    assert np.shares_memory(history.with_token(1).tokens, text_index.tokens)
    assert history.with_token(2).find_repeats(-1, 1, 9) == {2: 1}
    assert history.with_token(1).with_token(2).tokens.tolist() == [1, 2, 1, 2]
