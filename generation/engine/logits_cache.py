"""An LRU cache of raw next-token logits, keyed by the preceding token ids and bounded in bytes."""

import threading
from collections import OrderedDict
from hashlib import blake2b

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

DEFAULT_MAX_BYTES = 512 * 2**20


class LogitsCache:
    def __init__(self, max_bytes: int = DEFAULT_MAX_BYTES) -> None:
        self.max_bytes, self.used_bytes = max_bytes, 0
        self._rows: OrderedDict[bytes, Tensor] = OrderedDict()
        self._lock = threading.Lock()

    def get_logits(self, tokens: ArrayLike) -> Tensor | None:
        key = _hash_tokens(tokens)
        with self._lock:
            if key in self._rows:
                self._rows.move_to_end(key)
            return self._rows.get(key)

    def put_logits(self, tokens: ArrayLike, logits: Tensor) -> Tensor:
        """Store a CPU copy of `logits` [V] under `tokens`, and return that copy."""
        key, row = _hash_tokens(tokens), logits.to("cpu", copy=True)  # a view would keep its whole batch alive
        with self._lock:
            self.used_bytes += row.nbytes - (self._rows.pop(key).nbytes if key in self._rows else 0)
            self._rows[key] = row
            while self.used_bytes > self.max_bytes:
                self.used_bytes -= self._rows.popitem(last=False)[1].nbytes
        return row


def _hash_tokens(tokens: ArrayLike) -> bytes:
    return blake2b(np.asarray(tokens, dtype=np.int64).tobytes(), digest_size=16).digest()
