"""Reads a model's configuration from its directory or the local Hub cache, without loading or downloading it."""

import os
from contextlib import suppress
from pathlib import Path

from samplerlab.samplers.presets.parsers.json_text import load_json


def find_model_file(model: str, filename: str) -> Path | None:
    """Return the local path of `filename` in `model`, which is a directory or a Hub name with an optional @revision."""
    if not model:
        return None
    if os.path.isfile(path := os.path.join(os.path.expanduser(model), filename)):  # noqa: PTH111, PTH113, PTH118
        return Path(path)
    from huggingface_hub import try_to_load_from_cache

    repository, _, revision = model.partition("@")
    with suppress(ValueError, OSError):
        cached = try_to_load_from_cache(repository, filename, revision=revision or None)
        return Path(cached) if isinstance(cached, str) else None
    return None


def find_eos_token_id(model: str) -> int | list[int] | None:
    for filename in ("generation_config.json", "config.json"):
        with suppress(ValueError, OSError, AttributeError):
            if path := find_model_file(model, filename):
                config = load_json(path.read_text(encoding="utf-8"))
                if (eos := config.get("eos_token_id", config.get("text_config", {}).get("eos_token_id"))) is not None:
                    return eos
    return None
