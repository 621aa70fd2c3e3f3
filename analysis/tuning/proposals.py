"""Proposes the next trials of a family with Optuna's tree-structured Parzen estimator (TPE).

A *point* selects one of the family's sweeps and a log entropy within it. Its *utility* is the value to maximise.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple


class SearchPoint(NamedTuple):
    target_fraction: float  # the position in the family's log entropy range, from 0 to 1
    sweep_index: int  # among the family's sweeps, sorted by secondary value


def propose_points(
    observations: Sequence[tuple[SearchPoint, float]], sweep_count: int, count: int, seed: int
) -> list[SearchPoint]:
    """Propose `count` points from `observations`, which are pairs of a point and its utility.

    Every batch changes all estimated utilities, so each call creates a new study.
    """
    import optuna

    # TPE samples parameters in alphabetical order, so renaming them can change seeded results.
    space = {
        "target_fraction": optuna.distributions.FloatDistribution(0, 1),
        "sweep_index": optuna.distributions.IntDistribution(0, sweep_count - 1),
    }
    with _suppress_optuna_logging():
        # constant_liar spreads out the points of one batch.
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=2, multivariate=True, constant_liar=True, seed=seed % 2**32
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for point, utility in observations:
            study.add_trial(optuna.trial.create_trial(params=point._asdict(), distributions=space, value=utility))
        return [SearchPoint(**study.ask(space).params) for _ in range(count)]


@contextmanager
def _suppress_optuna_logging() -> Iterator[None]:
    import optuna

    previous_level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(previous_level)
