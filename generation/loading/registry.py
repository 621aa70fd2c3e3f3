"""The registry of model loaders. A new module in `generation/backends/` that subclasses `ModelLoader` adds one."""

from __future__ import annotations

from dataclasses import dataclass, field
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import torch

from samplerlab.generation import backends
from samplerlab.generation.loading.download import LoadProgressCallback
from samplerlab.generation.model import Model

_LOADERS: list[type[ModelLoader]] = []


@dataclass(frozen=True)
class ServerOptions:
    """The keyword arguments of `load_model` that apply only to a server."""

    engine: str | None = None
    api_key: str | None = field(default=None, repr=False)
    concurrency: int | None = None
    timeout_seconds: float | None = None
    retry_seconds: float | None = None


@dataclass(frozen=True)
class LoadOptions:
    """The keyword arguments of `load_model`, not yet validated. None leaves the choice to the loader."""

    device: str | torch.device | None = None
    dtype: str | torch.dtype | None = None
    tokenizer: Any = None
    progress: LoadProgressCallback | None = None
    server: ServerOptions = field(default_factory=ServerOptions)


class ModelLoader:
    """Loads the models of one backend. Import heavy libraries inside the methods: every loader is always imported."""

    def __init_subclass__(cls, *, register: bool = True) -> None:
        if register:
            _LOADERS.append(cls)

    def can_load(self, model: object) -> bool:
        """Whether this loader handles `model`, the first argument of `load_model`. It must not use the network."""
        raise NotImplementedError

    def load_model(self, model: Any, options: LoadOptions) -> Model:
        """Return the loaded `model`, or raise ValueError with the reason. `create_local_model` wraps a backend."""
        raise NotImplementedError

    def prefetch_model(self, name: str) -> None:
        """Download the files of `name` without loading them, or raise ValueError. The default does nothing."""


def find_loader(model: object) -> ModelLoader:
    """Return the first registered loader that accepts `model`, or else the one for transformers models."""
    from samplerlab.generation.loading.server_loader import ServerLoader  # avoids a circular import

    if (server_loader := ServerLoader()).can_load(model):
        return server_loader
    for module in iter_modules(backends.__path__):
        import_module(f"{backends.__name__}.{module.name}")
    for loader_type in _LOADERS:
        if (loader := loader_type()).can_load(model):
            return loader
    from samplerlab.generation.loading.transformers_loader import TransformersLoader  # importing it takes seconds

    return TransformersLoader()
