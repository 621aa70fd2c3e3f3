"""Loads a model's weights, and creates llama.cpp contexts for them."""

import ctypes
import mmap
import sys
from pathlib import Path
from typing import Any

from cyllama._internal import build_config
from cyllama.llama import llama_cpp

from samplerlab.generation.backends.llama_cpp.messages import WeightsDescription
from samplerlab.generation.backends.llama_cpp.worker.logits_buffer import LogitsBufferReader

MAX_BATCH_TOKENS = 512  # llama-server's default for one pass
MIN_SEQUENCE_CAPACITY = 4
_SLOT_ALIGNMENT = 256  # llama.cpp pads a KV cache to a multiple of this
_MAX_SEQUENCES = 256  # llama.cpp's limit for one context
# Attention covers every slot of a context, also those of other sequences, which dominates a large batch on a CPU.
_MAX_CPU_SEQUENCES = 32
_MAX_IDLE_CONTEXT_SLOTS = 512
_SPLIT_MODE_NONE = 0
_GPU_LAYER_FRACTIONS = (1, 0.75, 0.5, 0.25, 0.1)


def read_header(path: str) -> Any:
    """Return the model without its weights. With `vocab_only`, cyllama 0.7 aborts when it reads the head count."""
    return _read_model(
        path, no_alloc=True, load_mode=llama_cpp.LLAMA_LOAD_MODE_NONE, n_gpu_layers=0, use_extra_bufts=False
    )


def _read_model(path: str, **settings: Any) -> Any:
    parameters = llama_cpp.LlamaModelParams()
    for name, value in settings.items():
        setattr(parameters, name, value)
    return llama_cpp.LlamaModel(path, parameters, verbose=True)


