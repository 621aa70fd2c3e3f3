"""Resolves the name of a GGUF model to its file: on disk, in a local Ollama, or on the Hub."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants

from samplerlab.generation.loading.download import (
    LoadProgressCallback,
    fetch_weights,
    list_repository_files,
    split_hub_name,
)
from samplerlab.generation.loading.model_config import CONFIG_FILE_NAME
from samplerlab.generation.loading.model_name import split_revision
from samplerlab.generation.loading.ollama_store import find_ollama_file, list_ollama_models, strip_ollama_prefix
from samplerlab.samplers.presets.parsers.gguf_header import MAGIC

_SPLIT_SUFFIX = re.compile(r"-(\d{5})-of-(\d{5})(\.gguf)$", re.IGNORECASE)
_HUB_PREFIX = re.compile(r"^(?:hf://|(?:https://)?(?:hf|huggingface)\.co/)")
_TAGGED_NAME = re.compile(r"(?!\w:)[\w.-]+(?:/[\w.-]+)*:(?!\d+$)[\w.-]+")  # not a drive, nor HOST:PORT
_AUXILIARY_FILE = re.compile(r"mmproj|imatrix|^mtp-", re.IGNORECASE)  # a vision projector, and other non-models
_MAX_LISTED_NAMES = 12


def is_gguf_name(name: str) -> bool:
    """Whether `name` refers to a GGUF model. It does not use the network."""
    with suppress(OSError, ValueError, RuntimeError):
        if name and (path := Path(name).expanduser()).exists():
            if path.is_dir():
                return not (path / CONFIG_FILE_NAME).exists() and any(path.glob("*.gguf"))
            return path.suffix.lower() == ".gguf" or _has_gguf_magic(path)
    if name.startswith("ollama:"):
        return True
    bare_name = split_revision(_strip_hub_url(name))[0]
    return "://" not in bare_name and (bare_name.lower().endswith(".gguf") or bool(_TAGGED_NAME.fullmatch(bare_name)))


def resolve_gguf_file(name: str, progress: LoadProgressCallback | None) -> Path:
    """Return the file of the model `name`, or its first file if it is split. It is downloaded unless it is cached."""
    files = list_local_gguf_files(_locate_file(name, progress))
    for file in files:
        if not file.is_file():
            raise ValueError(f"its file {file.name} is missing from {file.parent}")
        if not _has_gguf_magic(file):
            raise ValueError(f"{file.name} is not in GGUF format. Its download may have failed")
    return files[0].absolute()


def list_local_gguf_files(path: Path) -> list[Path]:
    """Return all the files of a model. `path` is any one of them, or a directory that holds no other model."""
    if path.is_dir():
        names = _list_model_names(file.name for file in path.iterdir())
        if len(names) != 1:
            raise ValueError(f"it has {len(names)} GGUF models. Name one file: {_join_names(names)}")
        path /= names[0]
    return [path.with_name(name) for name in _list_split_names(path.name)]


def _locate_file(name: str, progress: LoadProgressCallback | None) -> Path:
    if (path := Path(name).expanduser()).exists():
        return path
    if ":" in name and (ollama_file := find_ollama_file(name)):
        return ollama_file
    if name.startswith("ollama:") or (":" in name and "/" not in name and not name.lower().endswith(".gguf")):
        known_names = list(list_ollama_models())
        hint = f"It has {_join_names(known_names)}" if known_names else "Set OLLAMA_MODELS if its directory has moved"
        raise ValueError(
            f"the local Ollama has no such GGUF model. Run `ollama pull {strip_ollama_prefix(name)}`. {hint}"
        )
    bare_name, revision = split_hub_name(_strip_hub_url(name))
    bare_name, _, tag = bare_name.partition(":")
    parts = bare_name.split("/", 2)
    if len(parts) != (2 if tag else 3):
        raise ValueError("there is no such file. Give a path, owner/repository:Q4_K_M or owner/repository/file.gguf")
    repository, selector = "/".join(parts[:2]), tag or parts[2]
    return _find_cached_file(repository, selector, revision or "main") or _download_files(
        repository, selector, revision or "main", progress
    )


def _strip_hub_url(name: str) -> str:
    """Convert a link to a file on the Hub to owner/repository/file.gguf@revision."""
    if not _HUB_PREFIX.match(name):
        return name
    name = _HUB_PREFIX.sub("", name).removesuffix("?download=true")
    return re.sub(r"^([^/]+/[^/]+)/(?:blob|resolve)/([^/]+)/(.+)$", r"\1/\3@\2", name)


def _find_cached_file(repository: str, selector: str, revision: str) -> Path | None:
    directory = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
    with suppress(OSError, ValueError):
        reference = directory / "refs" / revision
        snapshot = directory / "snapshots" / (reference.read_text().strip() if reference.is_file() else revision)
        cached_names = [file.relative_to(snapshot).as_posix() for file in snapshot.rglob("*") if file.is_file()]
        cached_names = [name for name in cached_names if not _is_dynamic_variant(name, selector)]
        names = _list_split_names(_select_file(repository, selector, cached_names))
        if set(names) <= set(cached_names):
            return snapshot / names[0]
    return None


def _download_files(repository: str, selector: str, revision: str, progress: LoadProgressCallback | None) -> Path:
    file_names = list_repository_files(repository, revision)
    names = _list_split_names(_select_file(repository, selector, file_names))
    if missing := [name for name in names if name not in file_names]:
        raise ValueError(f"its repository lacks {missing[0]}")
    return fetch_weights(repository, revision, names, progress, lambda byte_count: None)[0]


def _select_file(repository: str, selector: str, file_names: list[str]) -> str:
    """Return the file that `selector` names, which is a file name or a quantization such as Q4_K_M."""
    if selector in file_names:
        return selector
    models = _list_model_names(file_names)
    # The tag must be a whole part of the name: F16 is not BF16, and Q4_K is not Q4_K_M.
    pattern = re.compile(rf"(?:^|[-._/]){re.escape(selector)}(?:[-./]|$)", re.IGNORECASE)
    matches = [name for name in models if pattern.search(name)]
    matches = [name for name in matches if not _is_dynamic_variant(name, selector)] or matches
    if len(matches) == 1:
        return matches[0]
    if not models:
        raise ValueError("its repository has no GGUF model")
    problem = f"{len(matches)} of its files match {selector}" if matches else f"it has no file {selector}"
    raise ValueError(
        f"{problem}. Name one, as in {repository}/{(matches or models)[0]}. It has {_join_names(matches or models)}"
    )


def _is_dynamic_variant(name: str, tag: str) -> bool:
    """Whether the file `name` has the type UD-`tag`, which `tag` selects only if the repository has no exact match."""
    return f"ud-{tag.lower()}" in name.lower()


def _list_model_names(file_names: Iterable[str]) -> list[str]:
    """Return the first file of each model among `file_names`."""
    names = (name for name in file_names if name.lower().endswith(".gguf"))
    return sorted({_list_split_names(name)[0] for name in names if not _AUXILIARY_FILE.search(Path(name).name)})


def _list_split_names(name: str) -> list[str]:
    if not (match := _SPLIT_SUFFIX.search(name)) or not int(match[2]):
        return [name]
    return [f"{name[: match.start()]}-{index:05}-of-{match[2]}{match[3]}" for index in range(1, int(match[2]) + 1)]


def _has_gguf_magic(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def _join_names(names: list[str]) -> str:
    return ", ".join(names[:_MAX_LISTED_NAMES]) + (", ..." if len(names) > _MAX_LISTED_NAMES else "")
