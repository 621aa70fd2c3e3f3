"""The tab on which the owner tests whether a server applies a chain."""

from dataclasses import dataclass

import streamlit as st

from samplerlab.analysis.server_check.api import check_server, describe_token_limit
from samplerlab.analysis.server_check.result import ServerCheck
from samplerlab.analysis.views.formatting import format_chain_label, get_chain_letter
from samplerlab.generation.clients.remote.address import is_server_address
from samplerlab.pages.components.assets import render_page_template
from samplerlab.pages.components.server_form import show_server_form, show_server_status
from samplerlab.pages.components.widgets import show_errors, show_muted_text
from samplerlab.pages.state.settings import SessionSettings
from samplerlab.samplers.presets.importer.api import Preset
from samplerlab.samplers.vocabulary import format_piece

_KEY = "server_check"
_DEFAULTS_HELP = "Requests then carry no sampling settings, so this tests the server's flags or the model's Modelfile."


@dataclass
class _ServerCheckState:
    server_name: str = ""
    request: tuple[str, str, bool] | None = None  # the server, chain and option that `result` belongs to
    result: ServerCheck | None = None

    def set_server_name(self, name: str) -> None:
        self.server_name, self.request = name, None


def show_server_check(preset: Preset | None, settings: SessionSettings) -> None:
    state: _ServerCheckState = st.session_state.setdefault(_KEY, _ServerCheckState())
    name = state.server_name or (settings.model if is_server_address(settings.model) else "")
    show_muted_text(
        "Draws tokens from a server where each stage matters, and names any stage that the server ignores "
        f"or applies in another order. {describe_token_limit()}"
    )
    if not name:
        with st.container(width=560):
            show_server_form(_KEY, name, state.set_server_name)
        return
    if not (model := show_server_status(_KEY, name, state.set_server_name)):
        return
    chains = {"The imported preset": str(preset.chain)} if preset else {}
    chains |= {f"Chain {get_chain_letter(index)}": text for index, text in enumerate(settings.chains)}
    with st.container(horizontal=True, vertical_alignment="bottom"):
        source = st.selectbox(
            "Chain to check",
            list(chains),
            format_func=lambda title: f"{title}: {format_chain_label(chains[title])}",
            key=f"{_KEY}.chain",
        )
        uses_defaults = st.checkbox("Use the server's defaults", key=f"{_KEY}.defaults", help=_DEFAULTS_HELP)
        is_clicked = st.button("Check the server", type="primary")
    request, status_line = (name, chains[source], uses_defaults), st.empty()
    if is_clicked:
        state.request = None
        with show_errors(), st.spinner("Checking the server…"):
            state.result = check_server(
                model, chains[source], use_server_defaults=uses_defaults, progress=status_line.caption
            )
            state.request = request
        status_line.empty()
    if state.request == request:
        st.html(render_page_template("server_check.html", result=state.result, format_piece=format_piece))
