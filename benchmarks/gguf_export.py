"""Converts a SmolLM2 checkpoint to GGUF, so that llama.cpp runs the same weights.

Usage: python benchmarks/gguf_export.py DIRECTORY OUTPUT.gguf. It writes F16; `llama-quantize` makes other types of it.
"""

import json
import sys
from pathlib import Path

import gguf
import torch
from safetensors import safe_open


def write_gguf(path: Path, directory: Path, dtype: torch.dtype = torch.float16) -> Path:
    """Write the checkpoint in `directory` to `path`, with its matrices in `dtype` (float16 or float32)."""
    config, writer = json.loads((directory / "config.json").read_bytes()), gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16 if dtype == torch.float16 else gguf.LlamaFileType.ALL_F32)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _add_tokenizer(writer, directory)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    with safe_open(directory / "model.safetensors", "pt") as checkpoint:
        for name in checkpoint.keys():  # noqa: SIM118
            weights = checkpoint.get_tensor(name)
            if "q_proj" in name or "k_proj" in name:  # RoPE pairs are adjacent in llama.cpp, split in transformers
                weights = weights.unflatten(0, (-1, 2, head_size // 2)).transpose(1, 2).flatten(0, 2)
            weights = weights.to(dtype if weights.ndim == 2 else torch.float32)
            writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _add_tokenizer(writer: gguf.GGUFWriter, directory: Path) -> None:
    tokenizer = json.loads((directory / "tokenizer.json").read_bytes())
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special_tokens = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if t in special_tokens else gguf.TokenType.NORMAL for t in tokens])
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(directory, load_merges=True).add_to_gguf(writer, quiet=True)  # also the chat template


if __name__ == "__main__":
    write_gguf(Path(sys.argv[2]), Path(sys.argv[1]))
