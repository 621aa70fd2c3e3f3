"""The `Model` of a server, and its prompt encoder."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from samplerlab.generation.clients.remote.client import RemoteClient
from samplerlab.generation.clients.remote.reply_builder import align_tokens
from samplerlab.generation.model import Model
from samplerlab.generation.schemas.capability import Capability
from samplerlab.generation.schemas.options import PromptOptions
from samplerlab.generation.schemas.request import EncodedPrompt
from samplerlab.generation.schemas.server import ServerPrompt, ServerReply, ServerToken
from samplerlab.generation.tokenization.chat_template import has_known_chat_markup, validate_messages
from samplerlab.generation.tokenization.prompt_encoder import (
    Prompt,
    PromptEncoder,
    classify_prompt,
    validate_prompt_text,
    validate_template_options,
)
from samplerlab.samplers.chain import Chain
from samplerlab.samplers.parsing.parameters import validate_token_ids

UNKNOWN_CONTEXT_LENGTH = 2**20  # the server enforces its own


class ServerPromptEncoder(PromptEncoder):
    """Leaves the chat template and tokenization to the server, which uses its own clock for `template_date`."""

    def __init__(self, client: RemoteClient) -> None:
        super().__init__(client.vocab)
        self._client = client

    @property
    def has_chat_template(self) -> bool:
        return self._client.info.has_chat_template

    def encode_prompt(self, prompt: Prompt, options: PromptOptions | None = None) -> list[int]:
        if token_ids := self.create_server_prompt(prompt, options).token_ids:
            return list(token_ids)
        raise ValueError(f"{self._client.adapter.title} does not tokenize this prompt, so its token ids are unknown")

    def create_server_prompt(self, prompt: Prompt, options: PromptOptions | None = None) -> ServerPrompt:
        return self._client.prepare_prompt(self._parse_prompt(prompt, options or PromptOptions()))

    def _parse_prompt(self, prompt: Prompt, options: PromptOptions) -> ServerPrompt:
        has_template = self.has_chat_template or options.chat is True  # which accepts the server's fallback template
        kind, value = classify_prompt(prompt, options, has_template, has_known_chat_markup)
        if kind == "token_ids":
            return ServerPrompt(token_ids=tuple(validate_token_ids("prompt", value, self._client.info.vocab_size)))
        if kind != "messages":
            validate_prompt_text(value)
            return ServerPrompt(value)
        validate_messages(value)
        messages, variables = [dict(message) for message in value], validate_template_options(options.template_options)
        validate_prompt_text("".join(str(message.get("content")) for message in messages))
        if isinstance(messages[0].get("tools"), list):
            variables["tools"] = [*(variables.get("tools") or ()), *messages[0].pop("tools")]
        if len(messages) > 1 and messages[-1] == {"role": "assistant", "content": ""}:
            messages.pop()
        return ServerPrompt(messages=tuple(messages), template_options=variables)


class RemoteModel(Model):
    """A model on a server. It has no logits and no list of tokens; `client.capabilities` says what it has."""

    client: RemoteClient
    encoder: ServerPromptEncoder
    is_remote = True

    def __init__(self, client: RemoteClient) -> None:
        super().__init__(
            name=str(client.address),
            path=None,
            encoder=ServerPromptEncoder(client),
            client=client,
            device=torch.device("meta"),
            dtype=torch.float32,
            context_length=client.info.context_length or UNKNOWN_CONTEXT_LENGTH,
        )

    def __repr__(self) -> str:
        return f"<Model {self.client.info.model_id} on {self.device_name} at {self.client.address.origin}>"

    @property
    def device_name(self) -> str:
        return f"{self.client.adapter.title} {self.client.info.version}".strip()

    @property
    def dtype_name(self) -> str:
        return self.client.info.precision or "unreported precision"

    def format_description(self) -> str:
        """Return one sentence on the model, the engine and its logprobs."""
        origin = "as specified" if self.client.address.engine else "detected"
        stage = self.client.logprobs_stage.description
        return f"{self.client.info.model_id} runs on {self.device_name} ({origin}), which gives {stage}."

    def fork_usage_counter(self, on_wait: Callable[[], None] | None = None) -> RemoteModel:
        """Return this model on a view of its client; see `RemoteClient.create_view`."""
        model = RemoteModel(self.client.create_view(on_wait))
        model.name = self.name
        return model

    def describe_text(self, prompt_token_ids: Sequence[int], text: str, max_tokens: int | None = None) -> ServerReply:
        """Return `text` as if it were a reply, with the logprobs and tokens that the server can give for it.

        It is cut to `max_tokens` if the server tokenizes. It is scored if there are also `prompt_token_ids`.
        """
        client = self.client
        token_ids = client.tokenize_text(text) if Capability.TOKENIZATION in client.capabilities else []
        if is_cut := len(token_ids) > (max_tokens or len(token_ids)):
            text = client.detokenize_tokens(token_ids := token_ids[:max_tokens])
        tokens = [ServerToken(token_id=token_id) for token_id in token_ids]
        if token_ids and prompt_token_ids and Capability.PROMPT_LOGPROBS in client.capabilities:
            tokens = client.score_tokens(prompt_token_ids, token_ids)
        return ServerReply(text, tuple(tokens), align_tokens(text, tokens), "length" if is_cut else "eos")

    def prepare_prompt(self, prompt: Prompt, options: PromptOptions | None = None) -> EncodedPrompt:
        server_prompt = self.encoder.create_server_prompt(prompt, options)
        return EncodedPrompt(prompt, server_prompt.token_ids, server_prompt)

    def format_prompt(self, prompt: Prompt, options: PromptOptions | None = None) -> str:
        return self.encoder.create_server_prompt(prompt, options).format_text()

    def logits(self, prompt: Prompt, **prompt_options: Any) -> torch.Tensor:
        return next(self.client.compute_logits((), 0))

    def fetch_next_token(self, prompt: Prompt, top_count: int | None = None, **prompt_options: Any) -> ServerToken:
        """Return a token sampled after `prompt` with the model's `top_logprobs` there, and so its `unseen_mass`.

        No stage is active, so the point at which the server takes its logprobs does not matter. Only llama-server
        accepts a `top_count` above `client.max_top_count`.
        """
        client, server_prompt = self.client, self.encoder.create_server_prompt(prompt, PromptOptions(**prompt_options))
        settings = client.export_settings(Chain(), max_tokens=1)
        for seed in range(
            8 if client.max_top_count else 0
        ):  # a server may not describe an EOS token or a partial character
            reply = client.fetch_completion(
                server_prompt, settings, seed=seed, top_count=top_count, is_interactive=True
            )
            if reply.tokens and reply.tokens[0].top_logprobs:
                return reply.tokens[0]
        raise ValueError(f"{client.adapter.title} gives no logprobs for the token after this prompt")
