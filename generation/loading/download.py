"""Resolves a model name to files in a directory, in the Hugging Face cache, or on the Hub."""

import json
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, constants, hf_hub_download, try_to_load_from_cache
from tqdm import tqdm

from samplerlab.generation.loading.hub_errors import DISK_SPACE_HINT, translate_hub_errors
from samplerlab.generation.loading.model_config import (
    CONFIG_FILE_NAME,
    WEIGHTS_FILE_NAME,
    WEIGHTS_INDEX_FILE_NAME,
    read_eos_token_ids,
    validate_config,
)
from samplerlab.generation.loading.model_name import split_revision
from samplerlab.generation.runtime.memory import format_bytes

LoadProgressCallback = Callable[[str, float | None], None]  # receives a status message and the fraction done
_METADATA_SUFFIXES = (".json", ".jinja", ".txt", ".model", ".tiktoken")
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "spiece.model", "tekken.json")


def resolve_model_files(name: str, progress: LoadProgressCallback | None, check_size: Callable[[int], None]) -> Path:
    """Return the directory of `name`, and download it unless a complete copy is cached.

    `check_size` receives the size of the weights in bytes before they are downloaded, and may raise.
    """
    if name and (path := Path(name).expanduser()).exists():
        return path
    repository, revision = split_hub_name(name)
    return _find_cached_model(repository, revision) or _download_model(
        repository, revision or "main", progress, check_size
    )


def split_hub_name(name: str) -> tuple[str, str | None]:
    """Return `name` without its revision, and the revision. Raise ValueError if it cannot be a name on the Hub."""
    if "@" in name and (unpinned := name.rpartition("@")[0]) and Path(unpinned).expanduser().exists():
        raise ValueError("it is on disk, and only a model on the Hub has revisions")
    name, revision = split_revision(name)
    if not name or name.startswith(("/", ".", "~")):
        raise ValueError("there is no such directory or file. Give a Hub name, a directory or a .gguf file")
    if revision == "":
        raise ValueError("a branch, a tag or a commit hash must follow the @")
    return name, revision


