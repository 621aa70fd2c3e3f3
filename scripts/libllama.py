"""llama.cpp's own samplers, called through ctypes on plain arrays. The structures follow llama.h of build b9222."""

import ctypes
from collections.abc import Iterable, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from samplerlab.samplers.stage import Stage

_CONTEXT_LENGTH = 4096  # replaces last_n=-1, as the context size does in llama-server
_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])
_BIAS = np.dtype([("id", np.int32), ("bias", np.float32)])
_NULL_LOG_CALLBACK = ctypes.CFUNCTYPE(None, c_int32, c_char_p, c_void_p)(lambda level, text, data: None)


class _CandidateList(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t), ("selected", c_int64), ("sorted", c_bool))


class _ModelOptions(ctypes.Structure):
    _fields_ = (("before", c_int64 * 8), ("vocab_only", c_bool), ("after", c_bool * 7))


_INITIALIZERS: dict[str, list[Any]] = {
    "adaptive_p": [c_float, c_float, c_uint32],
    "dist": [c_uint32],
    "dry": [c_void_p, c_int32, c_float, c_float, c_int32, c_int32, POINTER(c_char_p), c_size_t],
    "greedy": [],
    "logit_bias": [c_int32, c_int32, c_char_p],
    "min_p": [c_float, c_size_t],
    "mirostat": [c_int32, c_uint32, c_float, c_float, c_int32],
    "mirostat_v2": [c_uint32, c_float, c_float],
    "penalties": [c_int32, c_float, c_float, c_float],
    "temp": [c_float],
    "temp_ext": [c_float, c_float, c_float],
    "top_k": [c_int32],
    "top_n_sigma": [c_float],
    "top_p": [c_float, c_size_t],
    "typical": [c_float, c_size_t],
    "xtc": [c_float, c_float, c_size_t, c_uint32],
}
_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "log_set": (None, [type(_NULL_LOG_CALLBACK), c_void_p]),
    "model_default_params": (_ModelOptions, []),
    "model_load_from_file": (c_void_p, [c_char_p, _ModelOptions]),
    "model_get_vocab": (c_void_p, [c_void_p]),
    "sampler_apply": (None, [c_void_p, POINTER(_CandidateList)]),
    "sampler_accept": (None, [c_void_p, c_int32]),
    "sampler_free": (None, [c_void_p]),
    **{f"sampler_init_{name}": (c_void_p, arguments) for name, arguments in _INITIALIZERS.items()},
}


class LlamaLibrary:
    def __init__(self, path: str | Path) -> None:
        self._library = ctypes.CDLL(str(path))
        for name, (result, arguments) in _SIGNATURES.items():
            function = self.get_function(name)
            function.restype, function.argtypes = result, arguments
        self.get_function("log_set")(_NULL_LOG_CALLBACK, None)

    def get_function(self, name: str) -> Any:
        return getattr(self._library, f"llama_{name}")

    def load_vocabulary(self, pieces: Sequence[bytes]) -> int:
        """Return a llama_vocab of `pieces` that encodes text by greedy longest match (the RWKV tokenizer)."""
        options = self.get_function("model_default_params")()
        options.vocab_only = True
        with TemporaryDirectory() as directory:
            writer = gguf.GGUFWriter(path := Path(directory, "vocabulary.gguf"), "llama")
            writer.add_tokenizer_model("rwkv")
            writer.add_token_list(["".join(f"\\x{byte:02x}" for byte in piece) for piece in pieces])
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.close()
            model = self.get_function("model_load_from_file")(bytes(path), options)
        if not model:
            raise ValueError("llama.cpp could not load the vocabulary")
        return self.get_function("model_get_vocab")(model)


