"""Writes small GGUF models with random weights."""

import subprocess

import gguf
import numpy as np

HIDDEN_SIZE, HEAD_COUNT, LAYER_COUNT, CONTEXT_LENGTH = 32, 2, 2, 256
_LETTERS = '▁abcdefghijklmnopqrstuvwxyz.,:*"'
_MERGED_PIECES = [
    "▁t",
    "he",
    "▁the",
    "▁a",
    "in",
    "▁c",
    "at",
    "▁cat",
    "▁s",
    "▁sat",
    "on",
    "▁on",
    "es",
    "yes",
    "no",
    "er",
]
_PAIRS = [first + second for first in "bdfgjklmpqruvw" for second in "bdfgjklmpq"]
_BYTES = [f"<0x{byte:02X}>" for byte in range(128)]  # ASCII only: llama-server refuses an output that is not UTF-8
PIECES = ["<unk>", "<s>", "</s>", *_BYTES, *_MERGED_PIECES, *_PAIRS, *_LETTERS]
EOS_TOKEN_ID = 2
_ORIGINAL_CONTEXT_LENGTH = 64
_STATE_SIZE, _CONVOLUTION_SIZE, _TIME_STEP_RANK, _EXPERT_COUNT = 8, 4, 4, 4
_RECURRENT_KEYS = {
    "ssm.conv_kernel": _CONVOLUTION_SIZE,
    "ssm.inner_size": 2 * HIDDEN_SIZE,
    "ssm.state_size": _STATE_SIZE,
    "ssm.time_step_rank": _TIME_STEP_RANK,
}
_SCALED_ROPE_KEYS = {"rope.scaling.factor": 4.0, "rope.scaling.original_context_length": _ORIGINAL_CONTEXT_LENGTH}
# Each variant's architecture, and the hyperparameters that it adds to those of a Llama.
VARIANTS = {
    "llama": ("llama", {}),
    "linear_rope": ("llama", {"rope.scaling.type": "linear", "rope.scaling.factor": 4.0}),
    "yarn_rope": ("llama", _SCALED_ROPE_KEYS | {"rope.scaling.type": "yarn"}),
    "llama3_rope": ("llama", {}),
    "long_rope": (
        "llama",
        {"context_length": 2048, "rope.scaling.type": "longrope", "rope.scaling.original_context_length": 1024},
    ),
    "experts": ("llama", {"expert_count": _EXPERT_COUNT, "expert_used_count": 2}),
    "sliding_window": ("gemma2", {"attention.sliding_window": 8}),
    "recurrent": ("mamba", _RECURRENT_KEYS | {"attention.head_count": 0, "attention.head_count_kv": 0}),
    "hybrid": ("jamba", _RECURRENT_KEYS | {"attention.head_count_kv": [0, HEAD_COUNT]}),
}


