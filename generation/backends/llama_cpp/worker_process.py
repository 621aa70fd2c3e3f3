"""The parent's handle on a worker process, which is restarted after llama.cpp aborts."""

import os
import pickle
import re
import signal
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, cast
from weakref import finalize

from samplerlab.generation.backends.llama_cpp.messages import LogitsHeader

_WORKER_MODULE = "samplerlab.generation.backends.llama_cpp.worker"
_DEFAULT_ENVIRONMENT = {
    "GGML_NO_BACKTRACE": "1",  # otherwise an abort starts a debugger
    "GOMP_SPINCOUNT": "10000",  # by default, idle threads spin for milliseconds on the cores that sampling needs
}
_PIPE_BYTES = 2**20
_MAX_LOG_BYTES = 2**14
_SIGNAL_HINTS = {
    "SIGKILL": "the system may have run out of memory",
    "SIGBUS": "the model's file may have been changed or removed",
    "SIGILL": "this CPU may lack instructions that the build needs, such as AVX2",
}
_LOG_PREFIX = re.compile(r"^(?:\w+: )?(?:error loading model[\w ]*: )*|^\S*/(?=[\w.-]+:\d+: )")


class LlamaCppWorker:
    """Starts a worker process and calls its `LlamaCppService`. It runs `load_request` after each start.

    `load_request` is a method name with its arguments.

    Any thread may use it. A fault raises ValueError with llama.cpp's own explanation.
    """

    def __init__(self, *load_request: Any) -> None:
        self._load_request, self._lock = load_request, threading.Lock()
        self._notifications: deque[tuple[str, tuple[Any, ...]]] = deque()
        self._load_result: Any = None
        self._file_identity = _get_file_identity(load_request[1])
        self._start_process()

    @property
    def process_id(self) -> int:
        return self._process.pid

    def wait_until_loaded(self) -> Any:
        """Return the result of `load_request`."""
        with self._lock:
            return self._ensure_loaded()

    def call_method(self, name: str, *arguments: Any, logits_rows: Any = ()) -> Any:
        """Return the result of the method `name`. The logits that it sends fill the array `logits_rows`."""
        with self._lock:
            self._ensure_loaded()
            log_offset = os.fstat(self._log.fileno()).st_size
            self._send_notifications()
            self._send_request(name, arguments)
            return self._receive_reply(logits_rows, log_offset)

    def send_notification(self, name: str, *arguments: Any) -> None:
        """Call the method `name` now, or else before the next request. It never blocks, so a finalizer can call it."""
        self._notifications.append((name, arguments))
        if os.getpid() == self._parent_id and self._lock.acquire(blocking=False):
            try:
                self._send_notifications()
            finally:
                self._lock.release()

    def _start_process(self) -> None:
        self._log, self._is_loaded, self._parent_id = TemporaryFile(), False, os.getpid()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", _WORKER_MODULE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=_DEFAULT_ENVIRONMENT | dict(os.environ) | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            pipesize=_PIPE_BYTES,
        )
        self._requests, self._replies = cast(IO[bytes], self._process.stdin), cast(Any, self._process.stdout)
        self.stop_process = finalize(self, _stop_process, self._process, self._log, self._parent_id)
        self._send_request(self._load_request[0], self._load_request[1:])

    def _ensure_loaded(self) -> Any:
        has_exited = self._is_loaded and self._process.poll() is not None
        if has_exited or not self.stop_process.alive or os.getpid() != self._parent_id:
            self.stop_process()
            if _get_file_identity(self._load_request[1]) != self._file_identity:
                raise ValueError("model: llama.cpp stopped, and its file has changed since load_model. Load it again")
            self._start_process()
        if not self._is_loaded:
            try:
                self._load_result, self._is_loaded = self._receive_reply((), 0), True
            except BaseException:
                self.stop_process()
                raise
        return self._load_result

    def _send_notifications(self) -> None:
        while self._notifications:
            self._send_request(*self._notifications.popleft(), needs_reply=False)

    def _send_request(self, name: str, arguments: tuple[Any, ...], *, needs_reply: bool = True) -> None:
        if self.stop_process.alive:
            with suppress(OSError):  # if the process has exited, reading the reply reports why
                self._requests.write(pickle.dumps((name, arguments, needs_reply)))
                self._requests.flush()

    def _receive_reply(self, logits_rows: Any, log_offset: int) -> Any:
        try:
            while isinstance(reply := pickle.load(self._replies), LogitsHeader):
                for row_index in reply.row_indices:
                    self._replies.readinto(logits_rows[row_index])
        except (EOFError, pickle.UnpicklingError, OSError):
            message = self._describe_exit(log_offset)
            self.stop_process()
            raise ValueError(message) from None
        except BaseException:  # such as KeyboardInterrupt: the rest of this reply would answer the next request
            self.stop_process()
            raise
        if isinstance(reply, ValueError) and (lines := self._read_log(log_offset)):
            raise ValueError(f"llama.cpp reports: {lines[0]}")
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _describe_exit(self, log_offset: int) -> str:
        status = self._process.wait()
        cause = signal.Signals(-status).name if -status in signal.valid_signals() else f"exit status {status}"
        detail = _SIGNAL_HINTS.get(cause) or " ".join(self._read_log(log_offset)[-2:]) or "it logged no reason"
        remedy = ". The model is loaded again for the next request" if self._is_loaded else ""
        return f"llama.cpp stopped with {cause} ({detail}){remedy}"

    def _read_log(self, offset: int) -> list[str]:
        """Return the last lines that the worker has logged since `offset`, without function names and directories."""
        self._log.seek(max(offset, os.fstat(self._log.fileno()).st_size - _MAX_LOG_BYTES))
        lines = self._log.read().decode(errors="replace").splitlines()
        return [_LOG_PREFIX.sub("", line.strip())[:300] for line in lines if line.strip()]


def _get_file_identity(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = Path(path).stat()
        return status.st_size, status.st_mtime_ns
    return None


def _stop_process(process: "subprocess.Popen[bytes]", log: IO[bytes], parent_id: int) -> None:
    if os.getpid() == parent_id:  # a forked child must leave its parent's worker running
        process.kill()
        with suppress(OSError):
            process.__exit__(None, None, None)
        log.close()
