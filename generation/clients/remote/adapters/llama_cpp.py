"""llama-server, through `/completion`, which takes token ids and returns them."""

import re
from collections.abc import Generator, Mapping
from dataclasses import replace
from types import MappingProxyType
from urllib.parse import urlencode

from samplerlab.generation.clients.remote.adapters.base import (
    JsonObject,
    ServerAdapter,
    compute_fingerprint,
    create_usage,
    parse_token_entries,
)
from samplerlab.generation.clients.remote.reply_builder import ReplyChunk
from samplerlab.generation.schemas.errors import ServerUnavailableError
from samplerlab.generation.schemas.server import ServerInfo, ServerPrompt, ServerToken

_FINISH_REASONS = {"eos": "eos", "word": "stop", "limit": "length"}
_IDENTIFYING_METADATA = ("vocab_type", "n_vocab", "n_ctx_train", "n_embd", "n_params", "size")
# The start of the ChatML template that the server substitutes if the file has none.
_FALLBACK_TEMPLATE_START = "{%- for message in messages -%}\n  {{- '<|im_start|>' + message.role + '\n'"
# Builds such as b9222 pass every output to a chat parser, which fails the request at a byte that is not UTF-8, as
# high temperatures produce. This parser reads nothing.
_EMPTY_PARSER_FIELDS = {"chat_parser": '{"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0}'}
_QUANTIZATION_NAME = re.compile(r"(?<![a-z\d])(I?Q\d(?:_[\dA-Z]{1,3}){1,2}|B?F16|F32|MXFP4)(?![a-z\d])", re.IGNORECASE)


class LlamaCppAdapter(ServerAdapter):
    engine, title, default_concurrency = "llama.cpp", "llama-server", 4
    can_tokenize = True
    _bos_token = ""
    _parser_fields: Mapping[str, str] = MappingProxyType({})

    def fetch_info(self) -> ServerInfo:
        properties, metadata, fingerprint = self._fetch_model_description()
        template, self._bos_token = properties.get("chat_template") or "", properties.get("bos_token") or ""
        quantization = _QUANTIZATION_NAME.search(_get_file_name(properties))
        return ServerInfo(
            model_id=self.model_id,
            fingerprint=fingerprint,
            version=properties.get("build_info", ""),
            precision=quantization[0].upper() if quantization else "",
            context_length=properties["default_generation_settings"].get("n_ctx") or None,
            vocab_size=metadata.get("n_vocab"),
            has_chat_template=bool(template) and not template.startswith(_FALLBACK_TEMPLATE_START),
            slot_count=properties.get("total_slots"),
        )

    def fetch_fingerprint(self) -> str:
        return self._fetch_model_description()[2]

    def tokenize_text(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        return list(self._post_json("tokenize", content=text, add_special=add_special_tokens)["tokens"])

    def prepare_prompt(self, prompt: ServerPrompt) -> ServerPrompt:
        if prompt.token_ids:
            return replace(prompt, text=self._post_json("detokenize", tokens=prompt.token_ids)["content"])
        text = prompt.text
        if prompt.messages:
            variables = dict(prompt.template_options)
            tools = {"tools": variables.pop("tools")} if "tools" in variables else {}
            reply = self._post_json("apply-template", messages=prompt.messages, chat_template_kwargs=variables, **tools)
            text = reply["prompt"]
        has_bos_token = bool(self._bos_token) and text.startswith(self._bos_token)
        token_ids = self.tokenize_text(text, add_special_tokens=not has_bos_token)
        return replace(prompt, text=text, token_ids=tuple(token_ids or self.tokenize_text(self._bos_token)))

    def stream_chunks(
        self, prompt: ServerPrompt, settings: JsonObject, seed: int, top_count: int
    ) -> Generator[ReplyChunk, None, None]:
        body = {"n_predict": -1, "stop": [], "post_sampling_probs": False} | settings
        body |= {"model": self.model_id, "prompt": prompt.token_ids, "seed": seed, "n_probs": top_count}
        try:
            yield from self._stream_body({**body, **self._parser_fields, "stream": True}, top_count)
        except ServerUnavailableError as error:
            if "Failed to parse input" in str(error):
                self._parser_fields = _EMPTY_PARSER_FIELDS  # for the retry, and for all later requests
            raise

    def _stream_body(self, body: JsonObject, top_count: int) -> Generator[ReplyChunk, None, None]:
        token_count = 0
        for event in self.connection.stream_events(f"{self.address.root_url}/completion", body):
            if event["stop"]:
                usage = create_usage(event["tokens_evaluated"], event["tokens_predicted"])
                is_context_full = event.get("truncated") and event["stop_type"] == "limit"
                reason = "context_full" if is_context_full else _FINISH_REASONS[event["stop_type"]]
                yield ReplyChunk(event["content"], finish_reason=reason, usage=usage)
                continue
            tokens = parse_token_entries(event.get("completion_probabilities"), top_count) or [
                ServerToken(event["content"].encode(), token_id=token_id) for token_id in event["tokens"]
            ]
            # The server sends no event for a token that ends inside a UTF-8 character.
            skipped_tokens = [ServerToken()] * (event["tokens_predicted"] - token_count - len(tokens))
            token_count = event["tokens_predicted"]
            yield ReplyChunk(event["content"], [*skipped_tokens, *map(_restore_piece, tokens)])

    def _fetch_model_description(self) -> tuple[JsonObject, JsonObject, str]:
        """Return the model's properties, its metadata and its fingerprint."""
        entry = self.fetch_model_entry()
        is_router = "status" in entry  # a router lists metadata only while the model is loaded
        if not is_router and entry.get("meta", {}) is None:
            error = ServerUnavailableError(f"{self.address.origin} is loading its model")
            error.is_outage = True
            raise error
        query = f"?{urlencode({'model': self.model_id})}" if is_router else ""
        properties, metadata = (
            self.connection.fetch_json(f"{self.address.root_url}/props{query}"),
            entry.get("meta") or {},
        )
        identity = [] if is_router else [metadata.get(name) for name in _IDENTIFYING_METADATA]
        fingerprint = compute_fingerprint(_get_file_name(properties), properties.get("chat_template"), identity)
        return properties, metadata, fingerprint

    def _post_json(self, route: str, **body: object) -> JsonObject:
        return self.connection.fetch_json(f"{self.address.root_url}/{route}", body | {"model": self.model_id})


def _get_file_name(properties: JsonObject) -> str:
    return re.split(r"[/\\]", properties.get("model_path", ""))[-1]


def _restore_piece(token: ServerToken) -> ServerToken:
    """Return `token` with the bytes that its top logprobs list for its id, if they list it.

    The server labels a sampled token with the text that it releases, which a partial stop string delays.
    """
    pieces = (item.piece for item in token.top_logprobs if item.token_id == token.token_id)
    return token._replace(piece=next(pieces, token.piece))
