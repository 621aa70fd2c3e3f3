"""The blind A/B test. Until the result is revealed, no data sent to the browser identifies a text's setting."""

from collections.abc import Mapping
from dataclasses import dataclass

import streamlit as st

from samplerlab.analysis.prompts.prompt_set import PromptSet
from samplerlab.analysis.runs.run import Run
from samplerlab.analysis.runs.runner import ComparisonTask
from samplerlab.analysis.tuning.blind_test import BlindTest, describe_tally
from samplerlab.analysis.views.formatting import format_chain_label, format_count, truncate_text
from samplerlab.pages.components.assets import render_page_template
from samplerlab.pages.components.live_view import LiveView
from samplerlab.pages.components.server_usage import show_token_estimates
from samplerlab.pages.components.widgets import bind_widget, show_errors, show_message
from samplerlab.pages.state import blind_test_store, model_list, model_store
from samplerlab.pages.state.run_store import run_store
from samplerlab.pages.state.settings import SessionSettings
from samplerlab.pages.state.tuning_store import tuning_store

_NEW_TEXTS_SOURCE, _NEW_TEXTS_TITLE = "new", "New texts from the chains on the other pages"
_NEW_TEXTS_PROMPT_COUNT = 16


@dataclass
class BlindTestState:
    selection: str = ""  # the name of a stored test, or else of the source of texts for a new one


def find_unfinished_test() -> str:
    return next((name for name, test in blind_test_store.list_tests().items() if not test.tally), "")


def show_blind_test(
    state: BlindTestState, settings: SessionSettings, tuning_titles: Mapping[str, str], default_source: str
) -> None:
    """Show the selected test, or the form for a new one. `tuning_titles` has the finished tunings, by name."""
    tests = blind_test_store.list_tests()
    if state.selection in tests:
        _show_voting(state, state.selection)
        return
    show_message(
        "Pick the better of two texts without knowing which setting generated each. Totals are hidden until the end."
    )
    run_titles = {
        name: f"Comparison of {truncate_text(', '.join(manifest.plan.chains), 70)} · {name}"
        for name, manifest in run_store.list_saved().items()
    }
    titles = (
        {name: f"Finalists of {title}" for name, title in tuning_titles.items()}
        | {_NEW_TEXTS_SOURCE: _NEW_TEXTS_TITLE}
        | run_titles
    )
    state.selection = next(name for name in (state.selection, default_source, *titles) if name in titles)
    source = bind_widget(st.selectbox, "Texts", state, "selection", options=list(titles), format_func=titles.get)
    with st.container(), show_errors():
        if source in tuning_titles:
            tuning = tuning_store.load_result(source)
            chains = [tuning.verdict.chain, tuning.record.comparison_chain]
            _show_setting_selectors(
                state, tuning.confirmation, [tuning.confirmation.plan.chains.index(chain) for chain in chains]
            )
        elif source != _NEW_TEXTS_SOURCE:
            _show_setting_selectors(state, run_store.load_result(source), [])
        elif run := _load_or_generate_texts(settings):
            _show_setting_selectors(state, run, [])
    _show_earlier_tests(state, tests)


def _show_earlier_tests(state: BlindTestState, tests: Mapping[str, BlindTest]) -> None:
    if tests:
        st.subheader("Earlier tests", anchor=False)
    for name, test in tests.items():
        progress = f"{len(test.votes)} of {format_count(len(test.pairs), 'pair')} voted on."
        outcome = " ".join(describe_tally(test.tally, test.settings)[:2]) if test.tally else progress
        with st.container(horizontal=True, vertical_alignment="center"):
            label = "Show result" if test.tally else "Continue"
            st.button(label, name, on_click=setattr, args=(state, "selection", name))
            st.text(f"{test.created:%Y-%m-%d %H:%M} UTC · {outcome}", width="stretch")


def _load_or_generate_texts(settings: SessionSettings) -> Run | None:
    prompts, options = (
        PromptSet.from_source("stories").take_first(_NEW_TEXTS_PROMPT_COUNT),
        settings.get_generation_options(),
    )
    source = model_list.resolve_source(settings.model)
    comparison = ComparisonTask(source, prompts, settings.chains, model_store.load_from_source, samples=1, **options)
    plan, (name, *_) = comparison.plan, run_store.list_candidate_names(comparison)
    if active_comparison := run_store.list_active().get(name):
        _show_generation_progress(name, active_comparison)
        return None
    if name in run_store.list_saved() and (run := run_store.load_result(name)).is_complete:
        return run
    if error_message := run_store.get_error(name):
        show_message(error_message, "error")
    st.text("\n".join(map(format_chain_label, plan.chains)))
    show_token_estimates(comparison, plan)
    if st.button(
        f"Generate texts for {_NEW_TEXTS_PROMPT_COUNT} story openings", type="primary", icon=":material/play_arrow:"
    ):
        run_store.start_task(comparison)
        st.rerun()
    return None


@st.fragment(run_every=0.5)
def _show_generation_progress(name: str, comparison: ComparisonTask) -> None:
    if name not in run_store.list_active():
        st.rerun()
    st.progress(min(comparison.progress.fraction_done, 1.0), comparison.progress.description)


def _show_setting_selectors(state: BlindTestState, run: Run, preferred_indices: list[int]) -> None:
    labels = run.plan.labels
    if len(labels) < 2:
        raise ValueError("A blind test needs two settings, but this run has only one.")
    first_index, second_index, *_ = dict.fromkeys([*preferred_indices, 0, 1])
    with st.container(horizontal=True, vertical_alignment="bottom"):
        first, second = (
            st.selectbox("First setting", labels, first_index),
            st.selectbox("Second setting", labels, second_index),
        )
        is_clicked = st.button("Start", type="primary", icon=":material/visibility_off:")
    if is_clicked:
        test = BlindTest.from_run(run, first, second)
        test.source = state.selection
        state.selection = blind_test_store.add_test(test)
        st.rerun()


@st.fragment
def _show_voting(state: BlindTestState, name: str) -> None:
    """Show the test `name` and record its votes. It is read on each rerun, since another tab may have voted."""
    live_view, test = LiveView.get_for_session("tune_blind"), blind_test_store.list_tests().get(name)
    if test is None:
        st.rerun()
    for action_name, *values in live_view.read_actions():
        if action_name == "vote" and not test.tally and values[0] == len(test.votes):  # a double click counts once
            test.record_vote(values[1])
        elif action_name == "reveal":
            test.finalize_tally()
        elif action_name == "end":
            state.selection = test.source
            st.rerun()
        with show_errors():
            blind_test_store.save_test(name, test)
    sentences = describe_tally(test.tally, test.settings) if test.tally else []
    live_view.show_content(render_page_template("blind_test.html", test=test, sentences=sentences))
