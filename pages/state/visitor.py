"""Identifies the current visitor and the data directory that holds their runs, tunings and presets.

A *visitor* is one browser profile, identified by a cookie. In single-user mode all visitors share one directory.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path

import streamlit as st

from samplerlab.analysis.storage import data_directory
from samplerlab.pages.server import access, limits

COOKIE_NAME = "samplerlab_visitor"


def get_data_directory() -> Path:
    """Return the visitor's data directory.

    In single-user mode it is the command line's. In classroom mode each browser profile has its own, shared by its
    tabs.
    """
    if not access.is_classroom_mode():
        return data_directory.get_data_directory()
    if "visitor_directory" not in st.session_state:
        if not (token := st.context.cookies.get(COOKIE_NAME)):
            st.stop()  # the tab has closed
        st.session_state.visitor_directory = (
            data_directory.get_data_directory() / "visitors" / sha256(token.encode()).hexdigest()[:24]
        )
    return st.session_state.visitor_directory


@contextmanager
def use_data_directory() -> Iterator[None]:
    """Make the visitor's directory the data directory within a `with` block or a decorated function."""
    with data_directory.use_data_directory(get_data_directory()):
        yield


def check_storage_quota() -> None:
    if access.is_classroom_mode():
        limits.STORAGE_MB.check_value(sum(map(_get_file_size, get_data_directory().rglob("*"))) // 2**20)


def _get_file_size(path: Path) -> int:
    with suppress(OSError):  # an active run may rename the file
        return path.stat().st_size
    return 0
