"""Previews the first prompt of a run or tuning after the chat template has been applied."""

import streamlit as st

from samplerlab.analysis.prompts.prompt_set import PromptSet
from samplerlab.analysis.prompts.table import Prompt
from samplerlab.analysis.runs.manifest import RunPlan
from samplerlab.generation.schemas.options import PromptOptions
from samplerlab.pages.components.assets import render_page_template
from samplerlab.pages.components.widgets import show_errors, show_message
from samplerlab.pages.state import model_store

_POLL_SECONDS = 1


def show_first_prompt(model_name: str, prompts: PromptSet, plan: RunPlan) -> None:
    """Show the first of `prompts` as `model_name` receives it, or a button that loads the model."""
    if (entry := model_store.get_entry(model_name)) is None:
        label = "Load the model to preview the first prompt"
        st.button(label, on_click=_load_model, args=(model_name,))
        return
    is_loading = not entry.done.is_set()
    # Only the fragment polls: a full rerun could interrupt typing.
    show = st.fragment(_show_rendered_prompt, run_every=_POLL_SECONDS if is_loading else None)
    show(model_name, prompts.prompts[0], plan.prompt_options)


def _load_model(model_name: str) -> None:
    model_store.request_model(model_name)


def _show_rendered_prompt(model_name: str, prompt: Prompt, prompt_options: PromptOptions) -> None:
    entry = model_store.get_entry(model_name)
    if entry is None or not entry.done.is_set():
        show_message("The first prompt will be shown here once the model has loaded.")
        return
    with show_errors():
        model = entry.wait_for_model()
        encoded = model.prepare_prompt(prompt, prompt_options)
        text = encoded.server_prompt.format_text() if encoded.server_prompt else model.vocab.decode(encoded.token_ids)
        token_count = len(encoded.token_ids)
        st.html(render_page_template("first_prompt.html", model_name=model_name, text=text, token_count=token_count))