class LlamaSampler:
    """llama.cpp's sampler chain for `stages` and one sequence, ending in a draw. Call `close` after use.

    With `prune`, entries at -inf are dropped from the candidate list after each stage. llama.cpp keeps them, which
    distorts its typical sampling and dynamic temperature.
    """

    def __init__(
        self,
        library: LlamaLibrary,
        stages: Sequence[Stage],
        vocab_size: int,
        *,
        seed: int = 0,
        vocab: int | None = None,
        prune: bool = False,
    ) -> None:
        self._library, self._prune = library, prune
        seed *= len(stages) + 1  # each stage gets a seed of its own, or their random numbers would be the same
        calls = [_get_init_call(stage, vocab_size, seed + index, vocab) for index, stage in enumerate(stages)]
        if not stages or stages[-1].kind != "Pick":
            calls.append(("dist", seed + len(stages)))
        self._samplers = [library.get_function(f"sampler_init_{name}")(*arguments) for name, *arguments in calls]
        self._entries = np.zeros(vocab_size, _CANDIDATE)
        self._ids = np.arange(vocab_size, dtype=np.int32)
        self._list = _CandidateList()

    def sample(self, logits: NDArray[np.float32]) -> int:
        self.set_logits(logits)
        return self.draw_token()

    def set_logits(self, logits: NDArray[np.float32]) -> None:
        self._entries["id"], self._entries["logit"] = self._ids, logits
        self._list = _CandidateList(self._entries.ctypes.data, len(logits), -1, False)

    def draw_token(self) -> int:
        for sampler in self._samplers:
            if self._prune:
                candidates = self._get_candidates()
                finite = candidates[candidates["logit"] > -np.inf]
                candidates[: len(finite)], self._list.size = finite, len(finite)
            self._library.get_function("sampler_apply")(sampler, self._list)
        return int(self._get_candidates()["id"][self._list.selected])

    def get_final_logits(self) -> NDArray[np.float32]:
        """Return the logits from which the last `sample` drew, by token id, with -inf for removed tokens."""
        logits, candidates = np.full(len(self._ids), -np.inf, np.float32), self._get_candidates()
        logits[candidates["id"]] = candidates["logit"]
        return logits

    def accept(self, tokens: Iterable[int]) -> None:
        for token in tokens:
            for sampler in self._samplers:
                self._library.get_function("sampler_accept")(sampler, token)

    def close(self) -> None:
        while self._samplers:
            self._library.get_function("sampler_free")(self._samplers.pop())

    def _get_candidates(self) -> NDArray[Any]:
        first = (self._list.data - self._entries.ctypes.data) // _CANDIDATE.itemsize  # XTC moves the list's start
        return self._entries[first : first + self._list.size]


def _get_init_call(stage: Stage, vocab_size: int, seed: int, vocab: int | None) -> tuple[Any, ...]:
    """Return the name and the arguments of the `llama_sampler_init_*` function for `stage`."""
    values = stage.values
    window = _CONTEXT_LENGTH if values.get("last_n") == -1 else values.get("last_n")
    match stage.name, values:
        case "greedy", _:
            return ("greedy",)
        case "temperature", _:
            return "temp", values["t"]
        case "dynamic_temperature", _:
            return "temp_ext", values["t"], values["range"], values["exponent"]
        case ("top_k", {"k": value, "min_keep": 0 | 1}) | ("top_n_sigma", {"n": value, "min_keep": 0 | 1}):
            return stage.name, value
        case ("top_p", {"drop_crossing": False}) | ("min_p" | "typical", _):
            return stage.name, values["p"], values["min_keep"]
        case "xtc", _:
            return "xtc", values["probability"], values["threshold"], values["min_keep"], seed
        case "penalties", {"count_prompt": True, "penalize_newline": True}:
            return "penalties", window, values["repeat"], values["frequency"], values["presence"]
        case "dry", {"breakers": breakers} if vocab and all(isinstance(breaker, str) for breaker in breakers):
            texts = (c_char_p * len(breakers))(*(breaker.encode() for breaker in breakers))
            return (
                "dry",
                vocab,
                _CONTEXT_LENGTH,
                values["multiplier"],
                values["base"],
                values["allowed"],
                window,
                texts,
                len(texts),
            )
        case "logit_bias", {"bias": bias} if all(isinstance(token, int) for token in bias):
            return "logit_bias", vocab_size, len(bias), np.array(list(bias.items()), _BIAS).tobytes()
        case "mirostat", {"feedback": "after"}:
            return "mirostat", vocab_size, seed, values["tau"], values["eta"], values["m"]
        case "mirostat_v2", {"feedback": "after"}:
            return "mirostat_v2", seed, values["tau"], values["eta"]
        case "adaptive_p", _:
            return "adaptive_p", values["target"], values["decay"], seed
    raise ValueError(f"llama.cpp's library has no counterpart of {stage} (dry needs vocab=)")
