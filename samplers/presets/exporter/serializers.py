"""Serializes settings to the text of a preset form."""

import json
import re
import shlex
from collections.abc import Callable
from itertools import islice
from math import inf
from typing import Any

import yaml

from samplerlab.samplers.presets.engines.chain_builder import find_active_mode, get_step_order
from samplerlab.samplers.presets.engines.schema import EngineProfile, KeySpec, PresetForm
from samplerlab.samplers.presets.steps.definitions import STEPS, SettingValues, filter_biases, round_significant
from samplerlab.samplers.presets.steps.settings import DISABLED_VALUES, GENERATION_OPTIONS
from samplerlab.samplers.presets.value_codecs import VALUE_CODECS, RepeatedValues

KeyValues = dict[str, Any]
MODEL_PLACEHOLDER = "MODEL"  # in the FROM line of a Modelfile that is exported without a model


def serialize_settings(engine: EngineProfile, form: PresetForm, settings: SettingValues, model: str) -> str:
    """Return the text of `form` for `settings`. `model` is the FROM line of a Modelfile."""
    return _SERIALIZERS[form.serializer](_build_key_values(engine, form, settings), model)


def _build_key_values(engine: EngineProfile, form: PresetForm, settings: SettingValues) -> KeyValues:
    supported_settings = engine.setting_names | GENERATION_OPTIONS.keys()
    if form.front_end and "dynamic_range" in supported_settings:  # a front end stores bounds for every engine
        supported_settings |= set(STEPS["dynamic_bounds"].setting_names)
        if stage := STEPS["dynamic_temperature"].build_stage(settings):
            settings = {**settings, **STEPS["dynamic_bounds"].to_settings(stage)}
    null_settings: set[str] = set()
    if (mode := find_active_mode(engine, settings)) and mode.nulls_unused_settings:
        null_settings = set(engine.setting_names) - {
            name for step in get_step_order(engine, settings) for name in STEPS[step].setting_names
        }
    pairs: KeyValues = {}
    for name, key in form.keys.items():
        if not key.is_exported or key.setting not in supported_settings or name in form.unsent_keys:
            continue
        if key.setting in null_settings or (key.null_when_disabled and settings[key.setting] is None):
            pairs[name] = None
        elif (value := _encode_value(engine, key, settings[key.setting])) is not None:
            pairs |= {name: value} | key.companion_keys
    return pairs


def _encode_value(engine: EngineProfile, key: KeySpec, value: Any) -> Any:
    is_checked = key.checkbox == "always" or value != DISABLED_VALUES[key.setting]
    for special_value in engine.special_values:
        if (
            special_value.setting == key.setting
            and special_value.exported_as is not None
            and special_value.interpreted_as == value
        ):
            return special_value.exported_as
    if value is None:
        return None
    codec = VALUE_CODECS[key.codec]
    if key.setting == "bias":
        limit = engine.bias_limit
        value = {
            token: bias if bias == -inf and codec.supports_bans else max(-limit, min(bias, limit))
            for token, bias in filter_biases(value, key.bias_kinds).items()
        }
    if key.max_items is not None:
        value = dict(islice(value.items(), key.max_items)) if isinstance(value, dict) else value[: key.max_items]
    value = codec.encode(value if key.scale == 1 else round_significant(value / key.scale), key)
    return value if key.checkbox == "none" else {"checked": is_checked, "value": value}


def _unflatten_keys(pairs: KeyValues) -> KeyValues:
    root: KeyValues = {}
    for name, value in pairs.items():
        *path, last = name.split("/")
        inner = root
        for part in path:
            inner = inner.setdefault(part, {})
        inner[last] = value
    return root


def _serialize_json(pairs: KeyValues, model: str) -> str:
    return format_json(_unflatten_keys(pairs))


def format_json(data: KeyValues) -> str:
    """Format `data` with one key per line. Nested values of up to 100 characters stay on one line."""

    def format_value(value: Any, indent: str) -> str:
        flat = json.dumps(value, ensure_ascii=False)
        if not isinstance(value, dict | list) or not value or (indent and len(flat) <= 100):
            return flat
        inner = indent + "  "
        if isinstance(value, list):
            return "[\n" + ",\n".join(inner + format_value(item, inner) for item in value) + f"\n{indent}]"
        lines = (f"{inner}{json.dumps(key)}: {format_value(item, inner)}" for key, item in value.items())
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"

    return format_value(data, "") + "\n"


def _serialize_lmstudio(pairs: KeyValues, model: str) -> str:
    fields = [{"key": key, "value": value} for key, value in _unflatten_keys(pairs).items()]
    preset = {"identifier": "@local:sampler-lab", "name": "Sampler Lab", "changed": False}
    return _serialize_json(preset | {"operation": {"fields": fields}, "load": {"fields": []}}, model)


def _serialize_yaml(pairs: KeyValues, model: str) -> str:
    """Serialize `pairs` with one line per key. Strings are double-quoted, so that line breaks are escaped."""

    def format_line(name: str, value: Any) -> str:
        text = yaml.safe_dump(value, default_style='"' if isinstance(value, str) else None, width=2**20)
        return f"{name}: {text.splitlines()[0]}\n"

    return "".join(format_line(name, value) for name, value in pairs.items())


def _format_scalar(value: Any) -> str:
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _serialize_flags(pairs: KeyValues, model: str) -> str:
    words = []
    for name, value in pairs.items():
        if isinstance(value, bool):
            words += [f"--{name}"] * value
        else:
            for item in value if isinstance(value, RepeatedValues) else [value]:
                words += [f"--{name}", _format_scalar(item)] * ("\0" not in _format_scalar(item))
    return shlex.join(words) + "\n"


def _serialize_ini(pairs: KeyValues, model: str) -> str:
    """Serialize `pairs` as an INI section.

    A value that INI cannot represent is omitted, and `export_preset` reports the loss.
    """
    lines = ["[*]"]
    for name, value in pairs.items():
        items = value if isinstance(value, RepeatedValues) else [value]
        if len(items) == 1:
            text = str(items[0]).lower() if isinstance(items[0], bool) else _format_scalar(items[0])
            if text == text.strip() and not re.search(r"[;#\n\r\0]", text):
                lines.append(f"{name} = {text}")
    return "\n".join(lines) + "\n"


def _serialize_modelfile(pairs: KeyValues, model: str) -> str:
    base = model if re.fullmatch(r"[\w./:@~-]+", model) else f'"{model}"'
    lines = [f"FROM {base if model and model.isprintable() and chr(34) not in model else MODEL_PLACEHOLDER}"]
    for name, value in pairs.items():
        if not isinstance(value, list):
            lines.append(f"PARAMETER {name} {_format_scalar(value)}")
            continue
        for text in value:  # a Modelfile has no escapes, so a string that contains triple quotes is omitted
            quotes = '"""' if '"' in text else '"'
            if '"""' not in text and text.replace("\n", "").replace("\t", "").isprintable():
                lines.append(f"PARAMETER {name} {quotes}{text}{quotes}")
    return "\n".join(lines) + "\n"


_SERIALIZERS: dict[str, Callable[[KeyValues, str], str]] = {
    "json": _serialize_json,
    "lmstudio": _serialize_lmstudio,
    "yaml": _serialize_yaml,
    "flags": _serialize_flags,
    "ini": _serialize_ini,
    "modelfile": _serialize_modelfile,
}
