"""Recognizes the name of a setting in any spelling, for text that is in no engine's own format."""

import re
from collections.abc import Iterable

from samplerlab.samplers.presets.engines.registry import FORMS, GENERIC_FORM, normalize_name
from samplerlab.samplers.presets.parsers.document import PresetEntry
from samplerlab.samplers.presets.steps.settings import GENERATION_OPTIONS

_CANONICAL_NAMES = {normalize_name(spelling): name for spelling, name in GENERIC_FORM.canonical_keys.items()}
_SAMPLING_FLAGS = {
    spelling
    for form in FORMS
    if form.file_format == "flags"
    for spelling, name in form.canonical_keys.items()
    if len(spelling) > 2 and form.keys[name].setting not in GENERATION_OPTIONS
}
# Matches any spelling, with or without separators between its words. Longer spellings come first.
NAME_PATTERN = "|".join(
    r"(?:\\?_|[- ])?".join(spelling.split("_"))
    for spelling in sorted(GENERIC_FORM.canonical_keys, key=len, reverse=True)
)


def find_canonical_name(key: str) -> str | None:
    """Return the key of profiles/values.toml that `key` is a spelling of, or None."""
    return _CANONICAL_NAMES.get(normalize_name(key.replace("\\", "")))


def is_sampling_name(key: str) -> bool:
    """Return whether `key` names a setting of the chain. Generation options, such as stop strings, do not count."""
    name = find_canonical_name(key)
    return name is not None and GENERIC_FORM.keys[name].setting not in GENERATION_OPTIONS


def has_sampling_flag(text: str) -> bool:
    flags = re.findall(r"""(?<![^\s"'(\[,=])(?:--?|[–—])([A-Za-z][\w-]*)""", text)
    return any(flag in _SAMPLING_FLAGS or is_sampling_name(flag) for flag in flags)


def canonicalize_entries(entries: Iterable[PresetEntry]) -> list[PresetEntry]:
    """Rename the keys of `entries` to those of profiles/values.toml.

    `top_k = -1` becomes 0 and `do_sample = false` becomes `temperature = 0`, which every engine accepts.
    """
    renamed = [entry._replace(key=find_canonical_name(entry.key) or entry.key) for entry in entries]
    renamed = [e._replace(value=0) if e.key == "top_k" and e.value in (-1, "-1") else e for e in renamed]
    if not any(entry.key == "do_sample" and str(entry.value).lower() == "false" for entry in renamed):
        return [entry for entry in renamed if entry.key != "do_sample" or str(entry.value).lower() != "true"]
    return [entry for entry in renamed if entry.key not in ("do_sample", "temperature")] + [
        PresetEntry("temperature", 0)
    ]
