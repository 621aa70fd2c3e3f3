"""llama-swap's filters, which set fields in each request and so override the server's command line."""

from dataclasses import replace
from typing import Any

from samplerlab.samplers.presets.engines.registry import PROFILES
from samplerlab.samplers.presets.parsers.document import ParsedMapping, PresetDocument, PresetEntry
from samplerlab.samplers.presets.parsers.setting_names import is_sampling_name


def list_variants(model_id: str, model: ParsedMapping) -> list[tuple[str, tuple[PresetEntry, ...]]]:
    """Return (id, request fields) for `model` and each id in its `setParamsByID`, which applies after `setParams`."""
    filters = _get_table(model, "filters")
    shared, fields_by_id = _read_fields(filters, "setParams"), _get_table(filters, "setParamsByID")
    variants = {key.replace("${MODEL_ID}", model_id): shared + _read_fields(fields_by_id, key) for key in fields_by_id}
    return list(({model_id: shared} | variants).items())


def apply_request_fields(document: PresetDocument, fields: tuple[PresetEntry, ...]) -> PresetDocument:
    """Add `fields` to the entries of `document`. For llama.cpp, each field becomes the flag of the same setting."""
    if not fields:
        return document
    if document.file_format != "flags":
        if not any(is_sampling_name(field.key) for field in fields):
            return document
        return replace(document, entries=[*(() if document.error else document.entries), *fields], error="")
    request_form, flags_form = (PROFILES["llama.cpp"].forms[name] for name in ("json", "flags"))
    flags = {key.setting: name for name, key in flags_form.keys.items()}
    entries = list(document.entries)
    for field in fields:
        if field.key not in request_form.canonical_keys:
            continue
        flag = flags.get(request_form.keys[request_form.canonical_keys[field.key]].setting)
        if flag and type(field.value) in (int, float, str):
            entries.append(field._replace(key=flag))
        elif field.key != "stop":
            return replace(document, error=f"{field.label} cannot be read from a filter. Provide a request body")
    return replace(document, entries=entries, error="")


def _read_fields(parent: ParsedMapping, key: str) -> tuple[PresetEntry, ...]:
    """Return the entries of `parent[key]`.

    A trailing ?, which marks a default for requests that omit the field, is removed.
    """
    return tuple(e._replace(key=e.key.removesuffix("?"), span=None) for e in _get_table(parent, key).entries)


def _get_table(parent: ParsedMapping, key: str) -> ParsedMapping:
    value: Any = parent.get(key)
    return value if isinstance(value, ParsedMapping) else ParsedMapping()
