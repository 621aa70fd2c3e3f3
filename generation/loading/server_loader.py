"""The loader of a model on a server, which a URL names."""

import os
from dataclasses import replace
from math import inf
from typing import Any

from samplerlab.generation.clients.remote.address import ServerAddress, is_server_address, parse_engine_name
from samplerlab.generation.clients.remote.allowlist import is_server_allowed
from samplerlab.generation.loading.registry import LoadOptions, ModelLoader
from samplerlab.generation.model import Model

DEFAULT_TIMEOUT_SECONDS, DEFAULT_RETRY_SECONDS = 600, 300
MAX_CONCURRENCY = 512


class ServerLoader(ModelLoader, register=False):
    """Loads a model whose name is a server's URL. It ignores `device` and `dtype`, which the server chooses.

    `find_loader` tries it first, since `URL#name` can end in .gguf.
    """

    def can_load(self, model: object) -> bool:
        return is_server_address(model)

    def load_model(self, model: Any, options: LoadOptions) -> Model:
        from samplerlab.generation.clients.remote.client import RemoteClient
        from samplerlab.generation.clients.remote.connection import ServerConnection
        from samplerlab.generation.clients.remote.model import RemoteModel

        address, server = ServerAddress.parse_name(model), options.server
        if not is_server_allowed(address):
            raise ValueError(f"{address.origin} is not a server that the owner of this app has named")
        if options.tokenizer is not None:
            raise ValueError("tokenizer does not apply to a server, which has its own")
        if server.engine is not None:
            address = replace(address, engine=parse_engine_name(server.engine))
        concurrency = _read_limit("concurrency", server.concurrency, int, MAX_CONCURRENCY)
        timeout_seconds = _read_limit("timeout_seconds", server.timeout_seconds, float) or DEFAULT_TIMEOUT_SECONDS
        retry_seconds = _read_limit("retry_seconds", server.retry_seconds, float) or DEFAULT_RETRY_SECONDS
        if options.progress:
            options.progress(f"Connecting to {address.origin}", None)
        connection = ServerConnection(address, server.api_key, timeout_seconds)
        return RemoteModel(RemoteClient(connection, concurrency, retry_seconds))

    def prefetch_model(self, name: str) -> None:
        self.load_model(name, LoadOptions())


def _read_limit[T: (int, float)](name: str, value: object, number_type: type[T], maximum: float = inf) -> T | None:
    """Return the argument `name`, or else its environment variable, or None if neither is set."""
    if value is None and not (value := os.environ.get(name := f"SAMPLERLAB_SERVER_{name.upper()}", "").strip()):
        return None
    try:
        if 0 < (number := number_type(str(value))) <= maximum and number < inf:
            return number
    except ValueError:
        pass
    expected = f"an integer from 1 to {maximum}" if number_type is int else "a number above 0"
    raise ValueError(f"{name} must be {expected}, not {str(value)[:40]!r}")
