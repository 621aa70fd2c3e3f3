"""Distributes work units over Ray actors: one per GPU, or one per node if there are no GPUs.

Workers write no files, so losing one costs only the work since its last checkpoint.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from samplerlab.analysis.runs.identity import build_model_record, get_local_revision
from samplerlab.analysis.runs.servers import is_server_source
from samplerlab.analysis.storage.document import ExecutionEnvironment, ModelRecord
from samplerlab.analysis.views.formatting import format_count
from samplerlab.analysis.workers.pool import CheckpointHandler, UnitResult, WorkerPool
from samplerlab.analysis.workers.ray_actor import WorkerActor, get_software_versions, load_worker_model, serialize_unit
from samplerlab.analysis.workers.ray_connection import open_connection, validate_address
from samplerlab.analysis.workers.worker import WorkerModelLoader, WorkUnit
from samplerlab.generation.model import Model

_MAX_ATTEMPTS = 3  # per unit, and per worker start
_POLL_INTERVAL_SECONDS, _NODE_SCAN_INTERVAL_SECONDS = 0.25, 2.0
_INTERRUPT_TIMEOUT_SECONDS = 10.0  # for the workers' final checkpoints


class _Placement(NamedTuple):
    """The node and resources reserved for one worker."""

    node_id: str
    gpu_index: int
    address: str
    cpu_count: float
    gpu_count: int


@dataclass(frozen=True)
class _ModelSpec:
    name: str | None
    load: WorkerModelLoader
    revision: str | None = None  # of the local copy, if there is one


@dataclass
class _WorkerHandle:
    placement: _Placement
    actor: Any
    loaded_model: _ModelSpec | None = None
    environment: ExecutionEnvironment | None = None
    task: Any = None  # ObjectRef of the running call
    key: Any = None  # the key of the running unit, or the `_ModelSpec` being loaded
    poll_reply: Any = None  # ObjectRef of the pending poll
    fraction_done: float = 0.0
    checkpoint_serial: int = 0  # of the last checkpoint received

    def poll_progress(self, on_checkpoint: CheckpointHandler[Any] | None, timeout: float = 0) -> None:
        """Process the reply to the last poll if it arrives within `timeout` seconds, and send the next poll."""
        if self.poll_reply and ray.wait([self.poll_reply], timeout=timeout)[0]:
            with suppress(RayError):  # its task will fail too
                self.fraction_done, checkpoints = ray.get(self.poll_reply)
                for serial, checkpoint in checkpoints.items():
                    if on_checkpoint:
                        on_checkpoint(UnitResult(self.key, checkpoint, self.environment))
                    self.checkpoint_serial = serial
            self.poll_reply = None
        self.poll_reply = self.poll_reply or self.actor.poll_progress.remote(self.checkpoint_serial)


class RayPool(WorkerPool):
    """Runs units on the cluster at `address`, and retries the units of lost workers. It connects on first use."""

    def __init__(self, address: str, load: WorkerModelLoader) -> None:
        if str(load.device) not in ("None", "auto", "cpu", "cuda", "mps"):
            raise ValueError(f"device must be cpu, cuda or mps with ray, which picks the GPUs, not {load.device!r}")
        self._address, self._load = validate_address(address), load
        self._model_spec = _ModelSpec(None, load)
        self._first_loaded: tuple[str, ModelRecord] | None = None  # the first worker to load it, and its record
        self._connection: ExitStack | None = None
        self._workers: dict[_Placement, _WorkerHandle] = {}
        self._uses_gpus, self._last_scan_time = False, 0.0
        self._start_failures: Counter[Hashable] = Counter()

    @property
    def ray_worker_count(self) -> int:
        return sum(worker.loaded_model == self._model_spec for worker in self._workers.values())

    def resolve_model_name(self, name: str) -> str:
        """Return `name`, made absolute if it is a local path, because workers have a different working directory."""
        path = Path(name).expanduser()
        return str(path.absolute()) if name and path.exists() else name

    def set_model(self, model: str | Model | None) -> None:
        if is_server_source(model):
            raise ValueError("ray: a model on a server needs no workers. Omit ray, and raise its concurrency instead.")
        if isinstance(model, Model):
            if model.path is None:
                raise ValueError("model: Ray's workers load it themselves, so save it and pass its directory.")
            load = replace(self._load, dtype=model.dtype_name)
            spec = _ModelSpec(self.resolve_model_name(model.name), load, build_model_record(model).revision)
        else:
            spec = _ModelSpec(model and self.resolve_model_name(model), self._load, model and get_local_revision(model))
        if spec != self._model_spec:
            self._model_spec, self._first_loaded = spec, None

    def run_units[K, T](
        self,
        units: Mapping[K, WorkUnit[T]],
        on_progress: Callable[[Mapping[K, float]], None],
        on_checkpoint: CheckpointHandler[K] | None = None,
    ) -> Generator[UnitResult[K, T]]:
        try:
            yield from self._execute_units(units, on_progress, on_checkpoint)
        except Exception, KeyboardInterrupt:
            if on_checkpoint:
                yield from self._interrupt_units(on_checkpoint)
            raise

    def _execute_units[K, T](
        self,
        units: Mapping[K, WorkUnit[T]],
        on_progress: Callable[[Mapping[K, float]], None],
        on_checkpoint: CheckpointHandler[K] | None,
    ) -> Generator[UnitResult[K, T]]:
        pending_keys, remaining_count = deque(units), len(units)
        unit_failures: Counter[Hashable] = Counter()
        while remaining_count:
            busy_workers = [worker for worker in self._workers.values() if worker.task and worker.loaded_model]
            for worker in busy_workers:
                worker.poll_progress(on_checkpoint)
            on_progress({worker.key: worker.fraction_done for worker in busy_workers})
            self._start_missing_workers()
            self._dispatch_units(units, pending_keys)
            for worker, task in self._iter_finished_tasks():
                if not worker.loaded_model and worker.key != self._model_spec:
                    continue  # the pool's model changed while this worker was loading the previous one
                try:
                    result = ray.get(task)
                except RayTaskError as error:
                    raise _convert_worker_error(worker, error) from None
                except RayError as error:
                    pending_keys.extendleft([worker.key] if worker.loaded_model else [])
                    self._handle_lost_worker(worker, error, unit_failures)
                    continue
                if worker.loaded_model:
                    remaining_count -= 1
                    yield UnitResult(worker.key, result, worker.environment)
                else:
                    self._admit_worker(worker, result)

    def _interrupt_units[K](self, on_checkpoint: CheckpointHandler[K]) -> Generator[UnitResult[K, Any]]:
        """Stop the running units and deliver their final checkpoints. Yield those that return in the meantime."""
        workers = [worker for worker in self._workers.values() if worker.loaded_model]
        for worker in workers:
            worker.actor.interrupt_unit.remote()
        deadline = time.monotonic() + _INTERRUPT_TIMEOUT_SECONDS
        for worker in workers:
            with suppress(RayError):
                if worker.task:
                    result = ray.get(worker.task, timeout=max(0, deadline - time.monotonic()))
                    yield UnitResult(worker.key, result, worker.environment)
            worker.poll_reply = worker.actor.poll_progress.remote(worker.checkpoint_serial)
            worker.poll_progress(on_checkpoint, timeout=_INTERRUPT_TIMEOUT_SECONDS)

    def close(self) -> None:
        workers, connection = self._workers, self._connection
        self._workers, self._connection, self._last_scan_time = {}, None, 0.0
        if connection:
            with connection:
                for worker in workers.values():
                    ray.kill(worker.actor)

    def _start_missing_workers(self) -> None:
        """Connect if necessary, and start a worker for each free placement, including those on new nodes."""
        if self._connection is None:
            self._connection = ExitStack()
            self._connection.enter_context(open_connection(self._address))
            device = str(self._load.device)
            self._uses_gpus = device in ("cuda", "mps") or (
                device != "cpu" and any(self._iter_placements(uses_gpus=True))
            )
        if self._workers and time.monotonic() < self._last_scan_time + _NODE_SCAN_INTERVAL_SECONDS:
            return
        for placement in self._iter_placements(self._uses_gpus):
            if placement not in self._workers:
                strategy = NodeAffinitySchedulingStrategy(placement.node_id, soft=False)
                resources = {"num_cpus": placement.cpu_count, "num_gpus": placement.gpu_count}
                actor_class: Any = ray.remote(WorkerActor).options(
                    **resources, scheduling_strategy=strategy, max_concurrency=2
                )
                self._workers[placement] = _WorkerHandle(placement, actor_class.remote())
        self._last_scan_time = time.monotonic()
        if not self._workers:
            missing = "a GPU" if self._uses_gpus else "CPUs"
            raise ValueError(
                f"ray: no live node of the cluster has {missing}. Add one, and repeat the command to resume."
            )

    @staticmethod
    def _iter_placements(uses_gpus: bool) -> Iterator[_Placement]:
        """Yield one placement per GPU if `uses_gpus`, else one per node.

        Ray sets a worker's thread count to its reserved CPUs. A GPU worker needs only one thread, so it reserves none.
        """
        for node in (node for node in ray.nodes() if node["Alive"]):
            node_id, address, resources = node["NodeID"], node["NodeManagerAddress"], node["Resources"]
            if uses_gpus:
                yield from (_Placement(node_id, index, address, 0, 1) for index in range(int(resources.get("GPU", 0))))
            elif cpus := resources.get("CPU"):
                yield _Placement(node_id, 0, address, cpus, 0)

    def _dispatch_units[K, T](self, units: Mapping[K, WorkUnit[T]], pending_keys: deque[K]) -> None:
        for worker in (worker for worker in self._workers.values() if not worker.task):
            unit: WorkUnit[Any]
            if worker.loaded_model != self._model_spec:
                worker.loaded_model, worker.key = None, self._model_spec
                unit = partial(load_worker_model, self._model_spec.name, self._model_spec.load)
            elif pending_keys:
                worker.key = pending_keys.popleft()
                unit = units[worker.key]
            else:
                continue
            worker.task = worker.actor.run_unit.remote(get_software_versions(), serialize_unit(unit))
            worker.poll_reply, worker.fraction_done = None, 0.0

    def _iter_finished_tasks(self) -> Iterator[tuple[_WorkerHandle, Any]]:
        busy = {worker.task: worker for worker in self._workers.values() if worker.task}
        for task in ray.wait(list(busy), timeout=_POLL_INTERVAL_SECONDS)[0]:
            busy[task].task = None
            yield busy[task], task

    def _admit_worker(
        self, worker: _WorkerHandle, load_result: tuple[ModelRecord, ExecutionEnvironment] | None
    ) -> None:
        """Accept `worker` for units if the model that it loaded matches the other workers' and the local copy."""
        spec, worker_name = self._model_spec, f"the worker at {worker.placement.address}"
        if load_result:
            record = load_result[0]
            other_name, other_record = self._first_loaded = self._first_loaded or (worker_name, record)
            if spec.revision not in (None, record.revision):
                other_name, other_record = "this machine", record.model_copy(update={"revision": spec.revision})
            if record.weights_description != other_record.weights_description:
                raise ValueError(
                    f"ray: {worker_name} has {spec.name} at {record.weights_description}, and {other_name} has "
                    f"{other_record.weights_description}. Give every node the same files, and set dtype."
                )
            if differences := record.list_differences(other_record):
                raise ValueError(
                    f"ray: {worker_name} has {spec.name} with other {', '.join(differences)} than {other_name}. "
                    "Give every node the same files."
                )
        worker.loaded_model, worker.environment = spec, load_result[1] if load_result else None
        del self._start_failures[worker.placement]

    def _handle_lost_worker(self, worker: _WorkerHandle, error: RayError, unit_failures: Counter[Hashable]) -> None:
        ray.kill(self._workers.pop(worker.placement).actor)
        counts, key = (unit_failures, worker.key) if worker.loaded_model else (self._start_failures, worker.placement)
        counts[key] += 1
        if counts[key] == _MAX_ATTEMPTS:
            context = "on the same work unit" if worker.loaded_model else "while starting"
            raise ValueError(
                f"ray: a worker was lost {format_count(_MAX_ATTEMPTS, 'time')} {context}, last at "
                f"{worker.placement.address}. Saved results are kept. Ray reported: {_get_last_line(error)}"
            ) from error


def _convert_worker_error(worker: _WorkerHandle, error: RayTaskError) -> Exception:
    """Return a unit's ValueError as it would be raised locally. Other errors keep the worker's traceback."""
    if not worker.loaded_model:
        return ValueError(
            f"ray: the worker at {worker.placement.address} cannot be used: {_get_last_line(error.cause)}"
        )
    return ValueError(str(error.cause)) if isinstance(error.cause, ValueError) else error


def _get_last_line(error: BaseException) -> str:
    """Return the last line of the message of `error`, because Ray's messages can include a traceback."""
    return str(error).strip().rpartition("\n")[2].strip() or type(error).__name__
