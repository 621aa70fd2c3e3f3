"""Any OpenAI-style API, through `/chat/completions` for messages and `/completions` for plain text."""

import re
from collections.abc import Generator
from urllib.parse import urlsplit

from samplerlab.generation.clients.remote.adapters.base import (
    JsonObject,
    ServerAdapter,
    compute_fingerprint,
    create_token,
    create_usage,
    is_final_message_open,
    parse_token_entries,
)
from samplerlab.generation.clients.remote.reply_builder import AMBIGUOUS_STOP, ReplyChunk
from samplerlab.generation.schemas.errors import ModelChoiceError, ServerError
from samplerlab.generation.schemas.server import ServerInfo, ServerPrompt, ServerToken, TokenLogprob

_MAX_LEGACY_TOP_COUNT = 5
_NEUTRAL_VALUES = {"temperature": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
_OPTIONAL_FIELDS = ("seed", "stream_options")


class OpenAIAdapter(ServerAdapter):
    engine, title, default_concurrency = "openai", "OpenAI-style API", 8
    is_self_hosted = False
    _rejected_fields: frozenset[str] = frozenset()

    def fetch_info(self) -> ServerInfo:
        try:
            entry = self.fetch_model_entry()
        except ServerError as error:
            if not self.model_id or not (isinstance(error, ModelChoiceError) or error.status_code in (403, 404, 405)):
                raise
            entry = {}  # hosted APIs also accept names that they do not list, and some have no list
        if re.search(r"(^|\.)(openai|azure)\.com$", urlsplit(self.address.origin).hostname or ""):
            self._rejected_fields = frozenset({"max_tokens"})
        return ServerInfo(
            model_id=self.model_id,
            fingerprint=self.fetch_fingerprint(),
            context_length=entry.get("context_length") or entry.get("context_window"),
        )

    def fetch_fingerprint(self) -> str:
        return compute_fingerprint(self.model_id)

    def prepare_prompt(self, prompt: ServerPrompt) -> ServerPrompt:
        self.reject_token_ids(prompt)
        self.reject_template_options(prompt, ("reasoning_effort",))
        if is_final_message_open(prompt):
            raise ValueError(f"prompt: an {self.title} cannot continue an assistant message")
        return prompt

    def stream_chunks(
        self, prompt: ServerPrompt, settings: JsonObject, seed: int, top_count: int
    ) -> Generator[ReplyChunk, None, None]:
        """Request one completion of `prompt` with `settings`, and yield the chunks of its reply.

        If the server rejects a field by name, and its absence changes no distribution, the request is repeated without
        it.
        """
        body = settings | {"seed": seed} | dict(prompt.template_options)
        body["max_tokens"] = body.pop("max_completion_tokens", None)
        body = {name: value for name, value in body.items() if value not in (None, {})}
        top_count = top_count if prompt.messages else min(top_count, _MAX_LEGACY_TOP_COUNT)
        if not prompt.messages and "max_tokens" not in body:
            raise ValueError("max_tokens must be a number for plain text, because this API's default is 16")
        body = self.build_request_body(prompt, body, top_count)
        omittable_fields = {name for name, value in _NEUTRAL_VALUES.items() if body.get(name) == value}
        omittable_fields |= {*_OPTIONAL_FIELDS, *(["max_tokens"] if prompt.messages else [])}
        while True:
            omitted_fields = self._rejected_fields & omittable_fields
            sent_body = {name: value for name, value in body.items() if name not in omitted_fields}
            if "max_tokens" in omitted_fields and "max_tokens" in body:
                sent_body["max_completion_tokens"] = body["max_tokens"]
            try:
                yield from self.stream_body(sent_body, top_count)
                return
            except ServerError as error:
                named_fields = set(re.findall(r"\w+", str(error))) & omittable_fields & sent_body.keys()
                if "max_completion_tokens" not in str(error):
                    named_fields.discard("max_tokens")
                if error.status_code not in (400, 422) or not named_fields:
                    raise
                self._rejected_fields |= named_fields

    def build_request_body(self, prompt: ServerPrompt, fields: JsonObject, top_count: int) -> JsonObject:
        body = fields | {"model": self.model_id, "stream": True, "stream_options": {"include_usage": True}}
        if prompt.messages and not prompt.token_ids:
            return (
                body
                | {"messages": prompt.messages}
                | ({"logprobs": True, "top_logprobs": top_count} if top_count else {})
            )
        return body | {"prompt": prompt.token_ids or prompt.text} | ({"logprobs": top_count} if top_count else {})

    def stream_body(self, body: JsonObject, top_count: int) -> Generator[ReplyChunk, None, None]:
        route = "chat/completions" if "messages" in body else "completions"
        for event in self.connection.stream_events(f"{self.address.api_url}/{route}", body):
            choice, usage = (event.get("choices") or [{}])[0], event.get("usage") or {}
            delta = choice.get("delta") or choice.get("message") or {}
            yield ReplyChunk(
                choice.get("text") or delta.get("content") or delta.get("refusal") or "",
                parse_choice_tokens(choice, top_count),
                delta.get("reasoning_content") or delta.get("reasoning") or "",
                _parse_finish_reason(choice),
                create_usage(usage.get("prompt_tokens"), usage.get("completion_tokens")),
                event.get("model") or "",
            )


def parse_choice_tokens(choice: JsonObject, top_count: int) -> list[ServerToken]:
    """Parse the logprobs of a choice, in the format of either route."""
    logprobs = choice.get("logprobs") or {}
    if not (texts := logprobs.get("tokens")):
        return parse_token_entries(logprobs.get("content"), top_count)
    absent_values = [None] * len(texts)
    columns = (
        logprobs["token_logprobs"],
        choice.get("token_ids") or absent_values,
        logprobs.get("top_logprobs") or absent_values,
    )
    tokens = []
    for text, logprob, token_id, top_logprobs in zip(texts, *columns, strict=True):
        candidates = [TokenLogprob(key.encode(errors="replace"), value) for key, value in (top_logprobs or {}).items()]
        # The map also holds the sampled token, whatever its rank. Tokens with equal text share one key, so the map
        # can be short; if the sampled token is then the least likely, it may be far below the others.
        if len(candidates) > 1 and logprob is not None and logprob <= min(item.logprob for item in candidates):
            candidates = [item for item in candidates if item.logprob > logprob] or candidates
        tokens.append(create_token(text.encode(errors="replace"), logprob, token_id, candidates, top_count))
    return tokens


def _parse_finish_reason(choice: JsonObject) -> str | None:
    """Return the finish reason of `choice`, or None if it is unfinished or aborted.

    vLLM and SGLang name the stop that matched. Without that, an EOS token and a stop string are both AMBIGUOUS_STOP.
    """
    match choice.get("finish_reason"):
        case None | "" | "abort" | "error":
            return None
        case "length" | "max_tokens" | "model_length":
            return "length"
        case "content_filter":
            return "filtered"
        case _ if "stop_reason" in choice:
            return "eos" if choice["stop_reason"] is None else "stop"
        case _ if "matched_stop" in choice:
            return "stop" if isinstance(choice["matched_stop"], str) else "eos"
    return AMBIGUOUS_STOP
