"""The form in which the owner names a server and types its API key, and the status of the connection."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import streamlit as st

from samplerlab.generation.clients.remote.address import ServerAddress, is_server_address
from samplerlab.generation.clients.remote.api_keys import API_KEY_VARIABLE, set_api_key
from samplerlab.pages.components.widgets import show_message, show_muted_text
from samplerlab.pages.server import access
from samplerlab.pages.state import model_list, model_store

if TYPE_CHECKING:
    from samplerlab.generation.clients.remote.model import RemoteModel

ConnectCallback = Callable[[str], None]  # receives the model's name, which `model_list` allows
_ADDRESS_HELP = "llama-server, Ollama, vLLM, SGLang, LM Studio or another OpenAI-style API."
_KEY_HELP = (
    "It is sent only to this address's host and port, and is kept in memory until the app exits. "
    f"Leave it empty to use the last one typed for this server, or {API_KEY_VARIABLE}."
)
_EXAMPLE_ADDRESS = "http://127.0.0.1:8080/v1"


def show_server_popover(key: str, name: str, on_connect: ConnectCallback) -> None:
    """Show a button that opens `show_server_form`."""
    if access.is_classroom_mode():
        return

    def close_and_connect(new_name: str) -> None:
        st.session_state[f"{key}.popover"] = False
        on_connect(new_name)

    popover = st.popover("Server", key=f"{key}.popover", on_change="rerun")
    if popover.open:
        with popover, st.container(width=460):
            show_server_form(f"{key}.popover", name, close_and_connect)


def show_server_form(key: str, name: str, on_connect: ConnectCallback, submit_label: str = "Connect") -> None:
    """Show the address, model and engine of the model `name`, if it is on a server, and a box for the API key.

    `key` is unique on the page. In classroom mode nothing is shown, since only the owner may name a server.
    """
    if access.is_classroom_mode():
        return
    from samplerlab.generation.clients.remote.detection import ADAPTERS

    address = ServerAddress.parse_name(name) if is_server_address(name) else ServerAddress("", "")
    entry, key = model_store.get_entry(name), f"{key}.{address}"
    model_ids = list(dict.fromkeys([*filter(None, [address.model_id]), *(entry.server_model_ids if entry else ())]))
    engine_titles = {"": "Detect it"} | {engine: adapter.title for engine, adapter in ADAPTERS.items()}
    with st.form(f"{key}.form", border=False):
        st.text_input("Address", address.api_url, key=f"{key}.url", placeholder=_EXAMPLE_ADDRESS, help=_ADDRESS_HELP)
        with st.container(horizontal=True):
            st.selectbox(
                "Served model",
                model_ids,
                0 if address.model_id else None,
                key=f"{key}.model",
                placeholder="Choose one" if len(model_ids) > 1 else "Automatic",
                accept_new_options=True,
            )
            engines = list(engine_titles)
            st.selectbox("Engine", engines, engines.index(address.engine), engine_titles.__getitem__, f"{key}.engine")
        st.text_input("API key", key=f"{key}.secret", type="password", autocomplete="off", help=_KEY_HELP)
        st.form_submit_button(submit_label, type="primary", on_click=_submit_form, args=(key, address, on_connect))
        if error_message := st.session_state.pop(f"{key}.error", ""):
            show_message(error_message, "error")


def show_server_status(key: str, name: str, on_connect: ConnectCallback) -> RemoteModel | None:
    """Connect to the server of the model `name` in the background. Show its engine or the error, and the form."""
    entry = model_store.request_model(name)
    if not entry.done.is_set():
        show_loading_progress(entry)
    elif model := model_store.get_server_model(name):
        description_column, button_column = st.columns([5, 1], vertical_alignment="center")
        with description_column:
            show_muted_text(model.format_description())
        with button_column:
            show_server_popover(key, name, on_connect)
        return model
    else:
        show_message(entry.error, "error")
        show_server_form(key, name, on_connect)
    return None


@st.fragment(run_every=0.4)
def show_loading_progress(entry: model_store.ModelEntry, loading_hint: str = "") -> None:
    if entry.done.is_set():
        st.rerun()
    fraction = 1.0 if entry.progress_fraction is None else entry.progress_fraction
    st.progress(min(fraction, 1.0), f"Getting the model ready. {entry.message}… {loading_hint}")


def strip_quotes(name: str) -> str:
    """Remove the whitespace and the enclosing quotes that are often copied with a path or a URL."""
    name = name.strip()
    return name[1:-1].strip() if name[1:] and name[0] == name[-1] and name[0] in "\"'" else name


def _submit_form(key: str, shown_address: ServerAddress, on_connect: ConnectCallback) -> None:
    api_key, st.session_state[f"{key}.secret"] = st.session_state[f"{key}.secret"].strip(), ""
    url, model_id, engine = (
        strip_quotes(st.session_state[f"{key}.{field}"] or "") for field in ("url", "model", "engine")
    )
    try:
        if not is_server_address(url):
            raise ValueError(f"The address must start with http:// or https://, as in {_EXAMPLE_ADDRESS}")
        address = ServerAddress.parse_name(url)
        if address.api_url != shown_address.api_url:  # unedited choices were those of the previous server
            model_id = "" if model_id == shown_address.model_id else model_id
            engine = "" if engine == shown_address.engine else engine
        address = replace(address, model_id=address.model_id or model_id, engine=address.engine or engine)
        name = model_list.approve_typed_name(str(address))
        if api_key:
            set_api_key(name, api_key)
    except ValueError as error:
        st.session_state[f"{key}.error"] = str(error)
        return
    model_store.reconnect_server(name)
    on_connect(name)
