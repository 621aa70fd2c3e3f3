"""The `WorkerPool` interface, through which runs and tunings execute work units, and its in-process implementation."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping
from importlib.util import find_spec
from typing import Any, NamedTuple

from samplerlab.analysis.runs.identity import get_execution_environment
from samplerlab.analysis.storage.document import ExecutionEnvironment
from samplerlab.analysis.workers.worker import LoadModelFunction, ProgressCallback, Worker, WorkerModelLoader, WorkUnit
from samplerlab.generation.clients.remote.model import RemoteModel
from samplerlab.generation.model import Model
from samplerlab.generation.schemas.server import TokenUsage

RAY_PYTHON_VERSION = (3, 14)  # the newest version for which Ray has a build


class UnitResult[K, T](NamedTuple):
    key: K
    result: T
    environment: ExecutionEnvironment | None  # None if the unit used no model


type CheckpointHandler[K] = Callable[[UnitResult[K, Any]], None]


class WorkerPool(ABC):
    """Executes work units with one model at a time."""

    @property
    def ray_worker_count(self) -> int | None:
        return None

    @abstractmethod
    def set_model(self, model: str | Model | None) -> None:
        """Set the model for subsequent units. Setting the current model again does not reload it."""

    @abstractmethod
    def run_units[K, T](
        self,
        units: Mapping[K, WorkUnit[T]],
        on_progress: Callable[[Mapping[K, float]], None],
        on_checkpoint: CheckpointHandler[K] | None = None,
    ) -> Generator[UnitResult[K, T]]:
        """Yield the result of each of `units` exactly once, in any order.

        `on_progress` receives the completed fraction of each running unit, and raises to cancel. `on_checkpoint`
        receives what a unit passes to `worker.save_checkpoint`, also during cancellation. After a cancellation or an
        error, the only valid call is `close`.
        """

    @abstractmethod
    def close(self) -> None:
        """Release the model and stop the workers."""

    @property
    def server_status(self) -> str:
        """Why requests to the model's server are waiting, or "" if they are not."""
        return ""

    def take_server_usage(self) -> TokenUsage:
        """Return the tokens that units have used on servers since the previous call."""
        return TokenUsage()

    def resolve_model_name(self, name: str) -> str:
        """Return the name or path under which the workers can load the model `name`."""
        return name

    def run_unit[T](self, unit: WorkUnit[T], on_progress: ProgressCallback) -> T:
        [unit_result] = self.run_units({0: unit}, lambda fractions: on_progress(sum(fractions.values())))
        return unit_result.result


class InProcessPool(WorkerPool):
    """Runs units one after another on the calling thread."""

    def __init__(self, load: LoadModelFunction) -> None:
        self._load, self._worker = load, Worker()
        self._model_source: str | Model | None = None
        self._environment: ExecutionEnvironment | None = None
        self._taken_usage = TokenUsage()

    @property
    def server_status(self) -> str:
        model = getattr(self._worker, "model", None)
        return model.client.retry_policy.status_message if isinstance(model, RemoteModel) else ""

    def take_server_usage(self) -> TokenUsage:
        previous_usage, self._taken_usage = self._taken_usage, self._worker.server_usage
        return self._taken_usage.subtract_usage(previous_usage)

    def set_model(self, model: str | Model | None) -> None:
        if model != self._model_source:
            self._model_source = self._environment = None
            self._worker.set_model(model, self._load)
            self._model_source, self._environment = (
                model,
                None if model is None else get_execution_environment(self._worker.model),
            )

    def run_units[K, T](
        self,
        units: Mapping[K, WorkUnit[T]],
        on_progress: Callable[[Mapping[K, float]], None],
        on_checkpoint: CheckpointHandler[K] | None = None,
    ) -> Generator[UnitResult[K, T]]:
        def save_checkpoint(checkpoint: Any) -> None:
            if on_checkpoint:
                on_checkpoint(UnitResult(key, checkpoint, self._environment))

        self._worker.save_checkpoint, self._worker.report_waiting = save_checkpoint, lambda: on_progress({})
        for key, unit in units.items():
            yield UnitResult(key, unit(self._worker, lambda fraction: on_progress({key: fraction})), self._environment)  # noqa: B023

    def close(self) -> None:
        self._model_source, self._worker, self._taken_usage = None, Worker(), TokenUsage()


def create_pool(ray: str | None, device: str | None, dtype: str | None) -> WorkerPool:
    """Return a Ray pool for the address `ray`, or an in-process pool if it is None.

    Nothing is started or loaded yet.
    """
    if ray is None:
        return InProcessPool(WorkerModelLoader(device, dtype))
    if find_spec("ray") is None:
        if sys.version_info[:2] > RAY_PYTHON_VERSION:
            raise ValueError(
                f"ray: Ray has no build for Python {sys.version_info[0]}.{sys.version_info[1]}. "
                f"Install samplerlab[ray] on Python {'.'.join(map(str, RAY_PYTHON_VERSION))}."
            )
        raise ValueError("ray: Ray is not installed. Install Sampler Lab with its extra, samplerlab[ray].")
    from samplerlab.analysis.workers.ray_pool import RayPool

    return RayPool(ray, WorkerModelLoader(device, dtype))
