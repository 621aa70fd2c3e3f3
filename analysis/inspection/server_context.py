"""The context of the next token on a server: a prompt, and the tokens that were appended to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from samplerlab.generation.schemas.server import ServerPrompt, ServerToken, TokenLogprob
from samplerlab.generation.tokenization.prompt_encoder import Prompt

if TYPE_CHECKING:
    from samplerlab.generation.clients.remote.client import RemoteClient


class AppendedToken(NamedTuple):
    """A token that was appended to the prompt: its text, and its id if the server reports one.

    `text` replaces bytes that are not a complete character, so only `token_id` can represent such a token.
    """

    text: str
    token_id: int | None

    @classmethod
    def from_server_token(cls, token: ServerToken | TokenLogprob) -> AppendedToken:
        return cls((token.piece or b"").decode(errors="replace"), token.token_id)

    @classmethod
    def parse_entry(cls, entry: str) -> AppendedToken:
        """Parse `entry`, the "ID:TEXT" string that `format_entry` returns. The id may be empty."""
        id_text, _, text = entry.partition(":")
        return cls(text, int(id_text) if id_text.isdecimal() and len(id_text) < 10 else None)

    def format_entry(self) -> str:
        return f"{'' if self.token_id is None else self.token_id}:{self.text}"


def uses_token_ids(prompt: ServerPrompt, tokens: Sequence[AppendedToken]) -> bool:
    """Whether `tokens` are sent as ids. Otherwise the server tokenizes their text again, possibly in another way."""
    return bool(prompt.token_ids) and all(token.token_id is not None for token in tokens)


def can_append_token(client: RemoteClient, prompt: ServerPrompt, token: AppendedToken) -> bool:
    if uses_token_ids(prompt, [token]):
        return True
    continues_replies = client.adapter.is_self_hosted and client.adapter.supports_plain_text
    return bool(token.text) and "\ufffd" not in token.text and (continues_replies or not prompt.messages)


def extend_prompt(prompt: ServerPrompt, tokens: Sequence[AppendedToken]) -> tuple[Prompt, dict[str, Any]]:
    """Return `prompt` followed by `tokens`, and its prompt options. In a chat they start or continue the reply."""
    if uses_token_ids(prompt, tokens):
        return [*prompt.token_ids, *(token.token_id or 0 for token in tokens)], {"chat": False}
    text = "".join(token.text for token in tokens)
    if prompt.text or not prompt.messages:
        return prompt.text + text, {"chat": False}
    messages = [dict(message) for message in prompt.messages]
    if messages[-1]["role"] == "assistant":
        messages[-1]["content"] += text
    elif text:
        messages.append({"role": "assistant", "content": text})
    return messages, {"chat": True, "template_options": dict(prompt.template_options)}
