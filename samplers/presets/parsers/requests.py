"""Finds the settings in decoded JSON, YAML or Python data: request bodies, presets and evaluation tasks."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from samplerlab.samplers.presets.engines.registry import EXTRA_BODY_KEY
from samplerlab.samplers.presets.parsers.document import ParsedMapping, PresetDocument, PresetEntry
from samplerlab.samplers.presets.parsers.json_text import load_json
from samplerlab.samplers.presets.parsers.setting_names import is_sampling_name
from samplerlab.samplers.presets.parsers.yaml_text import load_yaml

# Keys whose value holds the settings. KoboldCpp's gendefaults holds them as JSON text.
WRAPPER_KEYS = (
    *("preset", "extra_body", "sampling_params", "default_generation_settings", "params", "parameters"),
    *("generation_config", "gendefaults"),
)
_MAX_WRAPPER_DEPTH = 4
_KCPPS_KEYS = {"model_param", "contextsize"}


def read_request(data: Any, engines: tuple[str, ...] = ()) -> PresetDocument:
    if not isinstance(data, ParsedMapping):
        raise ValueError("expected one JSON object, not a list or a scalar")
    if "gendefaults" in data or data.keys() >= _KCPPS_KEYS:
        engines = ("koboldcpp",)
        if not data.get("gendefaults"):
            error = "this KoboldCpp launch configuration has no gendefaults, so it contains no sampling setting"
            return PresetDocument("json", [], engines, syntax="json", error=error)
    return PresetDocument("json", _unwrap_entries(data, _MAX_WRAPPER_DEPTH), engines, syntax="json")


def read_task(entries: Sequence[PresetEntry]) -> PresetDocument:
    """Read `entries` as lm-evaluation-harness's generation_kwargs, where `do_sample` defaults to `temperature > 0`."""
    values = {entry.key: entry.value for entry in entries}
    is_sampled = False
    with suppress(TypeError, ValueError, OverflowError):
        is_sampled = float(values.get("temperature", 0)) > 0
    added = [PresetEntry("do_sample", is_sampled)] if values.get("do_sample") is None else []
    return PresetDocument("json", [*entries, *added], ("transformers",), "task", is_portable=True)


def find_nested_settings(data: Any, path: str = "") -> Iterator[tuple[str, int | None, PresetDocument]]:
    """Yield (title, line, document) for each mapping in `data`, at any depth, that has sampling keys."""
    if isinstance(data, list) and all(isinstance(item, ParsedMapping) and len(item) == 1 for item in data):
        data = ParsedMapping(entry for item in data for entry in item.entries)  # a bullet list of settings
    if isinstance(data, list):
        for item in data:
            yield from find_nested_settings(item, path)
    elif isinstance(data, ParsedMapping):
        name = next((data[key] for key in ("task", "name", "title", "id") if isinstance(data.get(key), str)), path)
        if _has_top_level_setting(data):
            yield name, data.entries[0].line, PresetDocument("values", _unwrap_entries(data, _MAX_WRAPPER_DEPTH))
            return
        for entry in data.entries:
            if entry.key in ("generation_kwargs", "gen_kwargs") and isinstance(entry.value, ParsedMapping):
                yield name, entry.line, read_task(entry.value.entries)
            else:
                yield from find_nested_settings(entry.value, name if name != path else f"{path} {entry.key}"[-80:])


def has_settings(value: Any) -> bool:
    """Return whether `value` is a mapping with a sampling setting at its top level or one level down."""
    tables = [value, *value.values()] if isinstance(value, ParsedMapping) else []
    return any(_has_top_level_setting(table) for table in tables if isinstance(table, ParsedMapping))


def decode_wrapper(key: str, value: Any) -> ParsedMapping | None:
    """Return `value` as a mapping if `key` is one of `WRAPPER_KEYS`, else None."""
    if key == "gendefaults" and isinstance(value, str):
        try:
            value = load_json(value)
        except ValueError as error:
            raise ValueError(f"gendefaults: {error}") from None
    return value if key in WRAPPER_KEYS and isinstance(value, ParsedMapping) else None


def _has_top_level_setting(table: ParsedMapping) -> bool:
    """Return whether `table` has a sampling key.

    Object values, such as a schema's "temperature" property, do not count.
    """
    return any(is_sampling_name(key) and not isinstance(value, dict) for key, value in table.items())


def _unwrap_entries(data: ParsedMapping, depth: int) -> list[PresetEntry]:
    entries = []
    for entry in data.entries:
        if depth and (inner := decode_wrapper(entry.key, entry.value)) is not None:
            if entry.key in ("sampling_params", "gendefaults"):  # form detection uses these keys
                entries += [PresetEntry(entry.key, None)]
            entries += _unwrap_entries(inner, depth - 1)
        elif entry.key == "operation" and isinstance(entry.value, dict):
            entries += [PresetEntry(entry.key, None), *_read_fields(entry.value.get("fields", []))]
        elif entry.key == EXTRA_BODY_KEY and isinstance(entry.value, str):
            entries.append(entry._replace(value=_load_extra_body(entry.value)))
        else:
            entries.append(entry)
    return entries


def _read_fields(fields: Any) -> list[PresetEntry]:
    """Convert LM Studio's `fields`, a list of objects with `key` and `value`, to entries."""
    if not isinstance(fields, list) or not all(isinstance(f, dict) and isinstance(f.get("key"), str) for f in fields):
        raise ValueError("operation.fields must be a list of objects, each with a key and a value")
    return [PresetEntry(field["key"], field.get("value")) for field in fields]


def _load_extra_body(text: str) -> dict[str, Any]:
    """Decode `text`, which SillyTavern accepts as a YAML mapping or a list of mappings."""
    try:
        data = load_yaml(text)
    except ValueError as error:
        raise ValueError(f"{EXTRA_BODY_KEY}: {error}") from None
    tables = data if isinstance(data, list) else [data]
    return {key: value for table in tables if isinstance(table, dict) for key, value in table.items()}
