"""Turns a finished `OrderSearch` into the statuses, counts and sentences of a `ServerCheck`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from math import isnan

import numpy as np

from samplerlab.analysis.server_check.positions import Draw
from samplerlab.analysis.server_check.result import CheckVerdict, PositionCounts, StageCheck, StageStatus, TokenCount
from samplerlab.analysis.server_check.search import OrderSearch
from samplerlab.analysis.server_check.variants import list_inversions, list_variants, remove_stage

_OMISSION_COUNTS = (
    "{1:,} of {0:,} draws were tokens that it makes rarer (expected: ≤{2:,.0f} with it, ≥{3:,.0f} without)."
)
_ORDER_COUNTS = (
    "{1:,} of {0:,} draws were tokens that this order favours (expected: ≥{3:,.0f}, or ≤{2:,.0f} in the chain's)."
)


def check_stage(search: OrderSearch, index: int) -> StageCheck:
    stages, order, name = search.stages, search.order, str(search.stages[index])
    if index not in order:
        cut = sum(other < index for other in order)
        counts = _OMISSION_COUNTS.format(*search.count_event((*order[:cut], index, *order[cut:]), order))
        return StageCheck(name, StageStatus.IGNORED, counts)
    inversions = list_inversions(order)
    relations = [f"before {stages[second]}" for first, second in inversions if first == index]
    relations += [f"after {stages[first]}" for first, second in inversions if second == index]
    if relations:
        counts = _ORDER_COUNTS.format(*search.count_event(tuple(sorted(order)), order))
        return StageCheck(name, StageStatus.REORDERED, f"It runs {' and '.join(relations)}. {counts}")
    if search.is_rejected(variant := remove_stage(order, index)):
        return StageCheck(name, StageStatus.APPLIED, _OMISSION_COUNTS.format(*search.count_event(order, variant)))
    if search.is_distinguishable(variant):
        return StageCheck(name, StageStatus.UNTESTED, "Its effect is too small for this number of draws.")
    return StageCheck(name, StageStatus.UNTESTED, "It has no measurable effect at any position that was found.")


def summarize_checks(
    search: OrderSearch, checks: Sequence[StageCheck], *, is_explained: bool
) -> tuple[CheckVerdict, str]:
    if not is_explained:
        return CheckVerdict.FAILED, (
            "Failed: the draws do not fit the chain, and no omitted or moved stage explains them. "
            "The server may use another value, or add a stage of its own."
        )
    deviations = [f"ignores {check.stage}" for check in checks if check.status is StageStatus.IGNORED]
    deviations += [f"applies {search.stages[a]} before {search.stages[b]}" for a, b in list_inversions(search.order)]
    if deviations:
        return CheckVerdict.FAILED, f"Failed: the server {' and '.join(deviations)}."
    fit = f"{search.draw_count:,} draws fit the chain"
    if untested := [check.stage for check in checks if check.status is StageStatus.UNTESTED]:
        return CheckVerdict.INCONCLUSIVE, f"Inconclusive: {fit}, but they do not test {', '.join(untested)}."
    if search.list_unfinished_orders():
        return CheckVerdict.INCONCLUSIVE, f"Inconclusive: {fit}, but the order of its stages needs more draws."
    if not search.draw_count:
        return CheckVerdict.INCONCLUSIVE, "Inconclusive: no position could be used for draws."
    return CheckVerdict.PASSED, f"Passed: {fit}, and every stage is applied."


def describe_orders(search: OrderSearch) -> Iterator[str]:
    """Yield a sentence on the orders that differ from the observed one by one moved stage, if there are any."""
    if variants := [v for v in list_variants(search.stages, search.order) if len(v) == len(search.order)]:
        rejected_count = sum(map(search.is_rejected, variants))
        unfinished_count = len(search.list_unfinished_orders())
        other_count = len(variants) - rejected_count - unfinished_count
        yield (
            f"Other orders ruled out: {rejected_count} of {len(variants)}."
            + f" Needing more draws: {unfinished_count}." * (unfinished_count > 0)
            + f" With little or no effect at these positions: {other_count}." * (other_count > 0)
        )


def count_tokens(search: OrderSearch, prompt: str, draws: Sequence[Draw]) -> PositionCounts:
    """Return the tokens drawn or expected at one position, most frequent first."""
    draws = [draw for draw in draws if draw[1] is not None]
    if not draws:
        return PositionCounts(prompt, 0, [])
    counts: Counter[str | None] = Counter()
    expected_ranges: dict[str | None, np.ndarray] = defaultdict(lambda: np.zeros(2))
    predictions = search.predict_probabilities(search.chain_order, [context for context, _ in draws])
    for (context, category), prediction in zip(draws, predictions, strict=True):
        labels = {i: item.piece.decode(errors="backslashreplace") for i, item in enumerate(context.top_logprobs)}
        counts[labels.get(category or 0)] += 1
        for index, bounds in enumerate(np.stack([prediction.min(0), prediction.max(0)], 1)):
            expected_ranges[labels.get(index)] += bounds
    tokens = [
        TokenCount(label, counts[label], None if isnan(low) else (round(float(low), 2), round(float(high), 2)))
        for label, (low, high) in expected_ranges.items()
        if counts[label] or high >= 0.5
    ]
    return PositionCounts(prompt, len(draws), sorted(tokens, key=lambda item: -item.count))
