"""Determines which engines, and which of their formats (`PresetForm`), match the keys of a parsed document."""

from collections.abc import Sequence
from dataclasses import replace

from samplerlab.samplers.presets.engines.registry import EXPORT_PROFILES, FORMS, PROFILES
from samplerlab.samplers.presets.engines.schema import PresetForm
from samplerlab.samplers.presets.importer.settings_reader import flatten_entries
from samplerlab.samplers.presets.parsers.document import PresetDocument, PresetEntry
from samplerlab.samplers.presets.parsers.setting_names import (
    canonicalize_entries,
    find_canonical_name,
    is_sampling_name,
)
from samplerlab.samplers.presets.preset import AmbiguousPresetError

_JSON_SPELLINGS = {key for form in FORMS if form.file_format == "json" for key in form.canonical_keys}
_KOBOLD_PRESET_KEYS = {"typical", "use_default_badwordsids"}  # only SillyTavern's KoboldAI presets have them
_DEFAULT_ENGINES = [name for name, engine in EXPORT_PROFILES.items() if not engine.variant_of]


def select_forms(
    document: PresetDocument, requested_forms: list[PresetForm] | None, filename: str
) -> tuple[PresetDocument, list[PresetForm]]:
    """Return `document`, with canonical keys if it is engine-independent, and the best-matching form of each engine.

    `requested_forms` are the forms of the engine that the caller specified, or None.
    """
    if document.unknown_program and requested_forms is None:
        raise AmbiguousPresetError(
            f"these flags are for {document.unknown_program}, whose order and defaults are not known. "
            f"Specify the engine to read the values for: {', '.join(_DEFAULT_ENGINES)}",
            _DEFAULT_ENGINES,
            program=document.unknown_program,
        )
    candidates = _list_candidates(document, requested_forms)
    best_forms = _select_best_forms(document.entries, candidates, filename)
    if document.file_format == "values" or _has_generic_values(document, best_forms, filename):
        document = replace(document, file_format="values", entries=canonicalize_entries(document.entries), form="")
        engines = document.engines if requested_forms is None else ()
        eligible_forms = requested_forms or [form for form in FORMS if form.engine in (engines or _DEFAULT_ENGINES)]
        best_forms = _select_best_forms(
            document.entries, [form for form in eligible_forms if form.file_format == "values"], ""
        )
    if not best_forms and not candidates and document.file_format != "values":
        names = " or ".join(dict.fromkeys(form.engine for form in _list_candidates(document, None)))
        raise ValueError(f"engine: this file format is for {names}. Import it for that engine, then export the chain")
    if not best_forms and (document.entries or requested_forms is None or not candidates):
        keys = ", ".join(repr(entry.key[:30]) for entry in document.entries[:3])
        raise ValueError(
            "the input contains no sampling setting"
            + (f" with a known name; its first keys are {keys}" if keys else "")
        )
    return document, best_forms or candidates[:1]


def _list_candidates(document: PresetDocument, requested_forms: list[PresetForm] | None) -> list[PresetForm]:
    keys = {entry.key for entry in document.entries}
    forms = [form for form in requested_forms or FORMS if form.file_format == document.file_format]
    forms = [form for form in forms if (form.name == document.form if document.form else not form.is_explicit)]
    if document.engines:
        forms = [form for form in forms if {form.engine, PROFILES[form.engine].variant_of} & set(document.engines)]
    if exclusive_names := [
        f.name for f in FORMS if f.is_exclusive and document.file_format == "json" and keys & set(f.identifying_keys)
    ]:
        forms = [form for form in forms if form.is_exclusive and form.name == exclusive_names[0]]
    else:
        forms = [form for form in forms if not form.is_exclusive]
    if requested_forms is not None and len({form.engine for form in requested_forms}) == 1:
        return forms
    forms = [form for form in forms if not PROFILES[form.engine].variant_of]
    return [form for form in forms if requested_forms or document.form or _has_required_key(form, keys)]


def _select_best_forms(entries: Sequence[PresetEntry], forms: list[PresetForm], filename: str) -> list[PresetForm]:
    """Return the `forms` that recognize the most keys of `entries`, one per engine, or [] if none recognizes a key."""
    keys = {entry.key for entry in entries}
    counts = [_count_known_keys(entries, form) for form in forms]
    if not any(counts):
        return []
    scores = [
        (count > 0 and _is_filename_match(form, filename), count, _has_required_key(form, keys))
        for form, count in zip(forms, counts, strict=True)
    ]
    best_forms = [form for form, score in zip(forms, scores, strict=True) if score == max(scores)]
    if all(form.name == "sillytavern" for form in best_forms) and keys & _KOBOLD_PRESET_KEYS:
        best_forms = [form for form in best_forms if form.engine == "koboldcpp"] or best_forms
    return list({form.engine: form for form in reversed(best_forms)}.values())[::-1]


def _has_generic_values(document: PresetDocument, best_forms: list[PresetForm], filename: str) -> bool:
    """Return whether `document` has sampling keys in spellings that `best_forms` would ignore."""
    keys = {entry.key for entry in document.entries}
    if not any(map(is_sampling_name, keys)) or any(
        form.is_exclusive and keys & set(form.identifying_keys) for form in FORMS
    ):
        return False
    if document.engines:
        return document.is_portable and not best_forms
    if not best_forms:
        return True
    form = best_forms[0]
    unrecognized_keys = {key for key in keys - form.canonical_keys.keys() if is_sampling_name(key)}
    generic_count = sum(find_canonical_name(key) is not None for key in keys)
    recognizes_fewer_keys = _count_known_keys(document.entries, form) < generic_count
    if document.file_format == "yaml":
        return bool(unrecognized_keys) and recognizes_fewer_keys
    if document.file_format != "json":
        return bool(unrecognized_keys) or (recognizes_fewer_keys and document.file_format == "flags")
    if _is_filename_match(form, filename) or form.front_end:
        return False
    # transformers would decode greedily here, so it is assumed only given do_sample or another key specific to it.
    is_weak_transformers_match = [f.engine for f in best_forms] == ["transformers"] and not keys & {
        "do_sample",
        "num_beams",
        *form.marker_keys,
    }
    return bool(unrecognized_keys - _JSON_SPELLINGS) or (
        is_weak_transformers_match and "temperature" in keys and "max_new_tokens" in keys
    )


def _count_known_keys(entries: Sequence[PresetEntry], form: PresetForm) -> float:
    """Count the keys of `entries` that `form` recognizes. Another engine's name for a key counts 0.5.

    The forms of a front end are counted together, because one file serves all of its engines.
    """
    related_forms = [other for other in FORMS if other.name == form.name] if form.front_end else [form]
    known = {key for f in related_forms for key in (*f.canonical_keys, *f.unmodelled, *f.marker_keys, *f.removed_keys)}
    aliases = {alias for key in form.keys.values() for alias in key.foreign_aliases if not form.front_end}
    keys = {entry.key for entry in (entries if form.front_end else flatten_entries(entries, form))}
    return len(known & keys) - len(aliases & keys) / 2


def _has_required_key(form: PresetForm, keys: set[str]) -> bool:
    return not form.identifying_keys or bool(keys.intersection(form.identifying_keys))


def _is_filename_match(form: PresetForm, filename: str) -> bool:
    return filename.lower().endswith(form.filename.lower())
