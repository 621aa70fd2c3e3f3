"""Validates a model's configuration files, to reject an unsupported model before its weights are downloaded."""

import copy
import json
from pathlib import Path
from typing import Any

REMOTE_CODE_MESSAGE = "it needs its own code to run, and a model's code is never run. Choose another model"
CONFIG_FILE_NAME, WEIGHTS_FILE_NAME, WEIGHTS_INDEX_FILE_NAME = (
    "config.json",
    "model.safetensors",
    "model.safetensors.index.json",
)
GENERATION_CONFIG_FILE_NAME = "generation_config.json"
_QUANTIZATION_HINT = "Choose the unquantised model, or a GGUF file of it"
_FORMAT_NAMES = {"awq": "AWQ", "gptq": "GPTQ", "exl2": "EXL2", "exl3": "EXL3"}
_LEGACY_QUANTIZATION_FILES = {"quantize_config.json": "GPTQ", "quant_config.json": "AWQ"}


def validate_config(directory: Path) -> None:
    from transformers import CONFIG_MAPPING, __version__

    config = read_json_object(directory / CONFIG_FILE_NAME)
    if config.get("transformers_weights") not in (
        None,
        WEIGHTS_FILE_NAME,
        WEIGHTS_INDEX_FILE_NAME,
    ):  # it would override use_safetensors
        raise ValueError(
            f"its {CONFIG_FILE_NAME} points to other weights than {WEIGHTS_FILE_NAME}, and those are not loaded"
        )
    _check_quantization(directory, config)
    if (model_type := str(config.get("model_type"))) not in CONFIG_MAPPING:
        raise ValueError(
            REMOTE_CODE_MESSAGE
            if "auto_map" in config
            else f"transformers {__version__} does not know its model type, {model_type[:50]}. A newer one may"
        )


def read_eos_token_ids(directory: Path) -> list[int]:
    """Return the EOS token ids in generation_config.json, or raise ValueError if that file is damaged.

    transformers silently skips a damaged file, and generation then fails to stop.
    """
    path = directory / GENERATION_CONFIG_FILE_NAME
    value = read_json_object(path).get("eos_token_id") if path.exists() or path.is_symlink() else None
    token_ids = value if isinstance(value, list) else [] if value is None else [value]
    if not all(type(token_id) is int for token_id in token_ids):
        raise ValueError(f"{path} is damaged: eos_token_id must be a token id or a list of them, not {value!r:.50}")
    return token_ids


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, OSError) as error:
        reason = getattr(error, "strerror", None) or str(error)
    else:
        if isinstance(content, dict):
            return content
        reason = "it is not a JSON object"
    remedy = f"Repair it, or fetch it again with `hf download NAME {path.name} --force-download`"
    raise ValueError(f"{path} is damaged ({reason}). {remedy}")


def _check_quantization(directory: Path, config: dict[str, Any]) -> None:
    """Reject a quantization format for which transformers has no working kernels in this environment."""
    from transformers.quantizers.auto import AutoHfQuantizer

    if "group_size" in str(config.get("quantization")):
        raise ValueError(f"its weights are quantised for MLX, which cannot run here. {_QUANTIZATION_HINT}")
    sections = [section for section in (config, config.get("text_config")) if isinstance(section, dict)]
    settings = next(filter(None, (section.get("quantization_config") for section in sections)), None)
    if not isinstance(settings, dict):
        for file_name, label in _LEGACY_QUANTIZATION_FILES.items():
            if (directory / file_name).is_file():
                reason = f"only its {file_name} says so, which transformers does not read"
                raise _build_quantization_error(label, reason)
        return
    is_bitsandbytes = settings.get("load_in_4bit") or settings.get("load_in_8bit")
    method = "bitsandbytes" if is_bitsandbytes else str(settings.get("quant_method") or "an unknown method")[:30]
    try:
        AutoHfQuantizer.from_config(copy.deepcopy(settings), pre_quantized=True).validate_environment(
            device_map=None, weights_only=True
        )
    except Exception as error:  # each quantizer has its own exception types
        reason = str(error).strip().partition("\n")[0].partition(" - supported types")[0].rstrip(". ")[:200]
        raise _build_quantization_error(_FORMAT_NAMES.get(method, method), reason) from error


def _build_quantization_error(label: str, reason: str) -> ValueError:
    return ValueError(f"its weights are quantised with {label}, which cannot run here ({reason}). {_QUANTIZATION_HINT}")
