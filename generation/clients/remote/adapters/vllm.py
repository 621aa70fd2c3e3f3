"""vLLM. Prompts are tokenized first and sent to `/v1/completions`, where no parser edits the output."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from math import inf

from samplerlab.generation.clients.remote.adapters.base import (
    JsonObject,
    compute_fingerprint,
    create_token,
    is_final_message_open,
)
from samplerlab.generation.clients.remote.adapters.openai import OpenAIAdapter
from samplerlab.generation.clients.remote.reply_builder import ReplyChunk
from samplerlab.generation.schemas.server import ServerInfo, ServerPrompt, ServerToken, TokenLogprob, TokenUsage
from samplerlab.generation.tokenization.chat_template import has_known_chat_markup

_PROBE_MESSAGES = ({"role": "user", "content": "Hello"},)


class VllmAdapter(OpenAIAdapter):
    engine, title, default_concurrency = "vllm", "vLLM", 32
    is_self_hosted = True
    _can_tokenize_messages = False
    _context_length: int | None = None

    def fetch_info(self) -> ServerInfo:
        entry = self.fetch_model_entry()
        self._context_length = entry.get("max_model_len")
        url = f"{self.address.root_url}/tokenize"  # a proxy may expose only /v1
        self.can_tokenize = self.can_score = "tokens" in self.connection.find_json(
            url, {"model": self.model_id, "prompt": "Hello"}
        )
        body = {"model": self.model_id, "messages": _PROBE_MESSAGES}
        self._can_tokenize_messages = self.can_tokenize and "tokens" in self.connection.find_json(url, body)
        return ServerInfo(
            model_id=self.model_id,
            fingerprint=compute_fingerprint(self.model_id, entry.get("root")),
            version=self.fetch_version(),
            context_length=self._context_length,
            has_chat_template=self._can_tokenize_messages or self._can_answer_messages(),
        )

    def fetch_version(self) -> str:
        return str(self.connection.find_json(f"{self.address.root_url}/version").get("version", ""))

    def _can_answer_messages(self) -> bool:
        body = {"model": self.model_id, "messages": _PROBE_MESSAGES, "max_tokens": 1}
        return bool(self.connection.find_json(f"{self.address.api_url}/chat/completions", body))

    def fetch_fingerprint(self) -> str:
        return compute_fingerprint(self.model_id, self.fetch_model_entry().get("root"))

    def tokenize_text(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        if not self.can_tokenize:
            return super().tokenize_text(text)
        return list(self._post_json("tokenize", prompt=text, add_special_tokens=add_special_tokens)["tokens"])

    def prepare_prompt(self, prompt: ServerPrompt) -> ServerPrompt:
        if not (self._can_tokenize_messages if prompt.messages else self.can_tokenize):
            return prompt
        if prompt.messages:
            token_ids = self._post_json("tokenize", messages=prompt.messages, **_build_chat_fields(prompt))["tokens"]
        elif not (token_ids := prompt.token_ids):
            token_ids = self.tokenize_text(prompt.text, add_special_tokens=True)
            if has_known_chat_markup(prompt.text) and token_ids[:1] == token_ids[1:2]:  # it has its own BOS token
                token_ids = token_ids[1:]
            return replace(prompt, token_ids=tuple(token_ids))
        reply = self._post_json("detokenize", tokens=token_ids, skip_special_tokens=False)
        return replace(prompt, text=reply.get("prompt") or reply.get("text") or "", token_ids=tuple(token_ids))

    def stream_chunks(
        self, prompt: ServerPrompt, settings: JsonObject, seed: int, top_count: int
    ) -> Generator[ReplyChunk, None, None]:
        # An explicit null lifts the default limit of 16 tokens.
        fields: JsonObject = {"max_tokens": None} | settings | {"seed": seed, "skip_special_tokens": False}
        if prompt.messages and not prompt.token_ids:
            fields |= _build_chat_fields(prompt)
        elif self.engine == "vllm":
            fields["return_token_ids"] = True
        free_count = self._context_length - len(prompt.token_ids) if self._context_length and prompt.token_ids else inf
        if is_context_limited := free_count < (fields["max_tokens"] or 0):  # the server would reject the request
            fields["max_tokens"] = free_count
        for chunk in self.stream_body(self.build_request_body(prompt, fields, top_count), top_count):
            is_full = is_context_limited and chunk.finish_reason == "length"
            yield chunk._replace(finish_reason="context_full") if is_full else chunk

    def score_tokens(self, token_ids: Sequence[int], top_count: int) -> tuple[list[ServerToken], TokenUsage]:
        reply = self.fetch_prompt_echo(token_ids, prompt_logprobs=top_count)
        tokens = []
        for token_id, entries in zip(token_ids[1:], reply["choices"][0]["prompt_logprobs"][1:], strict=True):
            candidates = {
                int(key): TokenLogprob((entry.get("decoded_token") or "").encode(), entry["logprob"], int(key))
                for key, entry in entries.items()
            }
            token = create_token(*candidates[token_id], list(candidates.values()), top_count)
            tokens.append(token._replace(rank=entries[str(token_id)].get("rank")))
        return tokens, TokenUsage(len(token_ids), 1, 1)

    def fetch_prompt_echo(self, token_ids: Sequence[int], **fields: object) -> JsonObject:
        body = {"model": self.model_id, "prompt": list(token_ids), "max_tokens": 1, "temperature": 1.0, **fields}
        return self.connection.fetch_json(f"{self.address.api_url}/completions", body)

    def _post_json(self, route: str, **body: object) -> JsonObject:
        return self.connection.fetch_json(f"{self.address.root_url}/{route}", body | {"model": self.model_id})


def _build_chat_fields(prompt: ServerPrompt) -> JsonObject:
    variables, is_open = dict(prompt.template_options), is_final_message_open(prompt)
    tools = {"tools": variables.pop("tools")} if "tools" in variables else {}
    return {
        "chat_template_kwargs": variables,
        "continue_final_message": is_open,
        "add_generation_prompt": not is_open,
    } | tools
