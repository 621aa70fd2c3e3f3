"""Limits each classroom visitor's concurrent jobs (generations, scorings, runs and tunings) across all tabs.

A *slot* is the permission to run one job. It is unrelated to the KV cache's slots.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from samplerlab.pages.server import access, limits
from samplerlab.pages.state import visitor

ActivityCheck = Callable[[], bool]
_owners: dict[ActivityCheck, Path] = {}
_lock = threading.Lock()


def acquire_slot(is_active: ActivityCheck, replaces: ActivityCheck | None = None) -> None:
    """Hold a slot while `is_active()` is true, or raise ValueError if the visitor has no free slot.

    The slot of `replaces` counts as free. Acquiring twice with the same `is_active` holds one slot.
    """
    if not access.is_classroom_mode():
        return
    owner = visitor.get_data_directory()
    with _lock:
        for finished in [other for other in _owners if not other()]:
            del _owners[finished]
        limits.CONCURRENT_JOBS.check_value(
            1
            + sum(other_owner == owner for other, other_owner in _owners.items() if other not in (is_active, replaces))
        )
        _owners[is_active] = owner


@contextmanager
def reserve_slot() -> Iterator[None]:
    """Hold a slot for the duration of a `with` block."""
    is_active = True
    acquire_slot(lambda: is_active)
    try:
        yield
    finally:
        is_active = False
