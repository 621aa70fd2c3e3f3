"""Builds a `Preset` from parsed settings: the chain, and a classification of every key."""

from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from samplerlab.samplers.presets.engines.chain_builder import (
    ResolvedSteps,
    find_caveats,
    get_default_settings,
    resolve_steps,
)
from samplerlab.samplers.presets.engines.registry import EXTRA_BODY_KEY, FORMS, PROFILES
from samplerlab.samplers.presets.engines.schema import EngineProfile, PresetForm
from samplerlab.samplers.presets.importer.settings_reader import (
    ParsedSettings,
    decode_entry,
    format_preset_value,
    is_empty,
)
from samplerlab.samplers.presets.parsers.document import PresetEntry
from samplerlab.samplers.presets.preset import Preset, UnusedKey
from samplerlab.samplers.presets.steps.definitions import STEPS, SettingValues
from samplerlab.samplers.presets.steps.rewrite_rules import split_into_steps
from samplerlab.samplers.presets.steps.settings import DISABLED_VALUES, GENERATION_OPTIONS

_MAX_SPELLING_SUGGESTIONS = 100  # each takes about 1 ms
_SETTINGS_DISABLED_AT_ZERO = ("min_keep", "window", "dry_window", "adaptive_target")


def _normalize_key(key: str) -> str:
    return key.rpartition("/")[2].rpartition(".")[2].replace("-", "_").lower()


# The sampling keys of all engines, used to recognize a key in a file for an engine that does not read it.
_SAMPLING_KEYS = {
    _normalize_key(spelling): (form, form.keys[name])
    for form in reversed(FORMS)
    if form.file_format != "values" and not form.is_exclusive and not form.is_explicit
    for spelling, name in form.canonical_keys.items()
    if len(spelling) > 2 and "/" not in spelling.removeprefix("inference_params/")
}
_UNMODELLED_KEYS = {
    _normalize_key(name): feature
    for form in FORMS
    for name, feature in form.unmodelled.items()
    if "/" not in name and not form.is_explicit
}


def build_preset(parsed: ParsedSettings) -> Preset:
    form, engine = parsed.form, PROFILES[parsed.form.engine]
    settings = get_default_settings(engine, form) | parsed.model_defaults | parsed.explicit_settings
    resolved = resolve_steps(engine, settings)
    used_settings = {name for step, _ in resolved.active_steps for name in STEPS[step].setting_names}
    caveats = find_caveats(
        form, engine, split_into_steps(stage for _, stage in resolved.active_steps), settings, parsed.explicit_settings
    )
    ignored, other_keys = _classify_unread_entries(parsed.unread_entries, form, engine)
    notes = [
        note for setting, note in parsed.notes.items() if setting in {*used_settings, *GENERATION_OPTIONS, "order"}
    ]
    return Preset(
        chain=resolved.chain,
        engine=engine.name,
        form=form.name,
        implied=_find_implied_defaults(resolved, settings, parsed),
        ignored=_find_ineffective_keys(resolved, settings, parsed, used_settings) | parsed.ignored | ignored,
        unmodelled=parsed.unmodelled,
        other_keys=other_keys,
        options={
            name: list(value) if isinstance(value, tuple) else value
            for name, value in parsed.explicit_settings.items()
            if name in GENERATION_OPTIONS and value not in ((), None)
        },
        differences=tuple(caveat.message for caveat in caveats if caveat.is_loss),
        notes=tuple(
            dict.fromkeys([*notes, *_list_form_notes(parsed, engine), *(c.message for c in caveats if not c.is_loss)])
        ),
        raw_settings=parsed.raw_settings,
    )


def _find_implied_defaults(resolved: ResolvedSteps, settings: SettingValues, parsed: ParsedSettings) -> dict[str, Any]:
    """Return the defaults that affect the chain and that the file omits, by key name."""
    implied = {}
    for step, stage in resolved.active_steps:
        advanced_settings = {
            name for parameter, name in STEPS[step].parameter_settings.items() if stage.parameters[parameter].advanced
        }
        for name in STEPS[step].setting_names:
            key = parsed.form.find_key_name(name)
            is_relevant = settings[name] != DISABLED_VALUES[name] or (key and name not in advanced_settings)
            if (
                name not in parsed.explicit_settings
                and is_relevant
                and name not in ("count_prompt", "dynamic_range")
                and (key or name != "mirostat")
            ):
                implied[key or name] = settings[name]
    return implied


