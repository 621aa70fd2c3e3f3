"""`Worker`: the state that work units share, which is one loaded model and a cache of derived objects."""

import gc
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from samplerlab.generation.clients.remote.model import RemoteModel
from samplerlab.generation.model import Model
from samplerlab.generation.schemas.server import TokenUsage

LoadModelFunction = Callable[[str], Model]
ProgressCallback = Callable[[float], None]  # receives the completed fraction; raises to cancel


@dataclass(frozen=True)
class WorkerModelLoader:
    """A picklable `LoadModelFunction`, which can be sent to another process."""

    device: str | None = None
    dtype: str | None = None

    def __call__(self, name: str) -> Model:
        from samplerlab.generation.loading.loader import load_model

        return load_model(name, device=self.device, dtype=self.dtype)


class Worker:
    model: Model  # unset until `set_model` is called

    def __init__(self) -> None:
        self._cache: dict[Hashable, Any] = {}
        self._finished_usage = TokenUsage()  # with earlier models
        self.report_waiting: Callable[[], None] = lambda: None  # polled while a server is down; raises to cancel
        self.save_checkpoint: Callable[[Any], None] = lambda checkpoint: None  # the pool sets it for each unit

    def set_model(self, model: str | Model | None, load: LoadModelFunction) -> None:
        """Replace the model, calling `load` for a name. The previous model is freed first to limit peak memory."""
        self._cache, self._finished_usage = {}, self.server_usage
        if hasattr(self, "model"):
            del self.model
            gc.collect()  # a model has reference cycles
        if model is not None:
            self.model = model if isinstance(model, Model) else load(model)
            if isinstance(self.model, RemoteModel):  # other tasks may use the same model
                self.model = self.model.fork_usage_counter(lambda: self.report_waiting())

    @property
    def server_usage(self) -> TokenUsage:
        """The tokens that this worker has used on all servers."""
        model = getattr(self, "model", None)
        return self._finished_usage.add_usage(model.client.usage if isinstance(model, RemoteModel) else TokenUsage())

    def get_cached[T](self, key: Hashable, create: Callable[[], T]) -> T:
        """Return the object cached under `key`, calling `create` on a miss. Each worker has its own cache."""
        if key not in self._cache:
            self._cache[key] = create()
        return self._cache[key]


type WorkUnit[T] = Callable[[Worker, ProgressCallback], T]
