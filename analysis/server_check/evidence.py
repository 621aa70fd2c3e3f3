"""Sequential tests on counts of drawn tokens.

Each statistic is the log of a product of Bernoulli likelihood ratios, whose null probability is the bound over all
scenarios plus a tolerance. By Ville's inequality it ever exceeds log(1 / alpha) with probability at most alpha under
the null hypothesis, however the positions and the number of draws are chosen.

A *context* is the input of one sampling step. A *category* is one of its top tokens, or all other tokens together. A
*scenario* is one assumption about what the server's logprobs leave unknown. An *event* is a set of categories, and
*evidence* is a log likelihood ratio in nats.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from samplerlab.analysis.server_check.predictions import FloatArray

_FIT_RANKS = (1, 2, 4, 8, 16)
_FIT_SHIFTS = (0.1, 0.3, 0.7)  # the fraction of the remaining probability that an alternative moves into an event
FIT_TEST_COUNT = 2 * (len(_FIT_RANKS) + 2) * len(_FIT_SHIFTS)


class ContrastEvent(NamedTuple):
    """For each context, the categories that are more likely under the alternative than under the null hypothesis."""

    mask: NDArray[np.bool_]  # [context, category]
    null_bound: FloatArray  # [context]: the upper bound of the event's probability under the null hypothesis
    alternative_bound: FloatArray  # its lower bound under the alternative; equal to `null_bound` if they overlap

    @classmethod
    def from_predictions(cls, null: FloatArray, alternative: FloatArray, tolerance: float) -> ContrastEvent:
        mask = alternative.mean(1) > null.mean(1) + 1e-6
        null_bound = (null * mask[:, None]).sum(-1).max(1) + tolerance
        alternative_bound = (alternative * mask[:, None]).sum(-1).min(1) - tolerance
        return cls.from_bounds(mask, null_bound, alternative_bound)

    @classmethod
    def from_bounds(
        cls, mask: NDArray[np.bool_], null_bound: FloatArray, alternative_bound: FloatArray
    ) -> ContrastEvent:
        is_separated = alternative_bound > null_bound  # False for NaN
        return cls(mask, np.where(is_separated, null_bound, 0.5), np.where(is_separated, alternative_bound, 0.5))

    @property
    def is_separated(self) -> NDArray[np.bool_]:
        return self.alternative_bound > self.null_bound

    def compute_log_ratios(self) -> tuple[FloatArray, FloatArray]:
        """Return the evidence for the alternative, in nats, of one draw inside the event and of one outside it."""
        null, alternative = self.null_bound, self.alternative_bound
        return np.log(alternative / null), np.log((1 - alternative) / (1 - null))

    def compute_information(self) -> FloatArray:
        """Return a lower bound on the expected evidence per draw for a true null hypothesis, in each context."""
        inside, outside = self.compute_log_ratios()
        return -(self.null_bound * inside + (1 - self.null_bound) * outside)

    def compute_evidence(self, counts: FloatArray) -> float:
        """Return the evidence of `counts` [context, category] for the alternative. Its negation is that against it."""
        inside, outside = self.compute_log_ratios()
        return float((counts * np.where(self.mask, inside[:, None], outside[:, None])).sum())


def compute_misfit(predictions: FloatArray, counts: FloatArray, tolerance: float) -> float:
    """Return the largest of FIT_TEST_COUNT goodness-of-fit statistics of `counts` against `predictions`.

    `counts` is [context, category], and `predictions` is [context, scenario, category]. Each statistic tests whether
    one event is more frequent than its predicted probability plus `tolerance`. The events are the most likely tokens,
    the listed tokens, the removed tokens, and the complement of each.
    """
    categories = np.broadcast_to(np.arange(predictions.shape[-1]), counts.shape)
    masks = [categories < rank for rank in (*_FIT_RANKS, predictions.shape[-1] - 1)] + [predictions.max(1) < 1e-4]
    statistics = []
    for mask in [*masks, *(~mask for mask in masks)]:
        bound = (predictions * mask[:, None]).sum(-1).max(1) + tolerance
        events = (ContrastEvent.from_bounds(mask, bound, bound + shift * (1 - bound)) for shift in _FIT_SHIFTS)
        statistics += [event.compute_evidence(counts) for event in events]
    return max(statistics)
