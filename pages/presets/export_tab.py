"""The Export tab: converts the imported preset, a session chain or a saved preset to an engine's settings."""

from dataclasses import dataclass

import streamlit as st

from samplerlab.analysis.views.formatting import format_chain_label, get_chain_letter, truncate_text
from samplerlab.pages.components.assets import render_page_template
from samplerlab.pages.components.widgets import bind_widget, show_errors, show_message
from samplerlab.pages.state import model_store, preset_store
from samplerlab.pages.state.settings import SessionSettings
from samplerlab.samplers.presets.engines.registry import EXPORT_PROFILES, FRONT_ENDS
from samplerlab.samplers.presets.engines.schema import PresetForm
from samplerlab.samplers.presets.exporter.api import export_preset, get_export_forms
from samplerlab.samplers.presets.importer.api import Preset

_IMPORTED = "imported"
_LANGUAGES = {"json": "json", "yaml": "yaml", "ini": "ini", "flags": None, "modelfile": "docker"}


@dataclass
class ExportForm:
    source: str = _IMPORTED
    engine: str = "llama.cpp"
    form: str = ""
    import_state: object = None  # the import form's values when `source` was selected


def show_export(preset: Preset | None, import_state: object, settings: SessionSettings) -> None:
    """Show the tab. A change of `import_state` selects the imported `preset` again, even while it is None."""
    target: ExportForm = st.session_state.setdefault("preset_export_form", ExportForm())
    chains: dict[str, str] = {}
    titles = {_IMPORTED: "The preset above"}
    for index, text in enumerate(settings.chains):
        chains[key := f"chain:{index}"] = text
        titles[key] = f"Chain {get_chain_letter(index)}"
    for saved in preset_store.list_presets(settings.model):
        chains[key := f"saved:{saved.name}"] = str(saved.chain)
        titles[key] = f"Saved: {saved.name}"
    if target.import_state != import_state or target.source not in chains:
        target.source, target.import_state = _IMPORTED, import_state
    texts = chains | ({_IMPORTED: str(preset.chain)} if preset else {})
    labels = titles | {
        key: f"{titles[key]} · {truncate_text(format_chain_label(text), 70)}" for key, text in texts.items()
    }
    left, right = st.columns([2, 3], gap="medium")
    with left:
        bind_widget(st.selectbox, "Chain", target, "source", options=list(labels), format_func=labels.get)
        form = _select_form(target)
    with right, st.container(key="export_result"), show_errors():
        if (source := chains.get(target.source, preset)) is None:
            show_message(
                "The preset above has no chain yet, so there is nothing to export. Complete it, or choose a chain."
            )
        else:
            _show_result(source, preset, target, form, settings)


def _select_form(target: ExportForm) -> PresetForm:
    engines = {name: engine.title for name, engine in EXPORT_PROFILES.items()}
    engines |= {name: next(iter(get_export_forms(name).values())).front_end_title for name in FRONT_ENDS}
    bind_widget(st.selectbox, "Target engine", target, "engine", options=list(engines), format_func=engines.get)
    forms = get_export_forms(target.engine)
    target.form = target.form if target.form in forms else next(iter(forms))
    if len(forms) > 1:
        is_front_end = target.engine in FRONT_ENDS
        titles = {name: engines[form.engine] if is_front_end else form.title for name, form in forms.items()}
        label = "Connected to" if is_front_end else "Format"
        bind_widget(st.selectbox, label, target, "form", options=list(forms), format_func=titles.get)
    return forms[target.form]


def _show_result(
    source: Preset | str, preset: Preset | None, target: ExportForm, form: PresetForm, settings: SessionSettings
) -> None:
    original = None
    if preset and source is not preset and (preset.engine, preset.form) == (form.engine, form.name):
        original = preset if st.toggle("Merge into the imported file", key="preset_merge") else None
    model = model_store.get_loaded_model(settings.model)
    model = None if model and model.is_remote else model  # a server lists no vocabulary
    has_config = model is not None and form.engine == "transformers"
    export = export_preset(
        source,
        target.engine,
        target.form,
        vocab=model.vocab if model else None,
        model=str(model.path or "") if model and has_config else "",
        original=original,
    )
    chain = source.chain if isinstance(source, Preset) else source
    st.html(render_page_template("export.html", export=export, chain=chain, engine=EXPORT_PROFILES[export.engine]))
    is_tall = export.text.count("\n") > 12
    st.code(export.text, _LANGUAGES[form.file_format], wrap_lines=True, height=300 if is_tall else "content")
    st.download_button("Download", export.text, export.filename, on_click="ignore", icon=":material/download:")
