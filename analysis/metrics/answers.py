"""Accuracy, pass@k and majority vote over the grades of one prompt's samples."""

from collections import Counter
from collections.abc import Sequence
from math import comb, nan

from samplerlab.analysis.grading.grades import Grade


def compute_accuracy(grades: Sequence[Grade]) -> float:
    """Return the fraction of `grades` that are right. An output without an answer counts as incorrect."""
    return sum(grade.right for grade in grades) / len(grades) if grades else nan


def compute_pass_at_k(grades: Sequence[Grade], k: int) -> float:
    """Return the probability that a random subset of `k` `grades` includes a right one (Chen et al. 2021)."""
    if not 1 <= k <= len(grades):
        return nan
    return 1 - comb(sum(not grade.right for grade in grades), k) / comb(len(grades), k)


def compute_majority_vote(grades: Sequence[Grade]) -> float:
    """Return the probability that the most frequent answer in `grades` is right, with ties broken at random.

    An output without an answer does not vote.
    """
    vote_counts = Counter((grade.right, grade.vote) for grade in grades if grade.vote is not None)
    if not vote_counts:
        return 0.0 if grades else nan
    max_count = max(vote_counts.values())
    winners = [is_right for (is_right, _), count in vote_counts.items() if count == max_count]
    return sum(winners) / len(winners)