def list_repository_files(repository: str, revision: str) -> list[str]:
    with translate_hub_errors(revision):  # without a timeout, an unresponsive Hub would block forever
        model_info = HfApi().model_info(repository, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    return [file.rfilename for file in model_info.siblings or ()]


def list_weight_files(directory: Path) -> list[Path]:
    """Return the files that transformers reads: the single weights file, or else the shards in the index."""
    if (directory / WEIGHTS_FILE_NAME).is_file() or not (directory / WEIGHTS_INDEX_FILE_NAME).is_file():
        return [directory / WEIGHTS_FILE_NAME]
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        names = sorted(set(json.loads((directory / WEIGHTS_INDEX_FILE_NAME).read_bytes())["weight_map"].values()))
        if names and all(name.endswith(".safetensors") and Path(name).name == name for name in names):
            return [directory / name for name in names]
    raise ValueError(f"its {WEIGHTS_INDEX_FILE_NAME} is not a list of safetensors files beside it")


def _find_cached_model(repository: str, revision: str | None) -> Path | None:
    """Return the cached path if the config, a tokenizer and the weights are present, whichever program fetched them."""
    with suppress(OSError, ValueError):
        if isinstance(file := try_to_load_from_cache(repository, CONFIG_FILE_NAME, revision=revision), str):
            directory = Path(file).parent
            if any((directory / name).is_file() for name in _TOKENIZER_FILES) and all(
                weights.is_file() for weights in list_weight_files(directory)
            ):
                return directory
    return None


def _download_model(
    repository: str,
    revision: str,
    progress: LoadProgressCallback | None,
    check_size: Callable[[int], None],
) -> Path:
    file_names = list_repository_files(repository, revision)
    if not (CONFIG_FILE_NAME in file_names and {WEIGHTS_FILE_NAME, WEIGHTS_INDEX_FILE_NAME} & set(file_names)):
        raise ValueError(_describe_missing_weights(repository, file_names))
    if progress:
        progress("Downloading its settings and tokenizer", None)
    # The first file resolves `revision` to a commit hash, which is the name of the snapshot directory.
    directory = _fetch_file(repository, revision, CONFIG_FILE_NAME, _create_tqdm_class()).parent
    for name in file_names:
        if name.endswith(_METADATA_SUFFIXES) and "/" not in name:
            _fetch_file(repository, directory.name, name, _create_tqdm_class())
    validate_config(directory)
    read_eos_token_ids(directory)
    # The weights come last, so that an interrupted copy never looks complete.
    weights = (
        [WEIGHTS_FILE_NAME] if WEIGHTS_FILE_NAME in file_names else [file.name for file in list_weight_files(directory)]
    )
    if missing := [name for name in weights if name not in file_names]:
        raise ValueError(f"its repository lacks {missing[0]}")
    fetch_weights(repository, directory.name, weights, progress, check_size)
    return directory


def _describe_missing_weights(repository: str, file_names: Sequence[str]) -> str:
    reason = f"it has no {CONFIG_FILE_NAME} with safetensors weights"
    if gguf_files := [name for name in file_names if name.endswith(".gguf") and "mmproj" not in name]:
        example = next((name for name in gguf_files if "q4_k_m" in name.lower()), gguf_files[0])
        return f"{reason}. Name one of its GGUF files, such as {repository}/{example}"
    return f"{reason}, and pickled weights are never loaded"


def fetch_weights(
    repository: str,
    revision: str,
    names: Sequence[str],
    progress: LoadProgressCallback | None,
    check_size: Callable[[int], None],
) -> list[Path]:
    with translate_hub_errors(revision):
        files = [hf_hub_download(repository, name, revision=revision, dry_run=True) for name in names]
        Path(constants.HF_HUB_CACHE).mkdir(parents=True, exist_ok=True)
    total_bytes = sum(file.file_size or 0 for file in files)
    required_bytes = sum(file.file_size or 0 for file in files if file.will_download)
    check_size(total_bytes)
    if required_bytes > (free_bytes := shutil.disk_usage(constants.HF_HUB_CACHE).free):  # the library would only warn
        raise ValueError(
            f"it needs {format_bytes(required_bytes)} of disk space, and {format_bytes(free_bytes)} is free. "
            f"{DISK_SPACE_HINT}"
        )
    paths, completed_bytes = [], total_bytes - required_bytes

    def report_progress(file_bytes: int) -> None:
        if progress:
            current_bytes = min(completed_bytes + file_bytes, total_bytes)
            progress(
                f"Downloading: {current_bytes / 1e6:,.0f} of {total_bytes / 1e6:,.0f} MB",
                current_bytes / max(total_bytes, 1),
            )

    for file in files:
        report_progress(0)
        paths.append(
            _fetch_file(repository, revision, file.filename, _create_tqdm_class(report_progress) if progress else None)
        )
        completed_bytes += (file.file_size or 0) * file.will_download
    return paths


def _fetch_file(repository: str, revision: str, name: str, tqdm_class: Any) -> Path:
    with translate_hub_errors(revision):
        return Path(hf_hub_download(repository, name, revision=revision, tqdm_class=tqdm_class))


def _create_tqdm_class(on_progress: Callable[[int], None] = lambda count: None) -> Any:
    """Return a tqdm subclass that prints nothing and passes a file's downloaded byte count to `on_progress`."""

    class CallbackTqdm(tqdm):  # type: ignore[misc]
        def __init__(self, *arguments: Any, name: str | None = None, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})
            self.received = 0

        def update(self, n: int = 1) -> None:
            self.n += n
            on_progress(max(self.n, self.received))

        # Xet storage counts bytes received apart from bytes written. Without these two it makes a bar for each.
        def update_transfer(self, n: int = 1) -> None:
            self.received += n
            self.update(0)

        def set_transfer_postfix_str(self, *arguments: Any, **options: Any) -> None:
            """Ignore the transfer rate, which `on_progress` does not report."""

    return CallbackTqdm
