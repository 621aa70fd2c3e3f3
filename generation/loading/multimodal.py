"""The text part of a multimodal checkpoint, such as Mistral 3 or Qwen3-VL, as an ordinary causal language model."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import transformers

from samplerlab.generation.loading.model_config import read_json_object

# For text, multimodal RoPE has the same position on each axis, which makes it plain RoPE.
_EQUIVALENT_TYPES = {"qwen2_vl_text": "qwen2", "qwen2_5_vl_text": "qwen2", "qwen3_vl_text": "qwen3"}
_PROBE_TEXT = "A probe of the chat template"
_CONTENT_AS_PARTS = """
{%- set converted = namespace(messages=[]) -%}
{%- for message in messages -%}
    {%- set parts = [{"type": "text", "text": message.content}] if message.content is string else message.content -%}
    {%- set converted.messages = converted.messages + [dict(message, content=parts)] -%}
{%- endfor -%}
{%- set messages = converted.messages %}"""
_logger = logging.getLogger("samplerlab")


def find_model_class(config: Any) -> Any:
    """Return the class that loads a checkpoint with a text decoder and other modalities, or None for any other."""
    mapping = transformers.MODEL_FOR_MULTIMODAL_LM_MAPPING
    return mapping[type(config)] if type(config) in mapping and config.get_text_config() is not config else None


def select_text_weights(network: Any, weight_names: list[str]) -> list[str]:
    """Return the names that belong to the decoder or its head. A text-only copy of a checkpoint lacks the others."""
    text_modules = (network.get_decoder(), network.get_output_embeddings())
    prefixes = tuple(f"{name}." if name else "" for name, module in network.named_modules() if module in text_modules)
    return [name for name in weight_names if name.startswith(prefixes)]


def extract_text_model(network: Any) -> Any:
    """Return a causal model on the decoder's weights, which frees the encoders and suits the fast paths.

    Where no such class gives the same logits, return `network` itself, which is then given text only.
    """
    try:
        text_model = _build_text_model(network)
        input_ids = torch.arange(3, 67, device=network.device)[None] % text_model.config.vocab_size
        with torch.inference_mode():
            actual, expected = (model(input_ids=input_ids).logits.float() for model in (text_model, network))
        tolerance = 1e-4 if network.dtype.itemsize >= 4 else 0.05
        if (actual - expected).norm() <= tolerance * expected.norm():
            return text_model
        _logger.debug("The extracted text model has different logits from the checkpoint.")
    except Exception as error:  # an unsupported architecture can fail in any way
        _logger.debug("No text model can be extracted: %r", error)
    return network


def _build_text_model(network: Any) -> Any:
    config = network.config.get_text_config()
    if model_type := _EQUIVALENT_TYPES.get(config.model_type):
        settings = {key: value for key, value in config.to_dict().items() if key != "model_type"}
        rope = {key: value for key, value in config.rope_parameters.items() if not key.startswith("mrope_")}
        config = transformers.AutoConfig.for_model(model_type, **settings | {"rope_parameters": rope})
    config = type(config).from_dict(config.to_dict() | {"tie_word_embeddings": False})  # a tied head is listed below
    weights = network.get_decoder().state_dict(prefix="model.")
    weights |= network.get_output_embeddings().state_dict(prefix="lm_head.")
    model_class: Any = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    text_model, report = model_class.from_pretrained(
        None,
        config=config,
        state_dict=weights,
        dtype=network.dtype,
        device_map=None if network.device.type == "cpu" else network.device,
        output_loading_info=True,
    )
    if mismatched_names := [*report["missing_keys"], *report["unexpected_keys"]]:
        raise ValueError(f"{type(text_model).__name__} and the decoder differ in {mismatched_names[0]}")
    text_model.generation_config = network.generation_config
    return text_model


def adapt_chat_template(tokenizer: Any, directory: Path) -> None:
    """Give `tokenizer` the processor's template if it has none, and make that accept a message's content as text."""
    if not tokenizer.chat_template and (path := directory / "chat_template.json").is_file():
        tokenizer.chat_template = read_json_object(path).get("chat_template")
    template = tokenizer.chat_template
    # Some templates loop over a list of parts, and drop a string without an error.
    if isinstance(template, str) and not _can_render_text(tokenizer, template):
        adapted = _CONTENT_AS_PARTS + template
        tokenizer.chat_template = adapted if _can_render_text(tokenizer, adapted) else template


def _can_render_text(tokenizer: Any, template: str) -> bool:
    messages = [{"role": "user", "content": _PROBE_TEXT}]
    with suppress(Exception):  # a template can raise anything
        return _PROBE_TEXT in tokenizer.apply_chat_template(messages, chat_template=template, tokenize=False)
    return False
