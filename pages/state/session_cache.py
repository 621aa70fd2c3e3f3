"""Memoization in `st.session_state`."""

from collections.abc import Callable
from typing import Any

import streamlit as st


def cache_in_session[T](key: str, function: Callable[..., T], *arguments: Any) -> T:
    """Return `function(*arguments)`, cached in the session under `key` until `arguments` change.

    A process-wide cache would thrash when many sessions share the server.
    """
    if key not in st.session_state or st.session_state[key][0] != arguments:
        st.session_state[key] = arguments, function(*arguments)
    return st.session_state[key][1]
