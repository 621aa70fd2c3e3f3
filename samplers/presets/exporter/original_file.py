"""Finds the section of an existing file that an export replaces, and verifies the merged result."""

from contextlib import suppress

from samplerlab.samplers.chain import Chain
from samplerlab.samplers.presets.engines.registry import PROFILES, list_forms
from samplerlab.samplers.presets.engines.schema import PresetForm
from samplerlab.samplers.presets.importer.api import create_ambiguous_section_error, select_sections
from samplerlab.samplers.presets.importer.form_selection import select_forms
from samplerlab.samplers.presets.importer.preset_builder import build_preset
from samplerlab.samplers.presets.importer.settings_reader import read_settings
from samplerlab.samplers.presets.parsers.document import PresetDocument, Sections
from samplerlab.samplers.presets.parsers.preset_file import PresetSource, read_preset_file
from samplerlab.samplers.presets.preset import Preset, PresetOrigin


class UnreadableOriginalError(ValueError):
    """The `original` file of an export cannot be parsed."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"original: {self.reason}"


def find_origin(
    original: PresetSource | Preset, forms: list[PresetForm], section: str | None
) -> tuple[PresetForm, PresetOrigin] | None:
    """Return the first of `forms` that matches `original`, and the section of `original` to replace, or None."""
    if isinstance(original, Preset):
        origins = [original.origin] if original.origin else []
        forms = [form for form in forms if form.front_end or _get_program(form.engine) == _get_program(original.engine)]
    else:
        try:
            file = read_preset_file(original)
        except ValueError as error:
            raise UnreadableOriginalError(str(error)) from None
        sections = select_sections(file.sections, section)
        origins = [PresetOrigin(file.text, file.newline, file.filename, *item) for item in sections.items()]
    for form in forms:
        matches = [origin for origin in origins if _is_form_match(origin.document, form)]
        if len(matches) > 1:
            raise create_ambiguous_section_error([origin.section for origin in matches])
        if matches:
            return form, matches[0]
    return None


def is_replaceable(original: PresetSource | Preset, form: PresetForm) -> bool:
    """Return whether `original`, which does not match `form`, has only settings and can be overwritten."""
    if isinstance(original, Preset):
        documents = [original.origin.document] if original.origin else []
    else:
        documents = list(read_preset_file(original).sections.values())
    for document in documents:
        if document.file_format == "flags":
            if document.engines or document.unknown_program:
                return False
        elif not document.syntax or any(
            other.file_format == form.file_format for other in _list_matching_forms(document, form.engine)
        ):
            return False
    return True


def verify_merge(text: str, origin: PresetOrigin, form: PresetForm, expected: Chain) -> PresetDocument | None:
    """Return the edited section of `text` if its chain is `expected` and no other section changed, else None."""
    with suppress(ValueError):
        before, after = (read_preset_file(each.encode(), origin.filename).sections for each in (origin.text, text))
        index = list(before).index(origin.section)
        if len(before) == len(after) and _list_other_entries(before, index) == _list_other_entries(after, index):
            document = list(after.values())[index]
            return document if build_preset(read_settings(document.entries, form)).chain == expected else None
    return None


def _is_form_match(document: PresetDocument, form: PresetForm) -> bool:
    if not document.syntax or document.file_format != form.file_format:
        return False
    if document.engines:
        return _get_program(form.engine) in document.engines
    return form in _list_matching_forms(document, form.engine)


def _list_matching_forms(document: PresetDocument, engine: str) -> list[PresetForm]:
    try:
        return select_forms(document, list_forms(engine), "")[1]
    except ValueError:
        return []


def _get_program(engine: str) -> str:
    return PROFILES[engine].variant_of or engine


def _list_other_entries(sections: Sections, index: int) -> list[list[tuple[str, object]]]:
    documents = [document for other, document in enumerate(sections.values()) if other != index]
    return [[(entry.key, entry.value) for entry in document.entries] for document in documents]
