"""The interface of an adapter, and the logic that all engines share."""

import json
from collections.abc import Generator, Mapping, Sequence
from difflib import get_close_matches
from hashlib import sha256
from typing import Any, ClassVar

from samplerlab.generation.clients.remote.connection import ServerConnection
from samplerlab.generation.clients.remote.reply_builder import ReplyChunk
from samplerlab.generation.schemas.errors import ModelChoiceError, UnsupportedChainError
from samplerlab.generation.schemas.server import ServerInfo, ServerPrompt, ServerToken, TokenLogprob, TokenUsage
from samplerlab.samplers.chain import Chain
from samplerlab.samplers.presets.exporter.api import export_preset, needs_vocabulary
from samplerlab.samplers.vocabulary import Vocabulary

JsonObject = dict[str, Any]
_MAX_LISTED_MODEL_COUNT = 12
_MIN_LOGPROB = -9999.0  # what OpenAI-style servers send for negative infinity


class ServerAdapter:
    """Speaks one engine's protocol. A method makes its requests once; `RemoteClient` retries."""

    engine: ClassVar[str]  # an item of ENGINE_NAMES
    title: ClassVar[str]
    default_concurrency: ClassVar[int]
    is_self_hosted: ClassVar[bool] = True  # requests are free, and the model can be replaced at any time
    supports_plain_text: ClassVar[bool] = True
    supports_seed: ClassVar[bool] = True
    can_tokenize = False
    can_score = False

    def __init__(self, connection: ServerConnection) -> None:
        self.connection, self.address = connection, connection.address
        self.profile_name = self.engine  # of the exporter's profile that matches the sampler
        self.model_id = self.address.model_id  # `fetch_info` resolves it
        self.model_ids: tuple[str, ...] = ()  # all that the server lists
        self.has_model_changed = False  # whether a request has found another model, so that it must be loaded again

    def fetch_info(self) -> ServerInfo:
        """Select the model and describe it. Raise ModelChoiceError if the address selects none."""
        raise NotImplementedError

    def fetch_fingerprint(self) -> str:
        """Return the current `ServerInfo.fingerprint`. Raise ModelChoiceError if the model is gone."""
        raise NotImplementedError

    def prepare_prompt(self, prompt: ServerPrompt) -> ServerPrompt:
        """Return `prompt` with its token ids if the server can tokenize it. Raise ValueError if it cannot be sent."""
        raise NotImplementedError

    def stream_chunks(
        self, prompt: ServerPrompt, settings: JsonObject, seed: int, top_count: int
    ) -> Generator[ReplyChunk, None, None]:
        """Request one completion, with `settings` from `export_settings`. A `top_count` of 0 requests no logprobs."""
        raise NotImplementedError

    def tokenize_text(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        raise ValueError(f"{self.title} at {self.address.origin} does not tokenize text, so token ids are unknown")

    def score_tokens(self, token_ids: Sequence[int], top_count: int) -> tuple[list[ServerToken], TokenUsage]:
        """Return the raw logprobs of `token_ids[1:]`."""
        raise NotImplementedError

    def export_settings(self, chain: Chain, options: Mapping[str, Any]) -> JsonObject:
        """Return the request fields for `chain` and `options`, or raise UnsupportedChainError with every loss."""
        # `allow` matches text against every token's bytes, and no server lists those.
        has_vocab = self.can_tokenize and needs_vocabulary(chain) and "allow" not in (s.name for s in chain.stages)
        vocab = Vocabulary([], self.tokenize_text) if has_vocab else None
        export = export_preset(chain, self.profile_name, "json", options=options, vocab=vocab)
        if export.losses:
            raise self.create_chain_error(chain, " ".join(export.losses))
        settings: JsonObject = json.loads(export.text)
        return settings

    def create_chain_error(self, chain: Chain, reason: str) -> UnsupportedChainError:
        return UnsupportedChainError(f"{self.title} cannot run {str(chain)[:200] or 'this request'} exactly. {reason}")

    def reject_token_ids(self, prompt: ServerPrompt) -> None:
        if prompt.token_ids:
            raise ValueError(f"prompt: {self.title} takes text or messages, not token ids")

    def reject_template_options(self, prompt: ServerPrompt, supported_names: Sequence[str]) -> None:
        for name in prompt.template_options.keys() - set(supported_names):
            raise ValueError(f"template_options: {self.title} takes only {' and '.join(supported_names)}, not {name}")

    def select_entry(self, entries: Mapping[str, JsonObject], aliases: Mapping[str, str] | None = None) -> JsonObject:
        """Set `model_id` and return its entry. `aliases` maps other names to keys of `entries`."""
        self.model_ids = tuple(entries)
        model_id = self.model_id or (next(iter(entries)) if len(entries) == 1 else "")
        spellings = {**(aliases or {}), **{name: name for name in entries}}
        matches = {name for spelling, name in spellings.items() if spelling.lower() == model_id.lower()}
        if (model_id := matches.pop() if len(matches) == 1 else spellings.get(model_id, "")) in entries:
            self.model_id = model_id
            return entries[model_id]
        names = list(dict.fromkeys([*get_close_matches(self.model_id, entries), *entries]))
        listed_names = ", ".join(names[:_MAX_LISTED_MODEL_COUNT]) + ", …" * (len(names) > _MAX_LISTED_MODEL_COUNT)
        if not entries:
            message = f"{self.address.origin} lists no models"
        elif self.model_id:
            message = f"{self.address.origin} has no model {self.model_id[:100]}. It has {listed_names}"
        else:
            example = f"{self.address}#{names[0]}"
            message = f"{self.address.origin} has {len(names):,} models: {listed_names}. Name one, as in {example}"
        error = ModelChoiceError(message)
        error.model_ids = self.model_ids
        raise error

    def fetch_model_entry(self) -> JsonObject:
        """Return the selected model's entry in the OpenAI-style model list."""
        entries = self.connection.fetch_json(f"{self.address.api_url}/models").get("data") or ()
        aliases = {alias: entry["id"] for entry in entries for alias in entry.get("aliases") or ()}
        return self.select_entry({entry["id"]: entry for entry in entries}, aliases)


def compute_fingerprint(*values: object) -> str:
    return sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def create_usage(prompt_tokens: int | None, output_tokens: int | None) -> TokenUsage | None:
    return None if output_tokens is None else TokenUsage(prompt_tokens or 0, output_tokens, 1)


def is_final_message_open(prompt: ServerPrompt) -> bool:
    """Whether the model is to continue the last message of `prompt`, instead of starting a new one."""
    return bool(prompt.messages) and prompt.messages[-1]["role"] == "assistant"


def create_token(
    piece: bytes, logprob: float | None, token_id: int | None, candidates: Sequence[TokenLogprob], top_count: int
) -> ServerToken:
    """Return the `ServerToken` of `piece`, with the `top_count` most likely `candidates` as its top logprobs.

    Its rank is known only if it is one of them.
    """
    finite_candidates = (item for item in candidates if item.logprob is not None and item.logprob > _MIN_LOGPROB)
    top_logprobs = tuple(sorted(finite_candidates, key=lambda item: -item.logprob)[:top_count])
    if logprob is None or logprob <= _MIN_LOGPROB:
        return ServerToken(piece, None, token_id, top_logprobs)
    is_listed = bool(top_logprobs) and logprob >= top_logprobs[-1].logprob
    rank = 1 + sum(item.logprob > logprob for item in top_logprobs) if is_listed else None
    return ServerToken(piece, logprob, token_id, top_logprobs, rank)


def parse_token_entries(entries: Sequence[JsonObject] | None, top_count: int) -> list[ServerToken]:
    """Parse logprobs in the format of OpenAI's chat route, which llama-server and Ollama also use."""
    return [
        create_token(*_parse_entry(entry), list(map(_parse_entry, entry.get("top_logprobs") or ())), top_count)
        for entry in entries or ()
    ]


def _parse_entry(entry: JsonObject) -> TokenLogprob:
    piece = bytes(entry["bytes"]) if entry.get("bytes") else entry["token"].encode(errors="replace")
    return TokenLogprob(piece, entry["logprob"], entry.get("id"))
