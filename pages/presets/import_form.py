"""The import form: reads a preset from pasted text, a file, an example or the model's default settings."""

from dataclasses import dataclass
from functools import lru_cache

import streamlit as st

from samplerlab.analysis.presets.model_defaults import find_settings_file, import_model_preset
from samplerlab.generation.model import Model
from samplerlab.pages.components.widgets import bind_widget, show_file_uploader, show_message
from samplerlab.pages.presets.examples import EXAMPLES
from samplerlab.pages.server import access
from samplerlab.pages.state import model_store
from samplerlab.pages.state.settings import SessionSettings
from samplerlab.samplers.presets.engines.registry import PROFILES
from samplerlab.samplers.presets.importer.api import import_preset
from samplerlab.samplers.presets.parsers.preset_file import decode_preset_text
from samplerlab.samplers.presets.preset import AmbiguousPresetError, Preset

_FORMATS_HELP = (
    "A launch command or script, a service unit, a compose or llama-swap file, a model card, a Python call, a request "
    "body, a generation_config.json, a Modelfile, a GGUF file, an lm-evaluation-harness task, or a preset of "
    "llama.cpp, text-generation-webui, SillyTavern, KoboldCpp or LM Studio."
)


@dataclass
class ImportForm:
    text: str = next(iter(EXAMPLES.values()))
    filename: str = ""
    engine: str | None = None
    section: str | None = None
    file_result: Preset | str = ""  # the preset or error message of a file that is not shown as text
    loaded_text: str = text  # the text that `engine`, `section` and `file_result` refer to

    @classmethod
    def get_for_session(cls) -> ImportForm:
        return st.session_state.setdefault("preset_import_form", cls())

    def load_text(self, text: str, filename: str = "", file_result: Preset | str = "") -> None:
        vars(self).update(vars(ImportForm(text, filename, file_result=file_result, loaded_text=text)))


def show_input(form: ImportForm, settings: SessionSettings) -> None:
    placeholder = f"Read from {form.filename}. Paste another preset here." if form.filename else _FORMATS_HELP
    bind_widget(st.text_area, "Paste a preset", form, "text", height=190, help=_FORMATS_HELP, placeholder=placeholder)
    if form.text != form.loaded_text:
        form.load_text(form.text)
    with st.container(horizontal=True):
        st.button("Import", icon=":material/arrow_forward:")  # the click blurs the text area, which commits it
        with st.popover("File", icon=":material/upload:"):
            show_file_uploader(
                "A preset file", key="preset_file", on_change=_load_uploaded_file, args=(form,), help=_FORMATS_HELP
            )
        model = model_store.get_loaded_model(settings.model)
        defaults_help = "The settings that the model ships with." if model else "Available once the model has loaded."
        if model and model.is_remote:
            model, defaults_help = None, "A server does not send the model's settings file."
        st.button(
            "Model defaults", on_click=_load_model_defaults, args=(form, model), disabled=not model, help=defaults_help
        )
    st.selectbox(
        "Examples",
        list(EXAMPLES),
        index=None,
        key="preset_example",
        on_change=_load_example,
        args=(form,),
        placeholder="Or try an example",
        label_visibility="collapsed",
    )


def resolve_preset(form: ImportForm) -> Preset | None:
    """Return the preset in `form`. If it is invalid or ambiguous, show the error or the question and return None."""
    result = form.file_result or _import_form(form, None, None)
    if isinstance(result, AmbiguousPresetError) and result.sections:
        show_message("This text holds several presets. Choose one.")
        bind_widget(st.selectbox, "Section", form, "section", options=result.sections, index=None)
        result = "" if form.section is None else _import_form(form, None, form.section)
    if isinstance(result, AmbiguousPresetError):
        if result.program:
            show_message(f"These flags are for {result.program}, whose order and defaults are not known.")
        question = "Which engine runs it? The same values give a different chain on each."
        titles = {name: PROFILES[name].title for name in result.engines}
        form.engine = form.engine if form.engine in titles else None
        bind_widget(st.pills, question, form, "engine", options=list(titles), format_func=titles.get, wrap=True)
        result = _import_form(form, form.engine, form.section) if form.engine else ""
    if isinstance(result, Preset):
        return result
    if result:
        show_message(str(result), "error" if form.text.strip() or form.file_result else "note")
    return None


def _import_form(form: ImportForm, engine: str | None, section: str | None) -> Preset | ValueError:
    """Import the text of `form`. A GGUF file that it names is read in single-user mode only."""
    return _import_text(form.text, form.filename, engine, section, None if access.is_classroom_mode() else ".")


@lru_cache(maxsize=32)
def _import_text(
    text: str, name: str, engine: str | None, section: str | None, directory: str | None
) -> Preset | ValueError:
    try:
        # As bytes, because text could be taken for a path on the server.
        return import_preset(text.encode(errors="replace"), engine, section=section, name=name, directory=directory)
    except ValueError as error:
        return error


def _load_example(form: ImportForm) -> None:
    if title := st.session_state.preset_example:
        form.load_text(EXAMPLES[title])
    st.session_state.preset_example = None


def _load_uploaded_file(form: ImportForm) -> None:
    if upload := st.session_state.preset_file:
        try:
            form.load_text(decode_preset_text(upload.getvalue()), upload.name)
        except ValueError:
            try:
                form.load_text("", upload.name, import_preset(upload.getvalue(), name=upload.name))
            except ValueError as error:
                form.load_text("", upload.name, str(error))


def _load_model_defaults(form: ImportForm, model: Model) -> None:
    try:
        path, preset = find_settings_file(model), import_model_preset(model)
        form.load_text(decode_preset_text(path.read_bytes()) if path.suffix == ".json" else "", path.name, preset)
    except ValueError as error:
        form.load_text("", file_result=str(error))
