"""Reads the defaults that llama.cpp takes from the GGUF file named in a command or an INI section."""

import os
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from samplerlab.samplers.presets.engines.registry import PROFILES
from samplerlab.samplers.presets.importer.settings_reader import ParsedSettings, format_preset_value, read_settings
from samplerlab.samplers.presets.parsers.commands import MODEL_KEYS
from samplerlab.samplers.presets.parsers.document import PresetEntry, UnresolvedValue
from samplerlab.samplers.presets.parsers.gguf_header import read_gguf
from samplerlab.samplers.presets.preset import UnusedKey

_GGUF_FORM = PROFILES["llama.cpp"].forms["gguf"]


def add_gguf_defaults(parsed: ParsedSettings, entries: Sequence[PresetEntry], directory: Path | None) -> list[str]:
    """Fill `parsed.model_defaults` from the GGUF file that `entries` name, and return notes.

    No file is opened if `directory` is None.
    """
    entry = next((entry for entry in reversed(entries) if entry.key in MODEL_KEYS), None)
    if entry is None or parsed.form.engine != "llama.cpp" or parsed.form.file_format not in ("flags", "ini"):
        return []
    location = entry.value.source if isinstance(entry.value, UnresolvedValue) else str(entry.value)
    name = PureWindowsPath(location).name[:80]
    try:
        metadata = _read_metadata(location, directory)
    except (OSError, ValueError):
        if all(key.setting in parsed.explicit_settings for key in _GGUF_FORM.keys.values()):
            return []
        return [
            f"{name} was not read. If it has general.sampling.* metadata, llama.cpp uses that for the settings "
            "that are not stated here."
        ]
    order_entry = parsed.entries.get("order")
    if (
        "order" in metadata.explicit_settings and order_entry and order_entry.key != "samplers"
    ):  # only --samplers overrides it
        parsed.ignored[order_entry.key] = UnusedKey(
            format_preset_value(order_entry.value), f"the sequence in {name} overrides it"
        )
        del parsed.explicit_settings["order"], parsed.entries["order"]
    parsed.model_defaults = {
        s: value for s, value in metadata.explicit_settings.items() if s not in parsed.explicit_settings
    }
    parsed.raw_settings |= {setting: metadata.raw_settings[setting] for setting in parsed.model_defaults}
    applied_entries = [
        f"{e.key} = {format_preset_value(e.value)}" for s, e in metadata.entries.items() if s in parsed.model_defaults
    ]
    return [f"From {name}: {', '.join(applied_entries)}."] if applied_entries else []


def _read_metadata(location: str, directory: Path | None) -> ParsedSettings:
    """Read the sampling metadata at `location`.

    A relative path is resolved in `directory`, then in the working directory.
    """
    relative = os.path.expanduser(location.replace("\\", "/").replace("${HOME}", "~").replace("$HOME", "~"))  # noqa: PTH111
    paths = [directory / relative, Path(relative)] if directory and not relative.startswith("//") else []
    if (path := next((path for path in paths if path.is_file()), None)) is None:
        raise FileNotFoundError(location)
    with path.open("rb") as file:
        return read_settings(read_gguf(file).entries, _GGUF_FORM)
