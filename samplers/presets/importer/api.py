"""`import_preset`, which detects the engine of a preset file and builds the chain that the engine runs."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from samplerlab.samplers.chain import Chain
from samplerlab.samplers.presets.engines.chain_builder import get_default_settings, interpret_value, resolve_steps
from samplerlab.samplers.presets.engines.registry import PROFILES, find_export_profile, get_variants, list_forms
from samplerlab.samplers.presets.engines.schema import PresetForm
from samplerlab.samplers.presets.importer.form_selection import select_forms
from samplerlab.samplers.presets.importer.gguf_defaults import add_gguf_defaults
from samplerlab.samplers.presets.importer.preset_builder import build_preset
from samplerlab.samplers.presets.importer.settings_reader import read_settings
from samplerlab.samplers.presets.parsers.document import PresetDocument, PresetEntry, Sections
from samplerlab.samplers.presets.parsers.preset_file import PresetSource, read_preset_file, resolve_source_path
from samplerlab.samplers.presets.preset import AmbiguousPresetError, PresetOrigin
from samplerlab.samplers.presets.preset import Preset as Preset
from samplerlab.samplers.presets.steps.comparison import is_equivalent
from samplerlab.samplers.presets.steps.rewrite_rules import split_into_steps


def import_preset(
    source: PresetSource,
    engine: str | None = None,
    *,
    section: str | None = None,
    name: str = "",
    directory: str | os.PathLike[str] | None = None,
) -> Preset:
    """Import sampling settings from `source`, which is a path, a file's bytes or text.

    Raise `AmbiguousPresetError` if the chain depends on `engine` or `section` and that argument is None. `name` is the
    file name, for bytes. A GGUF file that a command loads is looked up in `directory`, which defaults to the directory
    of `source`. Bytes are never interpreted as a path, and open no file unless `directory` is given.
    """
    path = resolve_source_path(source)
    name = name or (path.name if path else "")
    requested_forms = None if engine is None else list_forms(engine)
    if directory is None and not isinstance(source, bytes):
        directory = path.parent if path else "."
    try:
        file = read_preset_file(source, name)
        results: dict[str, Preset | ValueError] = {}
        for title, document in select_sections(file.sections, section).items():
            try:
                preset = _read_document(document, requested_forms, name, None if directory is None else Path(directory))
                results[title] = replace(
                    preset, origin=PresetOrigin(file.text, file.newline, file.filename, title, document)
                )
            except ValueError as error:
                results[title] = error
        return _select_result(results, file.sections)
    except ValueError as error:
        error.args = (f"{name[:200] or 'the preset'}: {error}".encode(errors="replace").decode(),)
        raise


def build_chain_for_engine(preset: Preset, engine: str) -> Chain:
    """Return the chain that `engine` runs with the values of `preset`, using its own stage order and defaults."""
    target = find_export_profile(engine)
    settings = get_default_settings(target) | {"sample": True}
    accepted_settings = {
        key.setting for form in target.forms.values() if not form.front_end for key in form.keys.values()
    }
    for setting, value in preset.raw_settings.items():
        if setting in (accepted_settings & target.setting_names) - {"order", "temperature_last"}:
            settings[setting] = interpret_value(target, setting, value, setting)[0]
    return resolve_steps(target, settings).chain


def select_sections(sections: Sections, section: str | None) -> Sections:
    """Return the section whose title or 1-based number is `section`, or all `sections` if it is None."""
    if section is None:
        return sections
    by_number = {str(number): title for number, title in enumerate(sections, 1)}
    if (title := section if section in sections else by_number.get(str(section))) is None:
        raise ValueError(
            f"section {str(section)[:80]!r} was not found. Available sections: {_join_titles(sections) or 'none'}"
        )
    return {title: sections[title]}


def create_ambiguous_section_error(sections: Sequence[str]) -> AmbiguousPresetError:
    return AmbiguousPresetError(
        f"the input contains several presets. Specify the section: {_join_titles(sections)}", sections=sections
    )


def read_variants(entries: Sequence[PresetEntry], form: PresetForm) -> Iterator[Preset]:
    """Yield the preset that `entries` give on each variant of the engine of `form`, such as Ollama's MLX runner."""
    for variant in get_variants(PROFILES[form.engine]):
        if form.name in variant.forms:
            with suppress(ValueError):
                yield build_preset(read_settings(entries, variant.forms[form.name]))


def describe_variants(entries: Sequence[PresetEntry], form: PresetForm, chain: Chain) -> list[str]:
    return [
        f"{PROFILES[other.engine].title} runs this instead: {str(other.chain)[:300] or 'no stages'}. "
        f"Its engine name is {other.engine}."
        for other in read_variants(entries, form)
        if not is_equivalent(split_into_steps(chain.stages), split_into_steps(other.chain.stages))
    ]


def _join_titles(sections: Sequence[str] | Sections) -> str:
    return ", ".join(sections)[:600]


def _select_result(results: dict[str, Preset | ValueError], sections: Sections) -> Preset:
    """Return the preset if all sections in `results` agree. Otherwise raise their error, or `AmbiguousPresetError`."""
    (title, first), *others = results.items()
    if isinstance(first, Preset):
        if all(isinstance(o, Preset) and _get_comparison_key(o) == _get_comparison_key(first) for _, o in others):
            note = f"Every section gives this chain. The keys shown are those of [{title}]."
            return _add_notes(first, [note] * bool(others))
    else:
        values = [[entry[:2] for entry in sections[other].entries] for other in results]
        are_all_invalid = all(type(result) is ValueError for result in results.values())
        if are_all_invalid or all(other == values[0] for other in values):
            raise first
    raise create_ambiguous_section_error(list(results))


def _get_comparison_key(preset: Preset) -> tuple[object, ...]:
    return preset.chain, preset.options, preset.engine


def _read_document(
    document: PresetDocument, requested_forms: list[PresetForm] | None, name: str, directory: Path | None
) -> Preset:
    if document.error:
        raise ValueError(document.error)
    document, forms = select_forms(document, requested_forms, name)
    presets, errors = {}, {}
    for form in forms:
        try:
            parsed = read_settings(document.entries, form)
            gguf_notes = add_gguf_defaults(parsed, document.entries, directory)
            presets[form.engine] = _add_notes(build_preset(parsed), [*document.notes, *gguf_notes])
        except ValueError as error:
            errors[form.engine] = error
    if not presets:
        raise next(iter(errors.values()))
    first, *others = presets.values()
    if errors or any(other.chain != first.chain for other in others):
        engines = [form.engine for form in forms]
        raise AmbiguousPresetError(f"the chain depends on the engine. Specify one of: {', '.join(engines)}", engines)
    titles = " and ".join(PROFILES[other.engine].title for other in others)
    notes = [f"The file could also be for {titles}, with the same chain."] * bool(others)
    return _add_notes(first, notes + describe_variants(document.entries, forms[0], first.chain))


def _add_notes(preset: Preset, notes: Sequence[str]) -> Preset:
    return replace(preset, notes=(*notes, *preset.notes))
