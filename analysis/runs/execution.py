"""Runs work units on a pool, and saves their checkpoints and results as they arrive."""

from collections.abc import Callable, Mapping
from functools import partial

import pyarrow as pa

from samplerlab.analysis.runs.checkpoints import Checkpoint, CheckpointStore, defer_interrupt
from samplerlab.analysis.storage.document import ExecutionEnvironment
from samplerlab.analysis.workers.pool import UnitResult, WorkerPool


def execute_units[K](
    pool: WorkerPool,
    units: Mapping[K, Callable[..., pa.Table]],
    stores: Mapping[K, CheckpointStore],
    on_progress: Callable[[Mapping[K, float]], None],
    record_environment: Callable[[ExecutionEnvironment], object],
    save_result: Callable[[K, pa.Table], None],
) -> None:
    """Run `units`, passing each the `ResumeState` of its entry in `stores` as the argument before the worker.

    `save_result` receives all of a unit's rows, including those restored from checkpoints.
    """

    def save_checkpoint(update: UnitResult[K, Checkpoint]) -> None:
        with defer_interrupt():
            if update.environment:
                record_environment(update.environment)
            stores[update.key].append_checkpoint(update.result)

    def report_progress(fractions_done: Mapping[K, float]) -> None:
        if is_interrupted:
            raise KeyboardInterrupt
        on_progress(fractions_done)

    is_interrupted = False
    resumable_units = {key: partial(unit, stores[key].state) for key, unit in units.items()}
    for key, rows, environment in pool.run_units(resumable_units, report_progress, save_checkpoint):
        try:
            with defer_interrupt():
                if environment:
                    record_environment(environment)
                save_result(key, stores[key].merge_rows(rows))
                stores[key].delete_files()
        except KeyboardInterrupt:
            is_interrupted = True  # raised again inside the pool, which then checkpoints the running units
    if is_interrupted:
        raise KeyboardInterrupt
