"""Sends the requests of a check: it finds positions in generated texts, and draws tokens at them.

A *position* is a prompt after which the next token is sampled, and its *context* is the top logprobs and the preceding
tokens there. A *draw* is one sample, stored as its context and its *category*: the token's index among the top
logprobs, or `top_count` for any other token.
"""

import random
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from math import exp
from typing import Any

import numpy as np

from samplerlab.analysis.server_check.predictions import FloatArray, StepContext, get_token_key, is_special_piece
from samplerlab.generation.clients.remote.model import RemoteModel
from samplerlab.generation.schemas.options import PromptOptions
from samplerlab.generation.schemas.server import LogprobsStage, ServerPrompt, ServerReply, ServerToken
from samplerlab.samplers.chain import Chain
from samplerlab.samplers.vocabulary import Vocabulary

# The short texts leave few prompt tokens unknown if the server does not tokenize. The others contain repeated phrases.
TEXT_PROMPTS = ("Once", "1.", "My", "Q:", "red fish, blue fish, red fish, old fish, red fish,", "a b c d a b c e a b c")
_SUBJECTS = "color animal city fruit verb metal sport planet language river tool emotion number name tree job"
CHAT_PROMPTS = tuple(f"Reply with one random {subject} and nothing else." for subject in _SUBJECTS.split())
TEXT_LENGTH, NEUTRAL_ATTEMPT_COUNT = 32, 3
_LLAMA_CPP_TOP_COUNT = 64
_MAX_SPECIAL_MASS = 0.3  # draws of special tokens are wasted

type Draw = tuple[StepContext, int | None]  # the category is None for a special token


@dataclass(eq=False)
class Position:
    prompt: ServerPrompt
    context: StepContext
    prompt_token_count: int | None = None  # if the server tokenizes `prompt.text` as it generated it
    is_confirmed: bool = False  # whether `context` comes from a request for `prompt` itself


