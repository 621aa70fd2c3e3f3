"""Loads the engine profiles from `profiles/*.toml`, and looks them up by name."""

import re
import tomllib
from copy import deepcopy
from importlib.resources import files
from typing import Any

from samplerlab.samplers.presets.engines.schema import EngineProfile, PresetForm
from samplerlab.samplers.presets.steps.settings import GENERATION_OPTIONS

_PROFILE_FILES = (
    *("transformers", "llama_cpp", "vllm", "sglang", "ollama", "ollama_mlx", "openai", "textgen", "textgen_llama_cpp"),
    *("koboldcpp", "lmstudio", "novelai", "openrouter", "mlx_lm", "llama_cpp_python"),
)
_FRONT_END_FILES = ("sillytavern", "sillytavern_chat")
FRONT_ENDS = ("sillytavern",)  # programs that store presets and send them to one of several engines
EXTRA_BODY_KEY = "custom_include_body"  # extra request fields in a SillyTavern Chat Completion preset
TomlTable = dict[str, Any]


def _read_profile_file(name: str) -> TomlTable:
    return tomllib.loads((files(__package__) / "profiles" / f"{name}.toml").read_text(encoding="utf-8"))


def _load_profiles() -> dict[str, EngineProfile]:
    profiles: dict[str, TomlTable] = {}
    for profile in map(_read_profile_file, _PROFILE_FILES):
        if base := profile.pop("extends", None):
            profile = _merge_tables(deepcopy(profiles[base]) | {"checks_variants": False}, profile)
        forms = profile["forms"]
        for name, form in forms.items():
            forms[name] = _merge_tables(forms[form.pop("extends")], form) if "extends" in form else form
        profiles[profile["name"]] = profile
    for front_end in _FRONT_END_FILES:
        shared_form = _read_profile_file(front_end)
        engines = shared_form.pop("engines")
        for engine, overrides in engines.items():
            overrides = engines[overrides.pop("extends")] | overrides if "extends" in overrides else overrides
            forms = profiles[engine]["forms"]
            request_keys = forms[overrides.pop("request_form")]["keys"] if "request_form" in overrides else {}
            forms[front_end] = _merge_tables(shared_form, overrides)
            forms[front_end]["keys"] = _wrap_keys(request_keys, EXTRA_BODY_KEY) | forms[front_end]["keys"]
    return {name: _create_profile(profile, profiles) for name, profile in profiles.items()}


def _create_profile(profile: TomlTable, profiles: dict[str, TomlTable]) -> EngineProfile:
    if base := profile.pop("backend_engine", None):
        profile["caveats"] = profile.get("caveats", []) + [c for c in profiles[base]["caveats"] if "steps" in c]
    forms = {name: PresetForm(**form, name=name, engine=profile["name"]) for name, form in profile["forms"].items()}
    accepted_settings = {key.setting for form in forms.values() if not form.front_end for key in form.keys.values()}
    if accepted_settings:
        keys = {
            name: key
            for name, key in GENERIC_FORM.keys.items()
            if key.setting in accepted_settings | GENERATION_OPTIONS.keys()
        }
        forms["values"] = GENERIC_FORM.model_copy(update={"engine": profile["name"], "keys": keys})
    return EngineProfile.model_validate(profile | {"forms": forms})


def _wrap_keys(keys: TomlTable, parent: str) -> TomlTable:
    """Return the key definitions `keys`, renamed to lie inside the object `parent`."""
    nested = {}
    for name, key in keys.items():
        key = {"setting": key} if isinstance(key, str) else key
        spellings = {
            field: [f"{parent}/{other}" for other in key.get(field, ())] for field in ("synonyms", "foreign_aliases")
        }
        nested[f"{parent}/{name}"] = key | spellings
    return nested


def _merge_tables(base: TomlTable, overrides: TomlTable) -> TomlTable:
    """Apply `overrides` to `base`.

    Nested tables are merged, and a value of false deletes an entry. An empty table or any other value replaces the one
    in `base`.
    """
    tables = {
        name: {key: entry for key, entry in (base[name] | table).items() if entry is not False}
        for name, table in overrides.items()
        if isinstance(table, dict) and table and name in base
    }
    return base | overrides | tables


# The engine-independent spellings of each setting.
GENERIC_FORM = PresetForm(**_read_profile_file("values"), name="values", engine="")
PROFILES = _load_profiles()
EXPORT_PROFILES = {
    name: engine for name, engine in PROFILES.items() if any(form.serializer for form in engine.forms.values())
}
FORMS = [form for engine in PROFILES.values() for form in engine.forms.values()]


def find_profile(name: str) -> EngineProfile:
    """Return the profile with the name, title or alias `name`. Import-only engines are included."""
    for engine in PROFILES.values():
        if normalize_name(name) in map(normalize_name, (engine.name, engine.title, *engine.aliases)):
            return engine
    if normalize_name(name) in FRONT_ENDS:
        raise ValueError(f"engine: {name} is a front end. Specify the engine that it is connected to")
    raise ValueError(f"engine must be one of {', '.join([*PROFILES, *FRONT_ENDS])}, not {str(name)[:50]!r}")


def find_export_profile(name: str) -> EngineProfile:
    """Return the profile for `name`, or raise ValueError if that engine is import-only."""
    if (engine := find_profile(name)).name not in EXPORT_PROFILES:
        raise ValueError(f"engine: presets for {engine.title} are import-only. Export for {', '.join(EXPORT_PROFILES)}")
    return engine


def get_variants(engine: EngineProfile) -> list[EngineProfile]:
    """Return the profiles of the program's other samplers, which read the same files as `engine`."""
    return [other for other in PROFILES.values() if other.variant_of == engine.name]


def list_forms(name: str) -> list[PresetForm]:
    """Return the forms of the engine `name`, or one form per supported engine if `name` is a front end."""
    if normalize_name(name) in FRONT_ENDS:
        forms = (form for form in FORMS if form.front_end == normalize_name(name))
        return sorted(forms, key=lambda form: -len(PROFILES[form.engine].step_names))
    return list(find_profile(name).forms.values())


def normalize_name(name: str) -> str:
    return re.sub(r"[-_. ]", "", str(name).lower())