def _find_ineffective_keys(
    resolved: ResolvedSteps, settings: SettingValues, parsed: ParsedSettings, used_settings: set[str]
) -> dict[str, UnusedKey]:
    """Return the keys that enable a step which the engine does not run."""
    engine = PROFILES[parsed.form.engine]
    reasons: dict[str, str] = {}
    for name in engine.step_names:
        step = STEPS[name]
        window_setting = step.parameter_settings.get("last_n")
        if name in resolved.skip_reasons:
            reasons |= dict.fromkeys(step.setting_names, resolved.skip_reasons[name])
        elif window_setting and settings[window_setting] == 0 and step.build_stage({**settings, window_setting: 1}):
            reason = f"{parsed.form.find_key_name(window_setting)} is 0, which in {engine.title} disables it"
            reasons[next(iter(step.parameter_settings.values()))] = reason
    return {
        entry.key: UnusedKey(
            format_preset_value(entry.value), reasons[name], engine.greedy_settings.get(name) == settings[name]
        )
        for name, entry in parsed.entries.items()
        if name in reasons and name not in used_settings and settings[name] != DISABLED_VALUES[name]
    }


def _classify_unread_entries(
    unread_entries: list[PresetEntry], form: PresetForm, engine: EngineProfile
) -> tuple[dict[str, UnusedKey], tuple[str, ...]]:
    """Split `unread_entries` into sampling keys that `engine` ignores, and keys that are unrelated to sampling."""
    ignored, other_keys = {}, []
    form_spellings = {_normalize_key(spelling): spelling for spelling in form.canonical_keys if len(spelling) > 2}
    companion_keys = {name for key in form.keys.values() for name in key.companion_keys}
    for index, entry in enumerate(unread_entries):
        normalized_key = _normalize_key(entry.key)
        if entry.key in companion_keys or (entry.key == EXTRA_BODY_KEY and not entry.value):
            continue
        if entry.key in form.marker_keys:
            other_keys.append(entry.key)
        elif entry.key in form.unsent_keys or normalized_key in _SAMPLING_KEYS or normalized_key in _UNMODELLED_KEYS:
            ignored[entry.key] = UnusedKey(
                format_preset_value(entry.value),
                _describe_unread_entry(entry, form, engine),
                _has_disabled_value(entry),
            )
        elif (
            index < _MAX_SPELLING_SUGGESTIONS
            and len(normalized_key) < 40
            and (suggestions := get_close_matches(normalized_key, form_spellings, 1, 0.85))
        ):
            ignored[entry.key] = UnusedKey(
                format_preset_value(entry.value),
                f"there is no such key. Did you mean {form_spellings[suggestions[0]]}?",
            )
        else:
            other_keys.append(entry.key)
    return ignored, tuple(dict.fromkeys(other_keys))


def _describe_unread_entry(entry: PresetEntry, form: PresetForm, engine: EngineProfile) -> str:
    if entry.key in form.unsent_keys:
        return f"{form.front_end_title} does not send it to {engine.title}"
    if entry.key not in form.canonical_keys and (known := _SAMPLING_KEYS.get(_normalize_key(entry.key))):
        setting = known[1].setting
        if (key := form.find_key_name(setting)) and (setting in engine.setting_names or setting in GENERATION_OPTIONS):
            return f"{engine.title} reads this setting from {key}"
    return f"{engine.title} does not read it" + ", and will not start with it" * form.rejects_unknown_keys


def _has_disabled_value(entry: PresetEntry) -> bool:
    normalized_key = _normalize_key(entry.key)
    if normalized_key not in _SAMPLING_KEYS:
        return is_empty(entry.value) or entry.value in _UNMODELLED_KEYS[normalized_key].disabled_values
    if is_empty(entry.value) and entry.value is not False:
        return True
    form, key = _SAMPLING_KEYS[normalized_key]
    with suppress(ValueError):
        value = decode_entry(entry, key, form)
        value = tuple(value) if isinstance(value, list) else value
        return value in (None, (), DISABLED_VALUES[key.setting]) or (
            value == 0 and key.setting in _SETTINGS_DISABLED_AT_ZERO
        )
    return False


def _list_form_notes(parsed: ParsedSettings, engine: EngineProfile) -> list[str]:
    notes, form = [], parsed.form
    if unknown_names := [
        n
        for n in parsed.explicit_settings.get("order", ())
        if n not in (*engine.reorderable_steps, *engine.opt_in_steps)
    ]:
        notes.append(f"{engine.title} skips unknown names in the order list: {format_preset_value(unknown_names)}.")
    scalar_settings = {
        key.setting for name, key in form.keys.items() if key.codec == "plain" and name not in form.unsent_keys
    }
    if (
        form.front_end
        and not form.uses_engine_defaults
        and (scalar_settings & engine.setting_names) - parsed.explicit_settings.keys()
    ):
        notes.append(
            f"For a key that the file omits, {form.front_end_title} keeps its current value. "
            "The import treats it as disabled."
        )
    return notes