class LoadedWeights:
    """The weights of the GGUF file `path`, loaded on `device`.

    `device` is "cpu", "auto" (a GPU if the build has one), "gpu" (all GPUs) or "gpu:INDEX".
    """

    def __init__(self, path: str, device: str, thread_count: int, can_repack: bool) -> None:
        self._thread_count, self._idle_context = thread_count, None
        self.logits_reader = LogitsBufferReader()
        gpus = [entry for entry in llama_cpp.ggml_backend_dev_info() if entry["type"] in ("GPU", "iGPU")]
        kind, _, index = device.partition(":")
        if kind == "gpu" and int(index or 0) >= len(gpus):
            raise ValueError(
                f"this build of llama.cpp finds {len(gpus)} GPUs. Omit device, or install a GPU build of cyllama"
            )
        self._gpu_name = gpus[int(index or 0)]["description"] if gpus and kind != "cpu" else ""
        self._gpu_settings = {"split_mode": _SPLIT_MODE_NONE, "main_gpu": int(index)} if index else {}
        if self._gpu_name:
            layer_count = read_header(path).n_layer + 1  # and the output layer
            for fraction in _GPU_LAYER_FRACTIONS:  # the most layers that fit the GPU's memory
                try:
                    self._load_layers(path, int(layer_count * fraction), can_repack)
                except (ValueError, MemoryError):
                    self.model = None
                else:
                    return
        self._load_layers(path, 0, can_repack)

    def create_context(self, slot_count: int, sequence_capacity: int) -> Any:
        """Return an empty context with at least `slot_count` KV cache slots, which all its sequences share."""
        slot_count = -(-max(slot_count, self._min_slot_count) // _SLOT_ALIGNMENT) * _SLOT_ALIGNMENT
        context = self._idle_context
        if context is not None and context.n_ctx >= slot_count and context.n_seq_max == sequence_capacity:
            self._idle_context = None
            context.kv_cache_clear(self.is_recurrent)
            return context
        parameters = llama_cpp.LlamaContextParams()
        parameters.n_ctx, parameters.n_seq_max, parameters.kv_unified = slot_count, sequence_capacity, True
        parameters.n_batch = parameters.n_ubatch = MAX_BATCH_TOKENS
        parameters.n_threads = parameters.n_threads_batch = self._thread_count
        parameters.op_offload = self._uses_gpu
        try:
            return llama_cpp.LlamaContext(self.model, parameters, verbose=True)
        except RuntimeError as error:
            raise MemoryError(f"llama.cpp could not allocate a KV cache of {slot_count:,} tokens") from error

    def release_context(self, context: Any) -> None:
        """Free `context`. One small context is kept, because creating one takes as long as several decode steps."""
        is_small = context.n_ctx <= _MAX_IDLE_CONTEXT_SLOTS and context.n_seq_max == MIN_SEQUENCE_CAPACITY
        if is_small and self._idle_context is None:
            self._idle_context = context
        else:
            context.close()

    def _load_layers(self, path: str, gpu_layer_count: int, can_repack: bool) -> None:
        self.model = model = _read_model(
            path,
            n_gpu_layers=gpu_layer_count,
            use_extra_bufts=can_repack,
            progress_callback=_create_page_release_callback(Path(path)) if can_repack else None,
            **self._gpu_settings,
        )
        if model.has_encoder() or not model.has_decoder() or _read_hyperparameter(model, "attention.causal") == "false":
            raise ValueError(f"it is a {model.meta_val_str('general.architecture')} model, not a causal language model")
        self.vocab_size, self.window_length = model.get_vocab().n_vocab, model.n_swa
        self.is_recurrent, self._uses_gpu = model.is_recurrent() or model.is_hybrid(), gpu_layer_count > 0
        self._min_slot_count = _get_min_slot_count(model)
        self.max_sequence_count = _MAX_SEQUENCES if self._uses_gpu or self._min_slot_count else _MAX_CPU_SEQUENCES
        first_bytes, second_bytes = self._measure_state_bytes()
        self.description = WeightsDescription(
            quantization=_format_quantization(model.ftype_name),
            context_length=model.n_ctx_train,
            bytes_per_token=max(1, second_bytes - first_bytes),
            bytes_per_sequence=first_bytes if self.is_recurrent else 0,
            layer_count=model.n_layer + 1,
            hidden_size=model.n_embd,
            gpu_layer_count=gpu_layer_count,
            gpu_name=self._gpu_name,
            build=build_config.versions()["llama_cpp_version"],
        )

    def _measure_state_bytes(self) -> list[int]:
        """Return the size of a sequence's state after one token and after two. It also shows that the model runs."""
        context, sizes = self.create_context(_MAX_IDLE_CONTEXT_SLOTS, MIN_SEQUENCE_CAPACITY), []
        for position in range(2):
            batch = llama_cpp.LlamaBatch(n_tokens=1, embd=0, n_seq_max=1)
            batch.add(position, position, [0], True)
            context.decode(batch)
            sizes.append(context.get_state_seq_size(0))
        self.release_context(context)
        return sizes


def _read_hyperparameter(model: Any, key: str) -> str | None:
    try:
        return model.meta_val_str(f"{model.meta_val_str('general.architecture')}.{key}")
    except ValueError:
        return None


def _get_min_slot_count(model: Any) -> int:
    """Return the smallest KV cache size at which `model` uses its long LongRoPE factors, or 0 without LongRoPE.

    llama.cpp selects the factors by the size of the KV cache, and llama-server gets the long ones.
    """
    original_length = int(_read_hyperparameter(model, "rope.scaling.original_context_length") or 0)
    is_long_rope = (
        0 < original_length < model.n_ctx_train and _read_hyperparameter(model, "rope.scaling.type") != "yarn"
    )
    return original_length + 1 if is_long_rope else 0


def _format_quantization(name: str) -> str:
    """Convert llama.cpp's description, such as "Q4_K - Medium", to the name in file names, "Q4_K_M"."""
    name = name.replace("(guessed)", "").strip().removeprefix("all ")
    base, _, size = name.partition(" - ")
    return f"{base}_{size[0]}" if size in ("Small", "Medium", "Large") and base != "Q2_K" else base.split()[0]


def _create_page_release_callback(path: Path) -> Any:
    """Return a progress callback that keeps the weights from being resident twice, on Linux.

    llama.cpp copies some tensors into a faster layout and never reads their mapped pages again. The pages of the other
    tensors are mapped in again on first use.
    """
    if sys.platform != "linux":
        return None
    advise, directory = ctypes.CDLL(None).madvise, f"{path.resolve().parent}/"

    def release_pages(fraction: float) -> bool:
        for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
            addresses, permissions, *_ = line.split()
            if permissions == "r--s" and directory in line:
                start, end = (int(address, 16) for address in addresses.split("-"))
                advise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)
        return True

    return release_pages
