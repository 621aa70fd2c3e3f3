"""Checks a run or a tuning against its servers before it starts, and shows the tokens that it may use there."""

from typing import Any

import streamlit as st

from samplerlab.analysis.runs.task import ResumableTask
from samplerlab.generation.clients.remote.address import is_server_address
from samplerlab.pages.components.widgets import show_message
from samplerlab.pages.state import model_store

_MAX_UNASKED_PROMPT_COUNT = 128  # a server tokenizes each prompt in a request of its own


def show_token_estimates[T: ResumableTask[Any, Any]](task: T, request_key: object) -> T:
    """Show the estimate for each server of `task`. Raise ValueError if one cannot run it exactly.

    The check is repeated only when `request_key` changes, so the returned task, which is for display, can be an earlier
    one. It is `task` itself while a server is not connected.
    """
    names = [str(name) for name in (*task.models, task.judge) if is_server_address(name)]
    models = list(filter(None, map(model_store.get_server_model, names)))
    if not models or len(models) < len(names):
        return task
    cache_key, state_key = (request_key, task.prompts, models), f"token_estimates.{type(task).__name__}"
    if st.session_state.get(state_key, (None,))[0] != cache_key:
        if len(task.prompts) > _MAX_UNASKED_PROMPT_COUNT and not st.button("Count the prompt tokens"):
            return task
        with st.spinner("Counting the tokens…"):
            st.session_state[state_key] = cache_key, task, task.validate_servers()
    checked_task: T
    _, checked_task, notes = st.session_state[state_key]
    for note in notes:  # the form already describes a single server
        show_message(note.removeprefix(f"{models[0].format_description()} ") if len(models) == 1 else note)
    return checked_task
