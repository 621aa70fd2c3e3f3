"""The data directory (`SAMPLERLAB_HOME`), which holds runs, tunings and presets. Only its owner can read it."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

_SUBDIRECTORIES = ("runs", "tunings", "presets", "blind_tests", "visitors")
_SHARED_BITS = stat.S_IRWXG | stat.S_IRWXO
_directory_override: ContextVar[Path | None] = ContextVar("data_directory", default=None)


def get_data_directory() -> Path:
    """Return the data directory of the current context. The first call restricts the permissions of existing data."""
    return _directory_override.get() or _restrict_existing_data(_get_configured_directory())


@contextmanager
def use_data_directory(directory: Path) -> Iterator[None]:
    """Make `directory` the data directory of the current thread for the duration of the block."""
    token = _directory_override.set(directory)
    try:
        yield
    finally:
        _directory_override.reset(token)


def restrict_permissions(path: Path) -> None:
    """If `path` is in the data directory, remove group and other access from it and its parents there."""
    root, path = _get_configured_directory().absolute(), path.absolute()
    if any(path.is_relative_to(root / name) for name in _SUBDIRECTORIES):
        for item in (path, *path.parents):
            if item.is_relative_to(root):
                remove_shared_permissions(item)


def remove_shared_permissions(path: Path) -> None:
    """Clear the group and other permission bits of `path`, unless it has the sticky bit, as /tmp does."""
    with suppress(OSError):  # the path is missing or has another owner, or the file system has no modes
        mode = path.stat().st_mode
        if mode & _SHARED_BITS and not mode & stat.S_ISVTX:
            path.chmod(stat.S_IMODE(mode) & ~_SHARED_BITS)


def _get_configured_directory() -> Path:
    return Path(os.environ.get("SAMPLERLAB_HOME") or "~/.samplerlab").expanduser()


@cache
def _restrict_existing_data(root: Path) -> Path:
    """Restrict `root` and its known subdirectories. Other files in `root` and symlink targets keep their modes."""
    remove_shared_permissions(root)
    for name in _SUBDIRECTORIES:
        remove_shared_permissions(root / name)
        for path in (root / name).rglob("*"):
            if not path.is_symlink():
                remove_shared_permissions(path)
    return root
