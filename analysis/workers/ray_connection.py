"""Connects to a Ray cluster, or starts one on the loopback interface. An unreachable address fails quickly."""

import logging
import os
import re
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from unittest.mock import patch

import ray
from ray._private import services
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

LOCAL, AUTO = "local", "auto"
_CONNECT_TIMEOUT_SECONDS = 20
_TOKEN_VARIABLE = "RAY_AUTH_TOKEN"
_HTTP2_SETTINGS_FRAME = b"\0\0\0\4\0\0\0\0\0"  # empty; each peer sends a SETTINGS frame first
_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + _HTTP2_SETTINGS_FRAME
_OBJECT_STORE_BYTES = 2**28  # results pass through one at a time, so Ray's default of 30% of the memory is not needed


def validate_address(address: object) -> str:
    match = re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", address) if isinstance(address, str) else None
    if address not in (LOCAL, AUTO) and not (match and 0 < int(match[1]) < 2**16):
        raise ValueError(f"ray must be {LOCAL}, {AUTO} or the HOST:PORT of a cluster's head, not {address!r}")
    return str(address)


@contextmanager
def open_connection(address: str) -> Iterator[None]:
    """Connect to `address` for the duration of the block. An existing connection is reused and left open."""
    if ray.is_initialized():
        if address not in (AUTO, current_address := ray.get_runtime_context().gcs_address):
            raise ValueError(
                f"ray: this program is already connected to the cluster at {current_address}. Pass {AUTO}."
            )
        yield
        return
    with _use_temporary_token() if address == LOCAL else nullcontext():
        try:
            _connect_to_cluster(address)
            yield
        finally:
            ray.shutdown(wait_for_processes=True)


@contextmanager
def _use_temporary_token() -> Iterator[None]:
    """Set a random Ray authentication token in the environment for the duration of the block.

    Without one, Ray writes ~/.ray/auth_token and leaves it there.
    """
    loader, previous_token = AuthenticationTokenLoader.instance(), os.environ.get(_TOKEN_VARIABLE)
    os.environ[_TOKEN_VARIABLE] = secrets.token_hex(32)
    loader.reset_cache()
    try:
        yield
    finally:
        del os.environ[_TOKEN_VARIABLE]
        os.environ.update({} if previous_token is None else {_TOKEN_VARIABLE: previous_token})
        loader.reset_cache()


@contextmanager
def restrict_to_loopback() -> Iterator[None]:
    """Make nodes started in the block listen on loopback and contact no other host. Ray has no public option for this.

    Ray replaces 127.0.0.1 with the address of the interface that routes to a public DNS server, unless cluster mode is
    disabled. It also starts its API server even with the dashboard and usage statistics off, and that server queries
    the metadata endpoints of three cloud providers.
    """
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0"))
        stack.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        stack.enter_context(patch("ray._private.node.Node.start_api_server"))
        yield


def _connect_to_cluster(address: str) -> None:
    try:
        with restrict_to_loopback():
            if address == LOCAL:  # under `uv run`, the hook would upload the working directory
                _init_ray(LOCAL, include_dashboard=False, object_store_memory=_OBJECT_STORE_BYTES, _skip_env_hook=True)
            else:
                with patch.dict(os.environ, RAY_gcs_server_port_wait_time_s="1"):  # 1 attempt instead of 20
                    _init_ray(_probe_head_address(address))
    except Exception as error:  # Ray raises plain Exceptions too
        reason = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
        summary = "Ray cannot be started" if address == LOCAL else f"the cluster at {address} cannot be joined"
        raise ValueError(f"ray: {summary}: {reason.partition(' Last connection error')[0].rstrip('.')}.") from error


def _init_ray(address: str, **options: object) -> None:
    ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)  # type: ignore[arg-type]


def _probe_head_address(address: str) -> str:
    """Resolve `address` and check that a Ray head answers there. `ray.init` would retry for minutes."""
    resolved = str(services.canonicalize_bootstrap_address(address))
    host, _, port = resolved.rpartition(":")
    with socket.create_connection((host.strip("[]"), int(port)), _CONNECT_TIMEOUT_SECONDS) as head:
        if os.environ.get("RAY_USE_TLS", "").lower() not in ("1", "true"):
            head.sendall(_HTTP2_PREFACE)
            if head.recv(4)[3:] != _HTTP2_SETTINGS_FRAME[3:4]:
                raise ValueError("something else answers there. Give the port that `ray start --head` printed")
    if not services.find_node_ids():
        raise ValueError(
            "this machine is not a node of it. Run the command on the head, or join first with "
            f"`ray start --address {resolved} --num-cpus 0 --num-gpus 0`"
        )
    return resolved
