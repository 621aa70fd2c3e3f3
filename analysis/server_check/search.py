"""Finds the order of stages that explains a server's draws, by testing one order against its variants at a time.

An *order* is a tuple of the indices of the stages that run. A *variant* of it has one stage omitted, moved or restored.
A *position* is a prompt at which tokens are drawn, and *evidence* is a log likelihood ratio in nats.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import inf, log

import numpy as np

from samplerlab.analysis.server_check.evidence import FIT_TEST_COUNT, ContrastEvent, compute_misfit
from samplerlab.analysis.server_check.positions import Draw, Position, PositionSampler
from samplerlab.analysis.server_check.predictions import (
    ChainPredictor,
    FloatArray,
    StepContext,
    drop_small_logit_scenarios,
)
from samplerlab.analysis.server_check.variants import (
    StageOrder,
    build_chain,
    count_deviations,
    list_variants,
    remove_stage,
)
from samplerlab.samplers.stage import Stage

FALSE_ALARM_RATE = 0.01  # half for the variants together, and half for the tests of fit
_TOLERANCE, _NOISE_TOLERANCE = 0.01, 0.02  # of an event's probability, with and without each draw's own logprobs
_BATCH_SIZE, _FIT_BATCH_COUNT = 8, 8
_MAX_ORDER_DRAWS = 150  # expected; a reordering that needs more changes the distribution very little
_TARGET_DRAWS = 100
MAX_CONFIRMATIONS = 60


class OrderSearch:
    """Draws tokens with `sampler`, up to `max_draws`, to find the order in which a server runs `stages`.

    `order` starts as the chain's, and changes only to a variant for which the evidence reaches `threshold`.
    """

    def __init__(
        self,
        stages: Sequence[Stage],
        sampler: PositionSampler,
        predictor: ChainPredictor,
        max_draws: int,
        on_progress: Callable[[int], object],
    ) -> None:
        self.stages, self._sampler, self._max_draws, self._on_progress = stages, sampler, max_draws, on_progress
        self._predictors = {False: predictor, True: replace(predictor, is_coarse=True)}
        self._tolerance = _NOISE_TOLERANCE if predictor.has_noise else _TOLERANCE
        self.order = self.chain_order = tuple(range(len(stages)))
        self._visited_orders = {self.order}
        self.threshold = log(2 * max(1, len(list_variants(stages, self.order))) / FALSE_ALARM_RATE)
        self.positions: list[Position] = []
        self.draws_by_position: dict[Position, list[Draw]] = defaultdict(list)
        self.draw_count = self._confirmation_count = 0
        self._counters: dict[StepContext, Counter[int]] = defaultdict(Counter)
        self._predictions: dict[tuple[StageOrder, bool], dict[StepContext, FloatArray]] = defaultdict(dict)
        self._best_positions: dict[tuple[StageOrder, StageOrder], tuple[Position | None, float]] = {}

    def run_search(self) -> None:
        """Draw until every variant of `order` is rejected or needs too many draws, and the fit has been tested."""
        fit_batch_counts: Counter[StageOrder] = Counter()
        while self.draw_count < self._max_draws:
            if (position := self._select_position()) is None:
                if (batch_index := fit_batch_counts[self.order]) == _FIT_BATCH_COUNT:
                    break
                fit_batch_counts[self.order] += 1
                if (position := self._select_fit_position(batch_index)) is None:
                    break
            draws = self._sampler.draw_tokens(position, min(_BATCH_SIZE, self._max_draws - self.draw_count))
            self.draws_by_position[position] += draws
            self.add_draws(draws)
        self._simplify_order()

    def add_positions(self, positions: Iterable[Position]) -> None:
        self.positions += positions
        self._best_positions.clear()

    def needs_better_positions(self) -> bool:
        """Return whether the omission of some stage would take many draws to detect at the known positions."""
        omissions = (remove_stage(self.order, index) for index in self.order)
        return not self.positions or any(
            self._compute_information(variant, self.positions, is_coarse=True).max() * _TARGET_DRAWS < self.threshold
            for variant in omissions
        )

    def add_draws(self, draws: Sequence[Draw]) -> None:
        for context, category in draws:
            if category is not None:
                self._counters[context][category] += 1
        self.draw_count += len(draws)
        self._on_progress(self.draw_count)
        while variants := [v for v in list_variants(self.stages, self.order) if v not in self._visited_orders]:
            evidence = {variant: self.compute_evidence(self.order, variant) for variant in variants}
            if evidence[best_variant := max(evidence, key=evidence.__getitem__)] < self.threshold:
                break
            self.order = best_variant
            self._visited_orders.add(best_variant)

    def compute_evidence(self, order: StageOrder, variant: StageOrder) -> float:
        """Return the evidence of all draws for `variant` against `order`, in nats."""
        if not self._counters:
            return 0
        return self._build_event(order, variant, list(self._counters)).compute_evidence(self._build_counts())

    def is_rejected(self, variant: StageOrder) -> bool:
        return -self.compute_evidence(self.order, variant) >= self.threshold

    def is_distinguishable(self, variant: StageOrder) -> bool:
        """Return whether a known position separates `variant` from `order`."""
        return self._find_best_position(variant)[0] is not None

    def list_unfinished_orders(self) -> list[StageOrder]:
        """Return the reorderings that are worth testing, and that `max_draws` left undecided."""
        return [
            variant
            for variant in list_variants(self.stages, self.order)
            if len(variant) == len(self.order)
            and not self.is_rejected(variant)
            and self._find_best_position(variant)[1] * _MAX_ORDER_DRAWS > self.threshold
        ]

    def has_misfit(self, order: StageOrder) -> bool:
        if not self._counters:
            return False
        predictions = self.predict_probabilities(order, list(self._counters))
        misfit = compute_misfit(predictions, self._build_counts(), self._tolerance)
        return misfit >= log(2 * FIT_TEST_COUNT / FALSE_ALARM_RATE)

    def count_event(self, order: StageOrder, variant: StageOrder) -> tuple[int, int, float, float]:
        """Return the observed and expected counts of the tokens that are more likely under `variant` than `order`.

        The values are the number of draws in contexts that distinguish the two, how many of them were such tokens, the
        largest expected count under `order`, and the smallest under `variant`.
        """
        contexts, counts = list(self._counters), self._build_counts()
        event = self._build_event(order, variant, contexts)
        counts = counts * event.is_separated[:, None]
        totals, tolerance = counts.sum(1), self._tolerance
        bounds = totals @ (event.null_bound - tolerance), totals @ (event.alternative_bound + tolerance)
        return int(totals.sum()), int(counts[event.mask].sum()), float(bounds[0]), float(bounds[1])

    def predict_probabilities(
        self, order: StageOrder, contexts: Sequence[StepContext], *, is_coarse: bool = False
    ) -> FloatArray:
        cache = self._predictions[order, is_coarse]
        if missing := [context for context in dict.fromkeys(contexts) if context not in cache]:
            predictions = self._predictors[is_coarse].predict_probabilities(build_chain(self.stages, order), missing)
            cache.update(zip(missing, predictions, strict=True))
        return np.stack([cache[context] for context in contexts])

    def _select_position(self) -> Position | None:
        """Return the best position for the undecided variant that needs the fewest draws. Omissions come first."""
        options = []
        for variant in list_variants(self.stages, self.order):
            evidence = self.compute_evidence(self.order, variant)
            if abs(evidence) >= self.threshold:
                continue
            position, information = self._find_best_position(variant)
            is_reordering = len(variant) == len(self.order)
            draw_count = (self.threshold - abs(evidence)) / information if position else inf
            is_negligible = is_reordering and information * _MAX_ORDER_DRAWS <= self.threshold
            if draw_count <= self._max_draws - self.draw_count and not is_negligible:
                options.append((is_reordering, draw_count, position))
        return min(options, key=lambda option: option[:2])[2] if options else None

    def _find_best_position(self, variant: StageOrder) -> tuple[Position | None, float]:
        """Return the confirmed position that best separates `variant` from `order`, and its evidence per draw."""
        if (self.order, variant) not in self._best_positions:
            estimates = self._compute_information(variant, self.positions, is_coarse=True)
            ranked = sorted(zip(estimates, self.positions, strict=True), key=lambda item: -item[0])
            best: tuple[Position | None, float] = None, 0.0
            for estimate, position in ranked[:8]:
                if estimate > 1.5 * best[1] and self._confirm_position(position):
                    [information] = self._compute_information(variant, [position], is_coarse=False)
                    best = (position, information) if information > best[1] else best
            self._best_positions[self.order, variant] = best
        return self._best_positions[self.order, variant]

    def _select_fit_position(self, batch_index: int) -> Position | None:
        """Return one of the four positions at which `order` most surely spreads its probability over many tokens."""
        contexts = [position.context for position in self.positions]
        predictions = self.predict_probabilities(self.order, contexts, is_coarse=True)
        scores = 1 - predictions[:, :, :-1].max((1, 2)) - np.ptp(predictions, axis=1).sum(-1)
        ranked = [self.positions[index] for index in np.argsort(-scores)]
        return next(filter(self._confirm_position, ranked[batch_index % 4 :] + ranked[:4]), None)

    def _confirm_position(self, position: Position) -> bool:
        if not position.is_confirmed and position in self.positions and self._confirmation_count < MAX_CONFIRMATIONS:
            self._confirmation_count += 1
            self._on_progress(self.draw_count)
            if not self._sampler.confirm_position(position) and len(self.positions) > 1:
                self.positions.remove(position)
        return position.is_confirmed

    def _simplify_order(self) -> None:
        """Remove each deviation that the draws do not require, such as a move past a stage that commutes."""
        stage_count = len(self.stages)
        while simpler_orders := [
            variant
            for variant in list_variants(self.stages, self.order)
            if 0 < count_deviations(variant, stage_count) < count_deviations(self.order, stage_count)
            and not self.is_rejected(variant)
        ]:
            self.order = max(simpler_orders, key=lambda variant: self.compute_evidence(self.order, variant))

    def _compute_information(
        self, variant: StageOrder, positions: Sequence[Position], *, is_coarse: bool
    ) -> FloatArray:
        contexts = [position.context for position in positions]
        return self._build_event(self.order, variant, contexts, is_coarse=is_coarse).compute_information()

    def _build_event(
        self, order: StageOrder, variant: StageOrder, contexts: Sequence[StepContext], *, is_coarse: bool = False
    ) -> ContrastEvent:
        null, alternative = (self.predict_probabilities(o, contexts, is_coarse=is_coarse) for o in (order, variant))
        if null.shape[1] > alternative.shape[1]:  # only one of them has the repetition penalty
            null = drop_small_logit_scenarios(null)
        elif alternative.shape[1] > null.shape[1]:
            alternative = drop_small_logit_scenarios(alternative)
        return ContrastEvent.from_predictions(null, alternative, self._tolerance)

    def _build_counts(self) -> FloatArray:
        counts = np.zeros((len(self._counters), self._sampler.top_count + 1))
        for row, counter in zip(counts, self._counters.values(), strict=True):
            row[list(counter)] = list(counter.values())
        return counts
