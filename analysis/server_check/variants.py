"""The hypotheses of a check: the chain with stages omitted or moved."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from samplerlab.samplers.chain import Chain
from samplerlab.samplers.presets.steps.definitions import PENALTY_NAMES
from samplerlab.samplers.stage import Stage

type StageOrder = tuple[int, ...]  # indices into the checked stages, in the order in which they run


def split_penalties(stages: Sequence[Stage]) -> Iterator[Stage]:
    """Yield `stages` with one `penalties` stage per penalty, since a server can ignore each separately."""
    for stage in stages:
        if stage.name != "penalties":
            yield stage
            continue
        shared_values = {name: value for name, value in stage.values.items() if name not in PENALTY_NAMES}
        single_stages = (type(stage)(**shared_values, **{name: stage.values[name]}) for name in PENALTY_NAMES)
        yield from (single_stage for single_stage in single_stages if not single_stage.is_noop)


def build_chain(stages: Sequence[Stage], order: StageOrder) -> Chain:
    return Chain(stages[index] for index in order)


def remove_stage(order: StageOrder, stage_index: int) -> StageOrder:
    return tuple(index for index in order if index != stage_index)


def list_variants(stages: Sequence[Stage], order: StageOrder) -> list[StageOrder]:
    """Return the valid orders that differ from `order` in one stage, which is omitted, moved or restored."""
    variants = []
    for stage_index in range(len(stages)):
        rest = remove_stage(order, stage_index)
        variants += [rest, *((*rest[:cut], stage_index, *rest[cut:]) for cut in range(len(rest) + 1))]
    return [
        variant
        for variant in dict.fromkeys(variants)
        if variant != order and all(stages[index].kind != "Pick" for index in variant[:-1])
    ]


def list_inversions(order: StageOrder) -> list[tuple[int, int]]:
    """Return each pair of stages whose first runs before its second in `order`, and after it in the chain."""
    return [(first, second) for first, second in combinations(order, 2) if first > second]


def count_deviations(order: StageOrder, stage_count: int) -> int:
    return stage_count - len(order) + len(list_inversions(order))
