"""Wrappers around Streamlit elements."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from html import escape
from typing import Any

import streamlit as st
from streamlit import runtime
from streamlit.runtime.scriptrunner import get_script_run_ctx

from samplerlab.pages.components.control_names import replace_argument_names
from samplerlab.pages.server import error_messages, limits
from samplerlab.pages.state.settings import SessionSettings


def show_message(text: str, kind: str = "note") -> None:
    """Show `text` as a "note" or an "error", as plain text. `st.info` and `st.error` would render it as Markdown."""
    role, text = ("alert", error_messages.redact_paths(text)) if kind == "error" else ("status", text)
    st.html(f'<div class="sl"><div class="message {kind}" role="{role}">{escape(text)}</div></div>')


def show_start_button(label: str) -> None:
    """Show a form's primary button. Its click is kept until `consume_start_click(label)` reads it.

    The click also commits the focused text input. Streamlit sends those as two reruns, and a plain button's value can
    be reset when one interrupts the other.
    """
    record_click = partial(st.session_state.__setitem__, f"{label}.is_clicked", True)
    st.button(label, type="primary", icon=":material/play_arrow:", on_click=record_click)


def consume_start_click(label: str) -> bool:
    return st.session_state.pop(f"{label}.is_clicked", False)


def show_muted_text(text: str) -> None:
    """Like `st.caption`, but as plain text."""
    st.html(f'<div class="sl"><span class="muted" role="status">{escape(text)}</span></div>')


@contextmanager
def show_errors(settings: SessionSettings | None = None) -> Iterator[None]:
    """Catch a ValueError in the block and show its message. With `settings`, argument names become control labels."""
    try:
        yield
    except ValueError as error:
        show_message(replace_argument_names(str(error), chat=settings.chat) if settings else str(error), "error")


def make_connection_check() -> Callable[[], bool]:
    """Return a function, callable from any thread, that reports whether the current session is still connected."""
    context = get_script_run_ctx()
    return partial(runtime.get_instance().is_active_session, context.session_id) if context else lambda: True


def show_file_uploader(label: str, *extensions: str, **options: Any) -> Any:
    max_size_mb = limits.UPLOAD_MB.get_maximum(st.get_option("server.maxUploadSize"))
    return st.file_uploader(label, extensions or None, max_upload_size=max_size_mb, **options)


def bind_widget(widget: Callable[..., Any], label: str, owner: Any, name: str, **options: Any) -> Any:
    """Show `widget` with a two-way binding to the attribute `name` of `owner`.

    Streamlit discards widget state on a page change, whereas the attribute persists. The option `convert_input` is a
    function that maps a value from the user to the attribute's.
    """
    key, convert_input = f"{type(owner).__name__}.{name}", options.pop("convert_input", lambda value: value)

    def store_value() -> None:
        setattr(owner, name, convert_input(st.session_state[key]))

    # Streamlit sends an assigned value once. A browser that is still fetching the widget's code misses it, shows the
    # default and sends that back. A selection widget is therefore assigned on every run. That would undo typing in a
    # text or number input, which gets the value as its default instead.
    value, is_typed_input = getattr(owner, name), widget in (st.text_area, st.text_input, st.number_input)
    if is_typed_input:
        options["value"] = value
    if not is_typed_input or st.session_state.get(key, value) != value:
        st.session_state[key] = value
    return widget(label, key=key, on_change=store_value, **options)
