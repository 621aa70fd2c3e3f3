"""Encodes prompts for a GGUF model as llama-server does: llama.cpp's tokenizer, and the file's chat template."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from samplerlab.generation.backends.llama_cpp.messages import GgufVocabulary
from samplerlab.generation.backends.llama_cpp.worker_process import LlamaCppWorker
from samplerlab.generation.tokenization.chat_template import ChatMessage
from samplerlab.generation.tokenization.prompt_encoder import TemplatePromptEncoder
from samplerlab.generation.tokenization.token_bytes import create_exact_encoder
from samplerlab.samplers.vocabulary import Vocabulary

_DATE_VARIABLES = {"date_string": "%d %b %Y", "datetime": "%b %d %Y"}  # llama-server sets these to the current date
_PROBE = "5c1e9a7f3"


class GgufTokenizer:
    """The part of a transformers tokenizer's interface that `TemplatePromptEncoder` uses."""

    def __init__(self, worker: LlamaCppWorker, vocabulary: GgufVocabulary) -> None:
        self._worker = worker
        self.bos_token, self.eos_token = (
            "" if token_id is None else vocabulary.pieces[token_id].decode(errors="replace")
            for token_id in (vocabulary.bos_token_id, vocabulary.eos_token_id)
        )
        self._templates = {name: _define_dates(source) for name, source in vocabulary.chat_templates.items()}
        self.chat_template = self._templates if len(self._templates) > 1 else self.get_chat_template()

    def encode(self, text: str, *, add_special_tokens: bool, verbose: bool) -> list[int]:
        return self._worker.call_method("tokenize_text", text, add_special_tokens)

    def get_chat_template(self, tools: Any = None) -> str | None:
        names = ("tool_use", "default") if tools else ("default", "tool_use")
        return next((self._templates[name] for name in names if name in self._templates), None)

    def apply_chat_template(
        self,
        conversation: Sequence[ChatMessage],
        *,
        tokenize: bool,
        add_generation_prompt: bool,
        continue_final_message: bool,
        chat_template: str | None = None,
        return_assistant_tokens_mask: bool = False,  # named so that a template option cannot set it
        **variables: Any,
    ) -> str:
        """Render `conversation` with the adjustments that llama-server makes to messages and variables."""
        source = chat_template or self.get_chat_template(variables.get("tools")) or ""
        messages = [dict(message) for message in conversation]
        if "<|channel|>" not in source:  # only gpt-oss has a developer role
            messages = [m | {"role": "system"} if m["role"] == "developer" else m for m in messages]
        if len(messages) > 1 and messages[0]["role"] == "system" and not _has_system_role(source):
            system, first, *rest = messages
            messages = [first | {"content": f"{system['content']}\n{first['content']}"}, *rest]
        prefill = messages.pop()["content"] if continue_final_message and len(messages) > 1 else ""
        defaults = {"bos_token": self.bos_token, "eos_token": self.eos_token, "enable_thinking": True}
        return _render_template(source, messages, defaults | variables) + prefill


class GgufPromptEncoder(TemplatePromptEncoder):
    def __init__(self, worker: LlamaCppWorker, vocabulary: GgufVocabulary) -> None:
        self.worker, self._vocabulary = worker, vocabulary
        encode = create_exact_encoder(vocabulary.pieces, self.tokenize_text)
        vocab = Vocabulary(vocabulary.pieces, encode, vocabulary.end_token_ids, vocabulary.control_token_ids)
        super().__init__(GgufTokenizer(worker, vocabulary), vocab, vocabulary.bos_token_id)

    def _tokenize_chat(self, text: str) -> list[int]:
        """Return the token ids of the rendered chat `text`, with BOS and EOS tokens if the GGUF file asks for them.

        Those that the template wrote are not repeated.
        """
        if self._vocabulary.adds_bos_token:
            text = text.removeprefix(self._tokenizer.bos_token)
        if self._vocabulary.adds_eos_token:
            text = text.removesuffix(self._tokenizer.eos_token)
        return self.tokenize_text(text, add_special_tokens=True)


def _define_dates(source: str) -> str:
    """Define the date variables that `source` reads through `strftime_now`, so that a run can pin the date."""
    definitions = [
        f"{{% set {name} = {name} | default(strftime_now('{date_format}')) %}}\n"
        for name, date_format in _DATE_VARIABLES.items()
        if re.search(rf"\b{name}\b", source)
    ]
    return "".join(definitions) + source


@cache
def _has_system_role(source: str) -> bool:
    messages = [{"role": "system", "content": _PROBE}, {"role": "user", "content": "Hi"}]
    try:
        return _PROBE in _render_template(source, messages, {"bos_token": "", "eos_token": ""})
    except Exception:  # a template can raise anything
        return False


def _render_template(source: str, messages: list[Any], variables: dict[str, Any]) -> str:
    from transformers.utils.chat_template_utils import render_jinja_template

    return render_jinja_template([messages], chat_template=source, add_generation_prompt=True, **variables)[0][0]
