"""The Explore page for a model on a server, which gives top logprobs instead of logits."""

from contextlib import suppress
from functools import partial
from typing import Any

import streamlit as st

from samplerlab.analysis.inspection.server_context import AppendedToken
from samplerlab.analysis.views.markup import RenderedView
from samplerlab.analysis.views.server_explore import ServerExploreView
from samplerlab.generation.clients.remote.model import RemoteModel
from samplerlab.generation.schemas.capability import Capability
from samplerlab.generation.schemas.options import PromptOptions
from samplerlab.generation.schemas.server import ServerPrompt
from samplerlab.pages.components.chain_cards import ChainCards
from samplerlab.pages.components.live_view import LiveView
from samplerlab.pages.components.widgets import show_errors, show_message
from samplerlab.pages.server import limits
from samplerlab.pages.state import job_slots, model_store
from samplerlab.pages.state.session_cache import cache_in_session
from samplerlab.pages.state.settings import SessionSettings, update_url


def show_server_distributions(model: RemoteModel, settings: SessionSettings) -> None:
    if Capability.TOP_LOGPROBS not in model.client.capabilities:
        show_message(
            f"{model.client.adapter.title} gives no logprobs for this model, so there is no distribution to show. "
            "Generate, Compare and Tune work with it, and “Toy distribution” shows what each stage does."
        )
        return
    prompt, options = settings.build_prompt()
    _show_view(model, cache_in_session("server_prompt", _prepare_prompt, model, prompt, options), settings)


def _prepare_prompt(model: RemoteModel, prompt: Any, options: dict[str, Any]) -> ServerPrompt:
    return model.encoder.create_server_prompt(prompt, PromptOptions(**options))


@st.fragment
def _show_view(model: RemoteModel, prompt: ServerPrompt, settings: SessionSettings) -> None:
    if model_store.get_loaded_model(model.name) is not model:  # it was reconnected, or must be
        st.rerun()
    live_view, cards = LiveView.get_for_session("explore"), ChainCards.get_for_session(settings)
    entries, error_message = settings.appended_entries, ""
    with show_errors(settings):
        try:
            view = _get_view(model, prompt, entries)
        except ValueError:
            if entries:
                st.button("Remove the appended tokens", on_click=entries.clear)
            else:
                st.button("Try again")
            raise
        for action in live_view.read_actions():
            previous_entries = list(entries)
            try:
                view.update_chains(settings.chains)
                with suppress(IndexError):  # an earlier action removed the chain
                    if not _handle_action(action, view, settings):
                        cards.apply_action(action)
                view = _get_view(model, prompt, entries)
            except ValueError as error:
                entries[:], error_message = previous_entries, str(error)
        live_view.drag_handler = partial(_render_content, view, cards, "")
        live_view.show_content(*_render_content(view, cards, error_message, []))
        if not live_view.is_dragging:
            update_url(settings)


def _get_view(model: RemoteModel, prompt: ServerPrompt, entries: list[str]) -> ServerExploreView:
    return cache_in_session("server_explore_view", _create_view, model, prompt, tuple(entries))


def _create_view(model: RemoteModel, prompt: ServerPrompt, entries: tuple[str, ...]) -> ServerExploreView:
    limits.PROMPT_CHARACTERS.check_value(sum(map(len, entries)))
    with job_slots.reserve_slot():
        return ServerExploreView(model, prompt, list(map(AppendedToken.parse_entry, entries)))


def _render_content(
    view: ServerExploreView, cards: ChainCards, error_message: str, edits: list[list[Any]]
) -> RenderedView:
    for edit in edits:
        cards.apply_action(edit)
    view.update_chains(cards.settings.chains)
    controls = cards.render_controls([(None, panel.error_message) for panel in view.panels])
    return view.render_html(controls, error_message=error_message)


def _handle_action(action: list[Any], view: ServerExploreView, settings: SessionSettings) -> bool:
    """Apply `action` and return True, or return False if it is a chain edit."""
    entries = settings.appended_entries
    match action:
        case ["append", index]:
            if str(index).isdecimal() and (token := view.appendable_tokens.get(int(index))):
                entries.append(token.format_entry())
        case ["generate_token", int(index)]:
            entries.append(view.generate_token(index, settings.seed).format_entry())
        case ["remove_last_token"]:
            del entries[-1:]
        case ["truncate", int(length)]:
            del entries[length:]
        case _:
            return False
    return True
