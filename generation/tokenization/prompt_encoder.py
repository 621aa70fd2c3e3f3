"""Converts a prompt (text, messages or token ids) to the token ids that the model receives."""

import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from numbers import Integral
from typing import Any, Literal

from samplerlab.generation.schemas.options import PromptOptions
from samplerlab.generation.tokenization.chat_template import ChatMessage, ChatTemplateRenderer, prepend_system_prompt
from samplerlab.generation.tokenization.token_bytes import build_vocabulary
from samplerlab.samplers.parsing.parameters import is_text, validate_token_ids
from samplerlab.samplers.vocabulary import Vocabulary

Prompt = str | Sequence[ChatMessage] | Sequence[int]
MAX_PROMPT_CHARACTERS = 4_000_000


def normalize_prompts(prompts: Any) -> list[Prompt]:
    """Return a list of prompts, given one prompt or several."""
    items = prompts.tolist() if hasattr(prompts, "tolist") else prompts
    if isinstance(items, str):
        return [items]
    if not isinstance(items, Sequence) or isinstance(items, bytes) or not items:
        raise ValueError("prompts must be a prompt (text, a list of messages or token ids) or a list of prompts")
    return [items] if isinstance(items[0], Mapping | Integral) else list(items)


def validate_template_options(options: Any) -> dict[str, Any]:
    if not isinstance(options, Mapping | None) or not all(isinstance(name, str) for name in options or ()):
        raise ValueError('template_options must be a dict, such as {"enable_thinking": False}')
    return dict(options or {})


def parse_template_date(template_date: Any) -> datetime:
    """Parse a date, a datetime or ISO 8601 text. A date without a time means midnight."""
    try:
        return datetime.fromisoformat(str(template_date))
    except ValueError:
        raise ValueError(
            f"template_date must be an ISO 8601 date such as 2026-03-31, not {str(template_date)[:40]!r}"
        ) from None


def classify_prompt(
    prompt: Prompt, options: PromptOptions, has_chat_template: bool, is_rendered: Callable[[str], bool]
) -> tuple[Literal["token_ids", "rendered", "messages", "text"], Any]:
    """Return how `prompt` is to be encoded under `options`, and its token ids, text or messages."""
    chat, system = options.chat, options.system
    if chat not in (None, True, False):
        raise ValueError(f"chat must be True, False or None, not {chat!r}")
    is_messages = isinstance(prompt, Sequence) and any(isinstance(item, Mapping) for item in prompt[:1])
    needs_template = is_messages or system is not None or bool(options.template_options)
    if chat is False and needs_template:
        raise ValueError("chat is off, but messages, a system prompt and template options need it")
    if not (is_messages or isinstance(prompt, str)):
        if needs_template:
            raise ValueError("a system prompt and template options need text or messages, not token ids")
        return "token_ids", prompt
    if isinstance(prompt, str) and is_rendered(prompt):
        if system is not None:
            raise ValueError("system: the prompt is already rendered with a chat template, so none can be added")
        return "rendered", prompt
    if not (chat or needs_template or (chat is None and has_chat_template)):
        return "text", str(prompt)
    if not has_chat_template:
        raise ValueError("chat: this model has no chat template. Let it continue plain text, or use a chat model")
    messages: Any = prompt if is_messages else [{"role": "user", "content": prompt}]
    if system is not None and all(isinstance(message, Mapping) for message in messages):
        messages = prepend_system_prompt(messages, system)
    return "messages", messages


def validate_prompt_text(text: str) -> None:
    if len(text) > MAX_PROMPT_CHARACTERS:
        raise ValueError(f"prompt is {len(text):,} characters long; the limit is {MAX_PROMPT_CHARACTERS:,}")
    if not is_text(text):
        raise ValueError("prompt is not valid Unicode text")


class PromptEncoder:
    """Encodes prompts with `vocab` alone. It has no chat template and adds no BOS token, so it ignores the options."""

    chat_template: str | dict[str, str] | None = None  # a dict holds several named templates
    template_uses_date = False

    def __init__(self, vocab: Vocabulary) -> None:
        self.vocab = vocab

    @property
    def has_chat_template(self) -> bool:
        return bool(self.chat_template)

    def tokenize_text(self, text: str) -> list[int]:
        return self.vocab.encode(text)

    def encode_prompt(self, prompt: Prompt, options: PromptOptions | None = None) -> list[int]:
        token_ids = self.tokenize_text(prompt) if isinstance(prompt, str) else prompt
        return validate_token_ids("prompt", token_ids, len(self.vocab))


class TemplatePromptEncoder(PromptEncoder):
    """Encodes prompts with a tokenizer that has transformers' interface, and its chat template. It is thread-safe."""

    def __init__(self, tokenizer: Any, vocab: Vocabulary, bos_token_id: int | None) -> None:
        super().__init__(vocab)
        self._tokenizer, self.bos_token_id = tokenizer, bos_token_id
        self._lock = threading.Lock()
        self._renderer = ChatTemplateRenderer(tokenizer)
        self.chat_template, self.template_uses_date = tokenizer.chat_template, self._renderer.uses_date

    def tokenize_text(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        validate_prompt_text(text)
        with self._lock:
            return self._tokenizer.encode(text, add_special_tokens=add_special_tokens, verbose=False)

    def encode_prompt(self, prompt: Prompt, options: PromptOptions | None = None) -> list[int]:
        """Render `prompt` with the chat template if `options` select it, and tokenize it. Empty text gives [BOS]."""
        options = options or PromptOptions()
        template_date = None if options.template_date is None else parse_template_date(options.template_date)
        match classify_prompt(prompt, options, self.has_chat_template, self._is_rendered):
            case "token_ids", token_ids:
                pass
            case "rendered", text:
                token_ids = self._tokenize_rendered(text)
            case "messages", messages:
                variables = validate_template_options(options.template_options)
                with self._lock:
                    rendered_text = self._renderer.render_chat(messages, variables, template_date)
                token_ids = self._tokenize_chat(rendered_text)
            case _, text:
                token_ids = self.tokenize_text(text, add_special_tokens=True)
        if valid_token_ids := validate_token_ids("prompt", token_ids, len(self.vocab)):
            return valid_token_ids
        if self.bos_token_id is None:
            raise ValueError("prompt is empty, and this model has no BOS token: give it some text")
        return [self.bos_token_id]

    def _is_rendered(self, text: str) -> bool:
        with self._lock:
            return self.has_chat_template and self._renderer.is_rendered(text)

    def _tokenize_rendered(self, text: str) -> list[int]:
        """Tokenize `text`, adding the template's BOS token if it is missing, as it often is in logged prompts."""
        with self._lock:
            bos_token = self._tokenizer.bos_token if self._renderer.writes_bos_token else ""
        return self._tokenize_chat(text if text.lstrip().startswith(bos_token) else bos_token + text)

    def _tokenize_chat(self, text: str) -> list[int]:
        return self.tokenize_text(text)  # the template writes its own BOS token


class TransformersPromptEncoder(TemplatePromptEncoder):
    """Takes the vocabulary and the BOS token from a transformers `tokenizer` and its `network`."""

    def __init__(self, tokenizer: Any, network: Any) -> None:
        vocab = build_vocabulary(tokenizer, network, self.tokenize_text)
        bos_token_ids = (tokenizer.bos_token_id, getattr(network.config.get_text_config(), "bos_token_id", None))
        super().__init__(tokenizer, vocab, next((i for i in bos_token_ids if i is not None and i < len(vocab)), None))
