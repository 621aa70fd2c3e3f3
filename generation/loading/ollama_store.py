"""Finds the GGUF files that a local Ollama holds, by reading its model directory. Ollama need not be running."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

_PREFIX = "ollama://"
_DEFAULT_HOST, _DEFAULT_NAMESPACE, _DEFAULT_TAG = "registry.ollama.ai", "library", "latest"
_SERVICE_DIRECTORIES = ("/usr/share/ollama/.ollama/models", "/var/lib/ollama")  # of the Linux system service
_MODEL_MEDIA_TYPE = "application/vnd.ollama.image.model"
_BLOB_NAME = re.compile(r"sha256-[0-9a-f]{64}")


def strip_ollama_prefix(name: str) -> str:
    return re.sub(r"^ollama:(//)?", "", name)


def list_ollama_models() -> dict[str, Path]:
    """Return the weights file of each model, by the name that `ollama list` shows."""
    models: dict[str, Path] = {}
    configured = os.environ.get("OLLAMA_MODELS")
    for directory in map(Path, [configured] if configured else ["~/.ollama/models", *_SERVICE_DIRECTORIES]):
        directory = directory.expanduser()
        with suppress(OSError):
            for manifest in sorted((directory / "manifests").glob("*/*/*/*")):
                if blob_name := _read_weights_blob_name(manifest):
                    host, namespace, model, tag = manifest.parts[-4:]
                    name = _shorten_name(f"{host}/{namespace}/{model}:{tag}")
                    models.setdefault(name, directory / "blobs" / blob_name)
    return models


def list_ollama_names() -> list[str]:
    """Return the names under which `load_model` loads the models."""
    return [_PREFIX + name for name in list_ollama_models()]


def find_ollama_file(name: str) -> Path | None:
    """Return the weights of the model `name`. As in Ollama, case is ignored and the tag defaults to "latest"."""
    name = _shorten_name(strip_ollama_prefix(name).lower())
    name = name if ":" in name.rpartition("/")[2] else f"{name}:{_DEFAULT_TAG}"
    return next((path for known, path in list_ollama_models().items() if known.lower() == name), None)


def get_blob_digest(path: Path) -> str | None:
    """Return the content hash in the name of `path`, if it is one of Ollama's files."""
    return path.name if _BLOB_NAME.fullmatch(path.name) else None


def _shorten_name(name: str) -> str:
    return name.removeprefix(f"{_DEFAULT_HOST}/").removeprefix(f"{_DEFAULT_NAMESPACE}/")


def _read_weights_blob_name(manifest: Path) -> str | None:
    """Return the name of the GGUF file that the Ollama `manifest` refers to.

    Return None for a damaged manifest, and for a cloud or safetensors model, which has no GGUF file.
    """
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        for layer in json.loads(manifest.read_bytes())["layers"]:
            if layer["mediaType"] == _MODEL_MEDIA_TYPE and _BLOB_NAME.fullmatch(
                name := layer["digest"].replace(":", "-")
            ):
                return name
    return None
