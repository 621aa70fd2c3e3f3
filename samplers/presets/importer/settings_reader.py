"""Maps a document's entries to the settings of one form, and records the keys that have no effect."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from samplerlab.samplers.presets.engines.chain_builder import interpret_value
from samplerlab.samplers.presets.engines.registry import PROFILES
from samplerlab.samplers.presets.engines.schema import KeySpec, PresetForm
from samplerlab.samplers.presets.parsers.document import PresetEntry, UnresolvedValue
from samplerlab.samplers.presets.preset import UnusedKey
from samplerlab.samplers.presets.steps.definitions import STEPS, round_significant, sum_biases
from samplerlab.samplers.presets.steps.settings import DISABLED_VALUES, GENERATION_OPTIONS, SETTING_PARAMETERS
from samplerlab.samplers.presets.value_codecs import VALUE_CODECS, PartialValue

_BOOLEAN_WORDS = dict.fromkeys(("true", "1", "on", "enabled"), True) | dict.fromkeys(
    ("false", "0", "off", "disabled"), False
)
_QUOTED_VALUE_NOTE = (
    "A quoted value is read as if it were unquoted. Remove the quotes: an engine can ignore or reject a string."
)
_BOUNDS_STEP = STEPS["dynamic_bounds"]
_REPEATED_KEY_FORMATS = ("flags", "modelfile")  # formats in which a repeated key appends to a list


@dataclass
class ParsedSettings:
    form: PresetForm
    raw_settings: dict[str, Any] = field(default_factory=dict)  # setting -> its value in the file
    explicit_settings: dict[str, Any] = field(default_factory=dict)  # setting -> its effective value in the engine
    entries: dict[str, PresetEntry] = field(default_factory=dict)  # setting -> the entry that sets it
    unread_entries: list[PresetEntry] = field(default_factory=list)
    ignored: dict[str, UnusedKey] = field(
        default_factory=dict
    )  # keys that the engine recognizes but that have no effect
    unmodelled: dict[str, UnusedKey] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)  # setting -> a note, reported only if the setting is used
    model_defaults: dict[str, Any] = field(default_factory=dict)  # setting -> its value in the GGUF metadata


def flatten_entries(entries: Iterable[PresetEntry], form: PresetForm) -> Iterator[PresetEntry]:
    """Yield `entries`, with each nested object that contains keys of `form` expanded to `parent/key` entries."""
    for entry in entries:
        prefix = f"{entry.key}/"
        if isinstance(entry.value, dict) and any(
            key.startswith(prefix) for key in (*form.canonical_keys, *form.unmodelled)
        ):
            yield from flatten_entries(
                (PresetEntry(f"{prefix}{key}", value) for key, value in entry.value.items()), form
            )
        else:
            yield entry


def read_settings(entries: Iterable[PresetEntry], form: PresetForm) -> ParsedSettings:
    parsed, engine = ParsedSettings(form), PROFILES[form.engine]
    supported_settings = engine.setting_names | GENERATION_OPTIONS.keys()
    if form.front_end and "dynamic_range" in supported_settings:
        supported_settings |= set(_BOUNDS_STEP.setting_names)
    flat_entries = list(flatten_entries(entries, form))
    values = {entry.key: entry.value for entry in flat_entries}
    for entry in flat_entries:
        key = form.keys.get(form.canonical_keys.get(entry.key, ""))
        if unmodelled_spec := form.unmodelled.get(entry.key):
            if not (is_empty(entry.value) or entry.value in unmodelled_spec.disabled_values):
                parsed.unmodelled[entry.key] = UnusedKey(format_preset_value(entry.value), unmodelled_spec.effect)
        elif entry.key in form.removed_keys:
            parsed.ignored[entry.key] = UnusedKey(
                format_preset_value(entry.value), form.removed_keys[entry.key], is_empty(entry.value)
            )
        elif key is None or key.setting not in supported_settings or entry.key in form.unsent_keys:
            parsed.unread_entries.append(entry)
        elif unmet := [name for name in key.required_companions if values.get(name) != key.companion_keys[name]]:
            reason = f"it applies only with {unmet[0]} = {format_preset_value(key.companion_keys[unmet[0]])}"
            parsed.ignored[entry.key] = UnusedKey(format_preset_value(entry.value), reason)
        elif entry.value is None:
            parsed.ignored[entry.key] = UnusedKey("null", "it has no value, so the default applies", off=True)
        elif (value := decode_entry(entry, key, form)) is not None:
            _store_setting(parsed, entry, key, value)
    _apply_special_values(parsed)
    _ignore_inactive_unmodelled_keys(parsed)
    if parsed.explicit_settings.get("dynamic"):
        _validate_temperature_bounds(parsed)
        if form.front_end:
            _convert_bounds_to_range(parsed)
    return parsed


def decode_entry(entry: PresetEntry, key: KeySpec, form: PresetForm) -> Any:
    """Convert the value of `entry` to the type of its setting, without range checks. Return None if it sets nothing."""
    value, codec = entry.value, VALUE_CODECS[key.codec]
    parameter = SETTING_PARAMETERS[key.setting]
    if isinstance(value, UnresolvedValue):
        if key.setting in GENERATION_OPTIONS:
            return None
        raise ValueError(
            f"{entry.label} is {value.source[:60]}, which the file does not set to a constant. Use a literal value"
        )
    if key.checkbox != "none" and isinstance(value, dict):
        if type(value.get("checked")) is not bool or (value["checked"] and value.get("value") is None):
            raise ValueError(f"{entry.label} must be an object with a boolean 'checked' and a 'value'")
        if not value["checked"]:
            return DISABLED_VALUES[key.setting]
        value = value["value"]
    if value is True and form.file_format == "flags" and parameter.kind != "choice":
        raise ValueError(f"{entry.label} needs a value")
    if isinstance(value, str) and key.codec == "plain":
        value = _BOOLEAN_WORDS.get(value.strip().lower(), value) if parameter.kind == "choice" else _parse_number(value)
    if type(value) in (int, float):
        if key.setting in GENERATION_OPTIONS and (value < 0 or (value == 0 and key.setting != "seed")):
            return None  # no limit, or a random seed
        if key.scale != 1 and abs(value) < 1e300:
            value = round_significant(value * key.scale)
    try:
        return codec.decode(value, key)
    except (TypeError, ValueError, LookupError, AttributeError, OverflowError):
        raise ValueError(f"{entry.label} must be {codec.expected_format}, not {format_preset_value(value)}") from None


def is_empty(value: Any) -> bool:
    return value is None or value is False or value in ("", [], {})


def format_preset_value(value: Any) -> str:
    """Format `value` for a message, truncated to 60 characters."""
    if isinstance(value, UnresolvedValue):
        return value.source[:60]
    try:
        is_numeric = isinstance(value, str) and not isinstance(_parse_number(value), str)
        text = value if is_numeric else json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
    except (ValueError, RecursionError):
        return "…"
    text = text.encode(errors="replace").decode()
    return text if len(text) <= 60 else f"{text[:59]}…"


def _parse_number(text: str) -> Any:
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return text


def _store_setting(parsed: ParsedSettings, entry: PresetEntry, key: KeySpec, value: Any) -> None:
    """Store `value` in `parsed`, and resolve any conflict with an earlier entry for the same setting."""
    form, setting = parsed.form, key.setting
    if isinstance(value, PartialValue):
        parsed.unmodelled[entry.key], value = (
            UnusedKey(format_preset_value(entry.value), value.unmodelled_effect),
            value.value,
        )
    if key.required_order_names:
        for index, name in enumerate(key.required_order_names):
            value = value if name in value else [*value[:index], name, *value[index:]]
    if (previous_entry := parsed.entries.get(setting)) is None:
        pass
    elif setting == "bias":
        total = parsed.raw_settings[setting]  # updated in place: there can be thousands of bias flags
        total.update(sum_biases({token: total[token] for token in value if token in total}, value))
        value = total
    elif setting in ("stop", "dry_breakers") and form.file_format in _REPEATED_KEY_FORMATS:
        value = parsed.raw_settings[setting] + value if value else []
    else:
        # In JSON, the key that the profile lists first has priority. In other formats, the later line does.
        get_priority = list(form.canonical_keys).index
        keeps_previous = form.file_format == "json" and get_priority(previous_entry.key) < get_priority(entry.key)
        if (
            key.takes_largest
            and previous_entry.key != entry.key
            and {type(value), type(parsed.raw_settings[setting])} <= {int, float}
        ):
            keeps_previous = parsed.raw_settings[setting] >= value
        overridden_entry, effective_entry = (entry, previous_entry) if keeps_previous else (previous_entry, entry)
        if value != parsed.raw_settings[setting]:
            reason = (
                "is larger, and the largest value applies"
                if key.takes_largest and overridden_entry.key != effective_entry.key
                else "overrides it"
            )
            parsed.ignored[overridden_entry.key] = UnusedKey(
                format_preset_value(overridden_entry.value), f"{effective_entry.label} {reason}"
            )
        if keeps_previous:
            return
    parsed.raw_settings[setting], parsed.entries[setting] = value, entry
    parsed.notes.pop(setting, None)
    if (
        isinstance(entry.value, str)
        and not isinstance(value, str)
        and key.codec == "plain"
        and not form.parses_quoted_numbers
    ):
        parsed.notes[setting] = _QUOTED_VALUE_NOTE
    elif key.note:
        parsed.notes[setting] = key.note


def _apply_special_values(parsed: ParsedSettings) -> None:
    """Validate `parsed.raw_settings`, and store the values that the engine uses in `parsed.explicit_settings`."""
    engine = PROFILES[parsed.form.engine]
    for setting, raw_value in parsed.raw_settings.items():
        entry = parsed.entries[setting]
        value, note = interpret_value(engine, setting, raw_value, entry.label)
        parsed.explicit_settings[setting] = value
        if setting == "repeat" and value != raw_value:  # the engine disables the penalty
            parsed.ignored[entry.key] = UnusedKey(format_preset_value(raw_value), note.removesuffix("."))
        elif note:
            parsed.notes[setting] = note


def _ignore_inactive_unmodelled_keys(parsed: ParsedSettings) -> None:
    """Move each unmodelled key whose required setting or order name is missing to `parsed.ignored`."""
    settings = parsed.explicit_settings
    for name, spec in parsed.form.unmodelled.items():
        required = spec.required_setting
        lacks_setting = required and settings.get(required) in (None, DISABLED_VALUES[required])
        is_unlisted = spec.order_name and spec.order_name not in settings.get("order", ())
        if name in parsed.unmodelled and (lacks_setting or is_unlisted):
            parsed.ignored[name] = parsed.unmodelled.pop(name)._replace(off=True)


def _validate_temperature_bounds(parsed: ParsedSettings) -> None:
    names = ("dynamic_low", "dynamic_high")
    low, high = ((DISABLED_VALUES | parsed.explicit_settings)[name] for name in names)
    if low > high:
        low_key, high_key = map(parsed.form.find_key_name, names)
        raise ValueError(f"{low_key} ({low:g}) must not exceed {high_key} ({high:g})")


def _convert_bounds_to_range(parsed: ParsedSettings) -> None:
    """Convert the dynamic temperature bounds in `parsed` to the midpoint and range that a front end sends."""
    values = _BOUNDS_STEP.get_parameter_values(DISABLED_VALUES | parsed.explicit_settings)
    if entry := parsed.entries.pop("temperature", None):
        parsed.ignored[entry.key] = UnusedKey(
            format_preset_value(entry.value), "the midpoint of the dynamic range is sent instead"
        )
    for settings in (parsed.explicit_settings, parsed.raw_settings):
        settings["temperature"] = values["t"]
        if "dynamic_range" in PROFILES[parsed.form.engine].setting_names:
            settings["dynamic_range"] = values["range"]
