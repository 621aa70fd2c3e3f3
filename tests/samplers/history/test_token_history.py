from random import Random

import numpy as np

from samplerlab.samplers.history.token_history import find_suffix_matches


def test_suffix_matches_equal_a_brute_force_search():
    random = Random(0)
    for _ in range(300):
        tokens = random.choices([0, 1, 2], [20, 2, 1], k=random.randint(0, 60))
        max_length = random.choice([1, 2, 5, 17, 99])
        expected = []
        for end in range(1, len(tokens)):
            if lengths := [n for n in range(1, min(end, max_length) + 1) if tokens[end - n : end] == tokens[-n:]]:
                expected.append((tokens[end], max(lengths)))
        assert list(zip(*find_suffix_matches(np.array(tokens, dtype=np.int64), max_length), strict=True)) == expected
