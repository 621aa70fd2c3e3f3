"""Runs math-verify in a child process, started on first use.

Its own timeouts are signals, which work only on the main thread and cannot interrupt big-integer arithmetic. A child
process can be called from any thread and can be killed, and SymPy's import time is paid only when it is needed.
"""

import atexit
import json
import subprocess
import sys
import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

CPU_TIMEOUT_SECONDS = 5.0  # for one comparison


class MathClient:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def verify_equality(self, expected: str, answer: str, timeout_seconds: float = CPU_TIMEOUT_SECONDS) -> bool:
        """Return whether the LaTeX strings `expected` and `answer` are equal.

        Exceeding `timeout_seconds` or the memory limit gives False.
        """
        with self._lock:
            reply = b""
            try:
                if self._process is None or self._process.poll() is not None:
                    self._start_worker()
                reply = self._send_request(json.dumps([expected, answer, timeout_seconds]).encode())
            finally:
                if not reply:  # also after KeyboardInterrupt, since a late reply would answer the next request
                    self.close()
        return reply == b"true"

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            with suppress(OSError):
                process.__exit__(None, None, None)

    def _start_worker(self) -> None:
        self.close()
        # -P keeps this directory off the import path, so that its modules cannot shadow installed ones.
        command = [sys.executable, "-P", str(Path(__file__).with_name("math_worker.py"))]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        if (status := self._send_request(None)) != b"ready":
            reason = status.decode(errors="replace") or "the worker process exited"
            raise ValueError(f"math-verify, which compares mathematical answers, could not be started: {reason}")

    def _send_request(self, request: bytes | None) -> bytes:
        """Send `request`, unless it is None, and return the worker's next line.

        The line is empty if the worker has exited.
        """
        process = self._process
        assert process and process.stdin and process.stdout
        with suppress(OSError):
            if request is not None:
                process.stdin.write(request + b"\n")
                process.stdin.flush()
            return process.stdout.readline().strip()
        return b""


_client = MathClient()
atexit.register(_client.close)


@lru_cache(maxsize=65536)
def verify_math(expected: str, answer: str) -> bool:
    return _client.verify_equality(expected, answer)
