"""The methods that the parent process can call."""

import sys
from collections import defaultdict
from functools import partial

from cyllama.llama import llama_cpp

from samplerlab.generation.backends.llama_cpp.messages import (
    GgufVocabulary,
    SequenceInput,
    SequenceOperation,
    WeightsDescription,
)
from samplerlab.generation.backends.llama_cpp.worker.logits_buffer import LogitsCallback
from samplerlab.generation.backends.llama_cpp.worker.sequence_cache import SequenceCache
from samplerlab.generation.backends.llama_cpp.worker.weights import LoadedWeights, read_header

_LOG_LEVEL_ERROR = 4


class LlamaCppService:
    """Handles the parent's requests in a worker process, and passes logits to `send_logits`.

    A worker serves either the tokenizer (`load_vocabulary` first) or the network (`load_weights` first).
    """

    def __init__(self, send_logits: LogitsCallback) -> None:
        self._send_logits = send_logits
        llama_cpp.set_log_callback(_log_errors)
        llama_cpp.llama_backend_init()
        llama_cpp.ggml_backend_load_all()

    def load_vocabulary(self, path: str) -> GgufVocabulary:
        self._model = model = read_header(path)
        self._vocab = vocab = model.get_vocab()
        if not vocab.vocab_type:
            raise ValueError("it has no tokenizer, so it is not a language model")
        token_ids = range(vocab.n_vocab)
        templates = {
            "default": model.get_default_chat_template(),
            "tool_use": model.get_default_chat_template_by_name("tool_use"),
        }
        return GgufVocabulary(
            pieces=[vocab.token_to_bytes(token_id, 0, True) for token_id in token_ids],
            bos_token_id=vocab.token_bos() if vocab.token_bos() in token_ids else None,
            eos_token_id=vocab.token_eos() if vocab.token_eos() in token_ids else None,
            end_token_ids=list(filter(vocab.is_eog, token_ids)),
            control_token_ids=list(filter(vocab.is_control, token_ids)),
            adds_bos_token=vocab.get_add_bos(),
            adds_eos_token=vocab.get_add_eos(),
            chat_templates={name: source for name, source in templates.items() if source},
        )

    def tokenize_text(self, text: str, add_special_tokens: bool) -> list[int]:
        return self._vocab.tokenize(text, add_special_tokens, True)

    def load_weights(self, path: str, device: str, thread_count: int, can_repack: bool) -> WeightsDescription:
        self._weights = LoadedWeights(path, device, thread_count, can_repack)
        self._caches = defaultdict[int, SequenceCache](partial(SequenceCache, self._weights))  # by context id
        return self._weights.description

    def run_forward(self, context_id: int, operations: list[SequenceOperation], inputs: list[SequenceInput]) -> None:
        cache = self._caches[context_id]
        for name, sequence_id, argument in operations:
            if name == "fork":
                cache.fork_sequence(sequence_id, argument)
            elif name == "truncate":
                cache.truncate_sequence(sequence_id, argument)
            else:
                cache.free_sequence(sequence_id)
        cache.run_forward(inputs, self._send_logits)

    def free_context(self, context_id: int) -> None:
        if cache := self._caches.pop(context_id, None):
            cache.release_shards()


def _log_errors(level: int, text: str) -> None:
    if level == _LOG_LEVEL_ERROR:
        print(text, end="", file=sys.stderr, flush=True)
