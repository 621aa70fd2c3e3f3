"""Stores named chains per model. Each is a separate JSON file, so that a corrupt file does not affect the others."""

import json
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from hashlib import sha256
from itertools import count
from os.path import exists, expanduser, realpath, sep
from pathlib import Path

from filelock import FileLock

from samplerlab.analysis.storage.data_directory import get_data_directory
from samplerlab.analysis.storage.file_io import write_atomically
from samplerlab.samplers.chain import Chain
from samplerlab.samplers.parsing.parameters import is_text

FORMAT_VERSION = 1
MAX_NAME_LENGTH, MAX_NOTE_LENGTH, MAX_FILE_BYTES = 80, 2000, 2**21
_FIELDS = ("name", "model", "chain", "note", "saved_at")


@dataclass(frozen=True)
class SavedPreset:
    name: str
    model: str
    chain: Chain
    note: str
    saved_at: str  # ISO 8601, in UTC


def save_preset(name: str, model: str, chain: Chain | str, note: str = "", *, overwrite: bool = False) -> SavedPreset:
    """Save `chain` under `name` for `model`, and return the stored preset.

    If `name` has a different chain and `overwrite` is false, the new preset is named "name (2)".
    """
    name = " ".join(_validate_text("name", name, MAX_NAME_LENGTH).split())
    if not name.isprintable() or not name or not _validate_text("model", model, 1000):
        raise ValueError("name and model must not be empty, and name must not contain control characters")
    chain = Chain.parse(str(chain) if isinstance(chain, Chain) else chain)  # verifies that the saved text can be parsed
    # A name without a separator stays unchanged, because classroom mode can identify a local model by its name alone.
    if sep in model and _resolve_model_path(model) != model:
        model = str(Path(model).expanduser().absolute())
    model = next((other.model for other in list_presets(model)), model)
    now = datetime.now(UTC).isoformat(timespec="seconds")
    preset = SavedPreset(name, model, chain, _validate_text("note", note, MAX_NOTE_LENGTH), now)
    try:
        get_presets_directory().mkdir(parents=True, exist_ok=True)
        with FileLock(get_presets_directory() / ".lock", timeout=10, mode=0o600):
            names = (f"{name} ({number})" if number > 1 else name for number in count(1))
            preset = replace(preset, name=next(n for n in names if overwrite or _is_name_available(n, preset)))
            fields = {field: str(getattr(preset, field)) for field in _FIELDS}
            write_atomically(
                _get_preset_path(preset.name, model), json.dumps({"format": FORMAT_VERSION} | fields, indent=2).encode()
            )
    except OSError as error:
        raise ValueError(
            f"{get_presets_directory()} cannot be written: {error.strerror or 'it is locked by another process'}"
        ) from None
    return preset


def list_presets(model: str | None = None) -> list[SavedPreset]:
    """Return the presets of `model`, or of all models, newest first. `list_read_errors` reports the skipped files."""
    presets = [
        preset
        for preset in _scan_presets()[0]
        if model is None or _resolve_model_path(model) == _resolve_model_path(preset.model)
    ]
    return sorted(presets, key=lambda preset: (preset.saved_at, preset.name), reverse=True)


def list_read_errors() -> list[str]:
    """Return an error message for each preset file that cannot be read."""
    return _scan_presets()[1]


def find_preset(name: str, model: str | None = None) -> SavedPreset:
    """Return the preset `name`. `model` is required only if several models have a preset of that name."""
    matches = [preset for preset in list_presets(model) if preset.name == name]
    if not matches:
        raise ValueError(f"name: no preset {name[:MAX_NAME_LENGTH]!r} is saved" + (f" for {model}" if model else ""))
    matches = [preset for preset in matches if preset.model == model] or matches
    if len(models := sorted({preset.model for preset in matches})) > 1:
        raise ValueError(f"model: {name!r} is saved for {' and '.join(models)}; specify the model")
    return matches[0]


def remove_preset(name: str, model: str | None = None) -> SavedPreset:
    """Delete the preset `name` of `model`, and return it."""
    preset = find_preset(name, model)
    for path, stored in _read_preset_files():
        if stored == preset:
            path.unlink(missing_ok=True)
    return preset


def get_presets_directory() -> Path:
    return get_data_directory() / "presets"


def _resolve_model_path(model: str) -> str:
    """Return the canonical path of `model` if it exists on disk, else `model` unchanged."""
    return realpath(path) if exists(path := expanduser(model)) else model  # noqa: PTH110, PTH111  (accepts any string)


def _validate_text(field: str, value: str, max_length: int) -> str:
    if not is_text(value) or len(value) > max_length:
        raise ValueError(f"{field} must be text of at most {max_length:,} characters")
    return value


def _get_preset_path(name: str, model: str) -> Path:
    return get_presets_directory() / f"{sha256(json.dumps([model, name]).encode()).hexdigest()[:24]}.json"


def _is_name_available(name: str, preset: SavedPreset) -> bool:
    """Return whether saving `preset` under `name` would overwrite no other chain or note."""
    if not (path := _get_preset_path(name, preset.model)).exists():
        return True
    existing = _read_preset(path)
    return isinstance(existing, SavedPreset) and existing.chain == preset.chain and existing.note in ("", preset.note)


def _read_preset_files() -> list[tuple[Path, SavedPreset | str]]:
    return [(path, _read_preset(path)) for path in sorted(get_presets_directory().glob("*.json")) if path.is_file()]


def _scan_presets() -> tuple[list[SavedPreset], list[str]]:
    results = [entry for _, entry in _read_preset_files()]
    return [e for e in results if isinstance(e, SavedPreset)], [e for e in results if isinstance(e, str)]


def _read_preset(path: Path) -> SavedPreset | str:
    """Return the preset stored at `path`, or an error message."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"the file exceeds {MAX_FILE_BYTES:,} bytes")
        data = json.loads(path.read_bytes())
        if not isinstance(data, dict) or type(data.get("format")) is not int:
            raise ValueError("the 'format' field is missing or not an integer")
        if data["format"] > FORMAT_VERSION:
            raise ValueError(f"a newer Sampler Lab wrote it (format {data['format']}). Upgrade to use it")
        if missing := [field for field in _FIELDS if not is_text(data.get(field))]:
            raise ValueError(f"the {missing[0]!r} field is missing or not a string")
        return SavedPreset(data["name"], data["model"], Chain.parse(data["chain"]), data["note"], data["saved_at"])
    except (OSError, ValueError, RecursionError) as error:
        return f"{path} was skipped: {error}"