def write_tiny_gguf(path, variant="llama", hidden_size=HIDDEN_SIZE, split_max_tensors=0, **metadata):
    """Each further keyword becomes the key general.sampling.NAME, or itself if it has a dot.

    Token 0's logit is always exactly 0, so raw logits can be recovered from log-probabilities.
    A quantization such as Q4_K_M needs a `hidden_size` of 256.
    """
    architecture, variant_keys = VARIANTS[variant]
    hyperparameters = {
        "context_length": CONTEXT_LENGTH,
        "embedding_length": hidden_size,
        "block_count": LAYER_COUNT,
        "feed_forward_length": 2 * hidden_size,
        "attention.head_count": HEAD_COUNT,
        "attention.head_count_kv": HEAD_COUNT,
        "rope.dimension_count": hidden_size // HEAD_COUNT,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "vocab_size": len(PIECES),
    }
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=split_max_tensors)
    writer.add_name("tiny")
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    _add_tokenizer(writer)
    add = {bool: writer.add_bool, float: writer.add_float32, str: writer.add_string, list: writer.add_array}
    for name, value in (hyperparameters | variant_keys).items():
        add.get(type(value), writer.add_uint32)(f"{architecture}.{name}", value)
    for name, value in metadata.items():
        add.get(type(value), writer.add_int32)(name if "." in name else f"general.sampling.{name}", value)
    for name, weights in create_tiny_weights(variant, hidden_size).items():
        writer.add_tensor(name if name.endswith((".bias", "ssm_a", "ssm_d")) else f"{name}.weight", weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def quantize_gguf(path, quantization):
    """Return a copy of the file `path` in a type such as "Q8_0". It needs llama-quantize, as an engine test has."""
    output_path = path.with_name(f"{path.stem}-{quantization}.gguf")
    subprocess.run(["llama-quantize", path, output_path, quantization, "1"], check=True, capture_output=True)
    return output_path


def create_tiny_weights(variant="llama", hidden_size=HIDDEN_SIZE):
    generator = np.random.default_rng(0)

    def create_matrix(rows, columns, scale=1.0):
        return (scale * generator.standard_normal((rows, columns)) / columns**0.5).astype(np.float32)

    ones, inner_size = np.ones(hidden_size, np.float32), 2 * hidden_size
    weights = {
        "token_embd": create_matrix(len(PIECES), hidden_size, 4),
        "output_norm": ones,
        "output": create_matrix(len(PIECES), hidden_size, 2),
    }
    weights["output"][0] = 0
    feed_forward_shapes = {
        "ffn_gate": (inner_size, hidden_size),
        "ffn_up": (inner_size, hidden_size),
        "ffn_down": (hidden_size, inner_size),
    }
    for layer in range(LAYER_COUNT):
        if variant == "recurrent" or (variant == "hybrid" and layer == 0):
            block = _create_mamba_block(create_matrix, hidden_size, has_norms=variant == "hybrid")
        else:
            block = {f"attn_{name}": create_matrix(hidden_size, hidden_size) for name in ("q", "k", "v", "output")}
        if variant == "experts":
            block |= {"ffn_gate_inp": create_matrix(_EXPERT_COUNT, hidden_size), "ffn_norm": ones}
            for name, shape in feed_forward_shapes.items():
                block[f"{name}_exps"] = np.stack([create_matrix(*shape) for _ in range(_EXPERT_COUNT)])
        elif variant != "recurrent":
            block |= {name: create_matrix(*shape) for name, shape in feed_forward_shapes.items()} | {"ffn_norm": ones}
        if variant == "sliding_window":
            block |= {"post_attention_norm": ones, "post_ffw_norm": ones}
        weights |= {f"blk.{layer}.{name}": value for name, value in (block | {"attn_norm": ones}).items()}
    rope_factors = np.linspace(2, 8, hidden_size // HEAD_COUNT // 2, dtype=np.float32)
    if variant == "llama3_rope":
        weights["rope_freqs"] = rope_factors
    if variant == "long_rope":
        weights |= {"rope_factors_long": rope_factors, "rope_factors_short": np.ones_like(rope_factors)}
    if variant == "sliding_window":  # Gemma ties its embeddings
        weights["token_embd"] = weights.pop("output")
    return weights


def _create_mamba_block(create_matrix, hidden_size, has_norms):
    inner_size = 2 * hidden_size
    block = {
        "ssm_in": create_matrix(2 * inner_size, hidden_size),
        "ssm_conv1d": create_matrix(inner_size, _CONVOLUTION_SIZE),
        "ssm_conv1d.bias": create_matrix(1, inner_size)[0],
        "ssm_x": create_matrix(_TIME_STEP_RANK + 2 * _STATE_SIZE, inner_size),
        "ssm_dt": create_matrix(inner_size, _TIME_STEP_RANK),
        "ssm_dt.bias": create_matrix(1, inner_size)[0],
        "ssm_a": -np.abs(create_matrix(inner_size, _STATE_SIZE)),
        "ssm_d": np.ones(inner_size, np.float32),
        "ssm_out": create_matrix(hidden_size, inner_size),
    }
    norm_sizes = {"ssm_dt_norm": _TIME_STEP_RANK, "ssm_b_norm": _STATE_SIZE, "ssm_c_norm": _STATE_SIZE}
    return block | {name: np.ones(size, np.float32) for name, size in norm_sizes.items() if has_norms}


def _add_tokenizer(writer):
    kinds = gguf.TokenType
    special = [kinds.UNKNOWN, kinds.CONTROL, kinds.CONTROL, *[kinds.BYTE] * len(_BYTES)]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(PIECES)
    writer.add_token_types(special + [kinds.NORMAL] * (len(PIECES) - len(special)))
    writer.add_token_scores([0.0] * len(special) + [-float(rank) for rank in range(len(PIECES) - len(special))])
    writer.add_unk_token_id(0)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(EOS_TOKEN_ID)
    writer.add_add_bos_token(True)