class PositionSampler:
    """Finds positions and draws tokens on the server of `model`.

    Each draw requests `chain`, or no sampling settings if it is None. `needs_history` says that a stage depends on the
    preceding tokens.
    """

    def __init__(self, model: RemoteModel, chain: Chain | None, seed: int, *, needs_history: bool) -> None:
        self._model, self._client, self._random = model, model.client, random.Random(seed)
        self._chain, self._needs_history = chain, needs_history
        self.uses_ids = has_full_logprobs(model)
        self.top_count = _LLAMA_CPP_TOP_COUNT if self.uses_ids else self._client.max_top_count
        self.has_raw_logprobs = self._client.logprobs_stage is LogprobsStage.RAW
        self.is_plain_text = self._client.adapter.is_self_hosted and self._client.adapter.supports_plain_text
        self.vocab: Vocabulary | None = None  # set by `fetch_vocabulary`
        self._default_logprobs: FloatArray | None = None  # stands in for a position's own until it is confirmed
        self._draw_settings = {length: self._build_settings(length) for length in (1, TEXT_LENGTH)}
        self._neutral_settings = {n: self._client.export_settings(Chain(), max_tokens=n) for n in (1, TEXT_LENGTH)}
        self._contexts: dict[Hashable, StepContext] = {}

    def prepare_prompt(self, text: str) -> ServerPrompt:
        return self._model.encoder.create_server_prompt(text, PromptOptions(chat=not self.is_plain_text))

    def fetch_vocabulary(self, prompt: ServerPrompt) -> None:
        """Request the logprobs of the whole vocabulary after `prompt`, and set `vocab` from their tokens.

        Contexts that are created afterwards have `full_logprobs`.
        """
        size = self._client.info.vocab_size or 2**20
        if (token := self._fetch_neutral_token(prompt, size)) is None:
            raise ValueError(f"{self._client.adapter.title} gives no logprobs for the token after the first prompt")
        pieces = {item.token_id or 0: item.piece for item in token.top_logprobs}
        size = self._client.info.vocab_size or max(pieces) + 1
        self.vocab = Vocabulary([pieces.get(token_id, b"") for token_id in range(size)], self._client.tokenize_text)
        self._default_logprobs = _to_dense_logprobs(token, size)

    def find_positions(self, prompt: ServerPrompt) -> Iterator[Position]:
        """Generate a text with no stage active, and yield the position of each token that can start a request."""
        settings = self._neutral_settings[TEXT_LENGTH if self.is_plain_text else 1]
        reply = self._request_reply(prompt, settings, self._create_seed())
        for tokens, context, _ in self._iter_steps(prompt, reply):
            text = prompt.text + b"".join(token.piece or b"" for token in tokens).decode()
            ids = [token.token_id for token in tokens if token.token_id is not None]
            has_ids = bool(prompt.token_ids) and len(ids) == len(tokens)
            next_prompt = replace(prompt, text=text, token_ids=(*prompt.token_ids, *ids) if has_ids else ())
            context = replace(context, prompt_keys=context.prompt_keys + context.output_keys, output_keys=())
            is_retokenized = self._needs_history and not has_ids and reply.usage is not None
            token_count = reply.usage.prompt_tokens + len(tokens) if reply.usage and is_retokenized else None
            yield Position(next_prompt, context, token_count)

    def confirm_position(self, position: Position) -> bool:
        """Replace the context of `position` by the one that its prompt gives. Return whether it can be used."""
        top_count = len(self.vocab) if self.vocab else self.top_count
        token = self._fetch_neutral_token(position.prompt, top_count, position.prompt_token_count)
        if token is None or _sum_special_mass(token) > _MAX_SPECIAL_MASS:
            return False
        full_logprobs = _to_dense_logprobs(token, top_count) if self.vocab else None
        top_logprobs = token.top_logprobs[: self.top_count]
        position.context = replace(position.context, top_logprobs=top_logprobs, full_logprobs=full_logprobs)
        position.is_confirmed = True
        return True

    def draw_tokens(self, position: Position, count: int) -> list[Draw]:
        """Request one token `count` times. A self-hosted server gets one request at a time, for its prompt cache."""
        seeds = [self._create_seed() for _ in range(count)]
        with ThreadPoolExecutor(1 if self._client.adapter.is_self_hosted else self._client.concurrency) as executor:
            replies = executor.map(lambda s: self._request_reply(position.prompt, self._draw_settings[1], s), seeds)
            return [self._parse_draw(position.context, reply) for reply in replies]

    def draw_text(self, prompt: ServerPrompt) -> list[Draw]:
        """Return each step of one text as a draw, for stages that count only the output. Needs `has_raw_logprobs`."""
        reply = self._request_reply(prompt, self._draw_settings[TEXT_LENGTH], self._create_seed())
        steps = self._iter_steps(prompt, reply)
        return [(context, self._find_category(context, token)) for _, context, token in steps]

    def _iter_steps(
        self, prompt: ServerPrompt, reply: ServerReply
    ) -> Iterator[tuple[Sequence[ServerToken], StepContext, ServerToken]]:
        """Yield the earlier tokens, the context and the token of each usable step of `reply`."""
        prompt_bytes = f" {prompt.text}".encode()  # SentencePiece adds the space
        for index, token in enumerate(reply.tokens):
            if not token.top_logprobs:
                return
            output_keys = tuple(get_token_key(item, uses_ids=self.uses_ids) for item in reply.tokens[:index])
            # Without ids, a listed token whose text occurs in the prompt may or may not be one of its tokens.
            is_ambiguous = not self.uses_ids and any(item.piece in prompt_bytes for item in token.top_logprobs)
            if _sum_special_mass(token) <= _MAX_SPECIAL_MASS and not (self._needs_history and is_ambiguous):
                prompt_keys = prompt.token_ids if self.uses_ids else ()
                context = StepContext(token.top_logprobs, prompt_keys, output_keys, self._default_logprobs)
                yield reply.tokens[:index], context, token
            if is_special_piece(token.piece or b""):
                return

    def _parse_draw(self, context: StepContext, reply: ServerReply) -> Draw:
        if not reply.tokens:
            return context, None
        token = reply.tokens[0]
        if self.has_raw_logprobs and token.top_logprobs:  # batching and the prompt cache change them between requests
            drawn_context = replace(context, top_logprobs=token.top_logprobs)
            context = self._contexts.setdefault((context, token.top_logprobs), drawn_context)
        return context, self._find_category(context, token)

    def _find_category(self, context: StepContext, token: ServerToken) -> int | None:
        """Return the index of `token` among the listed tokens, or `top_count`. Two tokens can have the same bytes."""
        if is_special_piece(token.piece or b""):
            return None
        key, has_logprob = get_token_key(token, uses_ids=self.uses_ids), self.has_raw_logprobs and token.logprob
        for index, item in enumerate(context.top_logprobs):
            has_same_logprob = not has_logprob or abs(item.logprob - (token.logprob or 0)) < 1e-3
            if get_token_key(item, uses_ids=self.uses_ids) == key and has_same_logprob:
                return index
        return self.top_count

    def _build_settings(self, max_tokens: int) -> dict[str, Any]:
        if self._chain is not None:
            return self._client.export_settings(self._chain, max_tokens=max_tokens)
        settings = self._client.export_settings(Chain(), max_tokens=max_tokens)
        return _subtract_fields(settings, self._client.export_settings(Chain()))

    def _fetch_neutral_token(
        self, prompt: ServerPrompt, top_count: int, prompt_token_count: int | None = None
    ) -> ServerToken | None:
        for _ in range(NEUTRAL_ATTEMPT_COUNT):  # a server may not describe an EOS token or a partial character
            reply = self._request_reply(prompt, self._neutral_settings[1], self._create_seed(), top_count)
            if reply.usage and prompt_token_count not in (None, reply.usage.prompt_tokens):
                break
            if reply.tokens and reply.tokens[0].top_logprobs:
                return reply.tokens[0]
        return None

    def _request_reply(
        self, prompt: ServerPrompt, settings: dict[str, Any], seed: int, top_count: int | None = None
    ) -> ServerReply:
        top_count = top_count or self.top_count
        return self._client.fetch_completion(prompt, settings, seed=seed, top_count=top_count, is_interactive=True)

    def _create_seed(self) -> int:
        return self._random.randrange(1, 2**31)


def has_full_logprobs(model: RemoteModel) -> bool:
    """Return whether the server of `model` gives any number of logprobs, each with its token id."""
    return model.client.adapter.engine == "llama.cpp"


def _sum_special_mass(token: ServerToken) -> float:
    return sum(exp(item.logprob) for item in token.top_logprobs[:_LLAMA_CPP_TOP_COUNT] if is_special_piece(item.piece))


def _to_dense_logprobs(token: ServerToken, vocab_size: int) -> FloatArray:
    logprobs = np.full(vocab_size, -np.inf)
    logprobs[[item.token_id or 0 for item in token.top_logprobs]] = [item.logprob for item in token.top_logprobs]
    return logprobs


def _subtract_fields(fields: dict[str, Any], removed: dict[str, Any]) -> dict[str, Any]:
    """Return `fields` without the values that `removed` also has, at any depth."""
    return {
        name: _subtract_fields(value, removed.get(name, {})) if isinstance(value, dict) else value
        for name, value in fields.items()
        if value != removed.get(name)
    }
