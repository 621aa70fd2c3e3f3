from itertools import combinations
from math import isnan

import numpy as np
import pytest

import samplerlab as sl
from samplerlab.analysis.metrics.answers import compute_accuracy, compute_majority_vote, compute_pass_at_k


def grade_outputs(*outputs, expected="7", extraction="auto"):
    return [sl.grade(output, expected, extraction=extraction) for output in outputs]


def test_pass_at_k_equals_fraction_of_subsets_with_a_correct_answer():
    samples = grade_outputs("7", "1", "2", "seven", "no idea", "3")
    assert compute_accuracy(samples) == pytest.approx(2 / 6)
    for k in range(1, 7):
        subsets = [any(sample.right for sample in subset) for subset in combinations(samples, k)]
        assert compute_pass_at_k(samples, k) == pytest.approx(np.mean(subsets))
    assert isnan(compute_pass_at_k(samples, 7))


def test_majority_vote():
    assert compute_majority_vote(grade_outputs("7", "7.0", "1", "2", "?", "?", "?")) == 1
    assert compute_majority_vote(grade_outputs("7", "1", "1")) == 0
    assert compute_majority_vote(grade_outputs("7", "1", "2")) == pytest.approx(1 / 3)
    assert compute_majority_vote(grade_outputs("?")) == 0
    assert (
        compute_majority_vote(grade_outputs("7", "it is 7", "1", "one, I think", "I say 1", extraction="contains")) == 0
    )


def test_majority_vote_merges_equivalent_answers():
    outputs = ["Lima", "It is Lima.", "The capital is Quito.", "quito", "Answer: Quito"]
    assert compute_majority_vote(grade_outputs(*outputs, expected="Lima")) == 0
    assert compute_majority_vote(grade_outputs(*outputs[:3], "It is Cusco.", expected="Lima")) == 1
