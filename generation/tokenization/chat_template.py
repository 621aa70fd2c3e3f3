"""Renders messages with a model's chat template, without dropping any part of them."""

import inspect
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any

ChatMessage = Mapping[str, Any]

_PROBE = "7f3a9c1e5"  # nine alphanumeric characters, which Mistral's templates require of a tool call id
_TAG = re.compile(r"<[^<>\s]+>|\[[A-Za-z_/]+\]")
# The first turn's tag in ChatML, Llama 2 to 4, Mistral, Gemma, Zephyr, Phi, DeepSeek, Granite, Command and harmony.
_KNOWN_OPENING = re.compile(
    r"\s*+(?:<s>|<bos>|<BOS_TOKEN>|<\|(?:begin_of_text|startoftext)\|>|<｜begin▁of▁sentence｜>)?\s*+"
    r"(?:(?:<\|im_start\|>|<start_of_turn>|<\|turn>)(?:system|developer|user)(?:\n|<\|im_sep\|>)"
    r"|<\|(?:start_header_id|header_start|start_of_role|start)\|>(?:system|developer|user)<\|"
    r"|<\|(?:system|user)\|>.*<\|assistant\|>|(?:\[SYSTEM_PROMPT\]|\[INST\]).*\[/INST\]"
    r"|<｜User｜>.*<｜Assistant｜>|<\|START_OF_TURN_TOKEN\|><\|)",
    re.DOTALL,
)
_STRFTIME_DIRECTIVE = re.compile(r"%[-_0^#]?[A-Za-z]")
# transformers passes only JSON values to a template, so its `strftime_now` global is shadowed by a macro.
_STRFTIME_MACRO = (
    "{% macro strftime_now(format) %}{% for part in format.split('%%') %}{% set result = namespace(text=part) %}"
    "{% for directive, value in strftime_values %}{% set result.text = result.text.replace(directive, value) %}"
    "{% endfor %}{{ '' if loop.first else '%' }}{{ result.text }}{% endfor %}{% endmacro %}\n"
)


def has_known_chat_markup(text: str) -> bool:
    """Whether `text` starts like the output of a widely used chat template."""
    return _KNOWN_OPENING.match(text) is not None


def validate_messages(messages: Sequence[ChatMessage]) -> None:
    if not all(_is_valid_message(message) for message in messages):
        raise ValueError('prompt: each message needs a role and content, as in {"role": "user", "content": "Hi"}')


class ChatTemplateRenderer:
    """A tokenizer's chat template. Tool definitions are the `tools` variable, or the first message's `tools` field."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.uses_date = "strftime_now" in str(tokenizer.chat_template)

    def render_chat(
        self, messages: Sequence[ChatMessage], variables: Mapping[str, Any], date: datetime | None = None
    ) -> str:
        """Render `messages`. A final assistant message is left open, and `date` replaces the template's clock."""
        validate_messages(messages)
        # transformers would treat these as its own arguments, and `chat_template` would let a URL supply a template.
        reserved_names = inspect.signature(self._tokenizer.apply_chat_template).parameters.keys() - {
            "tools",
            "documents",
        }
        for name in variables.keys() & {*reserved_names, "messages", "conversations"}:
            raise ValueError(f"template_options: {name} is not a variable that can be set")
        chat, variables = [_parse_tool_arguments(message) for message in messages], dict(variables)
        if isinstance(chat[0].get("tools"), list):
            variables["tools"] = [*(variables.get("tools") or ()), *chat[0].pop("tools")]
        if len(chat) > 1 and chat[-1]["role"] == "assistant" and not (chat[-1]["content"] or "tool_calls" in chat[-1]):
            chat.pop()
        try:
            return self._apply_template(self._embed_unsupported_parts(chat, variables), variables, date)
        except Exception as error:  # a template can raise anything
            raise ValueError(f"prompt: the model's chat template rejected it ({error})") from error

    def is_rendered(self, text: str) -> bool:
        """Whether `text` is already the output of this template, or of a widely used one."""
        start = text.lstrip().removeprefix(self._tokenizer.bos_token or "").lstrip()
        return has_known_chat_markup(text) or any(
            (start.startswith(opening) or text.startswith(opening)) and closing in text[len(opening) :]
            for opening, closing in self._turn_delimiters
        )

    @cached_property
    def writes_bos_token(self) -> bool:
        bos_token = self._tokenizer.bos_token
        return bool(bos_token) and self._render_probe([{"role": "user", "content": _PROBE}]).startswith(bos_token)

    @cached_property
    def _turn_delimiters(self) -> set[tuple[str, str]]:
        """Pairs of text that a rendered chat can start with, and the text that closes the user's turn."""
        user, delimiters = {"role": "user", "content": _PROBE}, set()
        for chat in ([user], [{"role": "system", "content": _PROBE}, user]):
            before, *after = self._render_probe(chat).split(_PROBE)
            if not after or not (closing := after[-1].strip()):
                continue
            before = before.strip().removeprefix(self._tokenizer.bos_token or "").strip() or before.strip()
            closing = tag[0] if (tag := _TAG.match(closing)) else closing
            # A template can insert a default system prompt, which rendered text need not have.
            openings = {before, *before.splitlines()[:1], *before.splitlines()[-1:]}
            delimiters |= {(opening, closing) for opening in openings if opening}
        return delimiters

    @cached_property
    def _drops_system_message(self) -> bool:
        """Whether the template silently ignores a system message. If it raises instead, that error is reported."""
        rendered = self._render_probe([{"role": "system", "content": _PROBE}, {"role": "user", "content": "Hi"}])
        return bool(rendered) and _PROBE not in rendered

    def _embed_unsupported_parts(self, chat: list[dict[str, Any]], variables: dict[str, Any]) -> list[dict[str, Any]]:
        """Move the tools, tool calls and system prompt that the template ignores in `chat` into message content."""
        if any(message.get("tool_calls") for message in chat):
            renamed_calls = [_rename_tool_calls(message) for message in chat]
            if _PROBE not in self._render_probe(renamed_calls, variables):
                chat = [_embed_tool_calls(message) for message in chat]
        if any(message["role"] == "tool" for message in chat):
            results = [message | {"content": _PROBE} if message["role"] == "tool" else message for message in chat]
            if _PROBE not in self._render_probe(results, variables):
                chat = _merge_user_messages([_embed_tool_result(message) for message in chat])
        for role in {message["role"] for message in chat} - {"system", "user", "assistant", "tool"}:
            marked = [message | {"content": _PROBE} if message["role"] == role else message for message in chat]
            if _PROBE not in self._apply_template(marked, variables, None):
                raise ValueError(f"it ignores messages with the role {role[:40]!r}")
        if tools := variables.get("tools"):
            tool = {"name": _PROBE, "description": "", "parameters": {"type": "object", "properties": {}}}
            if _PROBE not in self._render_probe(chat, variables | {"tools": [{"type": "function", "function": tool}]}):
                description = "You can call these tools:\n" + "\n".join(_dump_tool(tool) for tool in tools)
                if self._render_probe([{"role": "system", "content": "Hi"}, {"role": "user", "content": "Hi"}]):
                    chat = prepend_system_prompt(chat, description)
                else:
                    chat = [chat[0] | {"content": f"{description}\n\n{chat[0]['content']}"}, *chat[1:]]
        if len(chat) > 1 and chat[0]["role"] == "system" and self._drops_system_message:
            chat = [chat[1] | {"content": f"{chat[0]['content']}\n\n{chat[1]['content']}"}, *chat[2:]]
        return chat

    def _render_probe(self, chat: Sequence[ChatMessage], variables: Mapping[str, Any] | None = None) -> str:
        """Return the rendered `chat`, or an empty string if the template raises."""
        with suppress(Exception):
            return self._apply_template(chat, variables or {}, None)
        return ""

    def _apply_template(self, chat: Sequence[ChatMessage], variables: Mapping[str, Any], date: datetime | None) -> str:
        if date is not None and self.uses_date:
            source = self._tokenizer.get_chat_template(tools=variables.get("tools"))
            values = _format_directives(f"{source}{variables}", date)
            variables = {**variables, "chat_template": _STRFTIME_MACRO + source, "strftime_values": values}
        if self._needs_content_parts:
            chat = [_wrap_content(message) for message in chat]
        return self._call_template(chat, variables)

    @cached_property
    def _needs_content_parts(self) -> bool:
        """Whether the template renders content only as a list of parts, as some multimodal templates do."""

        def is_printed(message: ChatMessage) -> bool:
            with suppress(Exception):
                return _PROBE in self._call_template([message], {})
            return False

        message = {"role": "user", "content": _PROBE}
        return not is_printed(message) and is_printed(_wrap_content(message))

    def _call_template(self, chat: Sequence[ChatMessage], variables: Mapping[str, Any]) -> str:
        is_open = chat[-1]["role"] == "assistant"
        return self._tokenizer.apply_chat_template(
            list(chat), tokenize=False, add_generation_prompt=not is_open, continue_final_message=is_open, **variables
        )


def prepend_system_prompt(messages: Sequence[ChatMessage], system: str) -> list[dict[str, Any]]:
    """Return `messages` with `system` at the start of the system message, which is added if there is none.

    Many templates read only one system message, so a second one is never added.
    """
    first, *rest = (dict(message) for message in messages)
    if first.get("role") == "system" and isinstance(first.get("content"), str):
        return [first | {"content": f"{system}\n\n{first['content']}"}, *rest]
    tools = {"tools": first.pop("tools")} if "tools" in first else {}
    return [{"role": "system", "content": system} | tools, first, *rest]


def _format_directives(text: str, date: datetime) -> list[list[str]]:
    """Return each strftime directive that occurs in `text`, with its value for `date`."""
    values = []
    for directive in sorted(set(_STRFTIME_DIRECTIVE.findall(text))):
        with suppress(ValueError):  # Windows rejects a directive that it does not know
            values.append([directive, date.strftime(directive)])
    return values


def _is_valid_message(message: Any) -> bool:
    has_role = isinstance(message, Mapping) and isinstance(message.get("role"), str)
    return has_role and ("content" in message or "tool_calls" in message)


def _wrap_content(message: ChatMessage) -> ChatMessage:
    content = message["content"]
    return {**message, "content": [{"type": "text", "text": content}]} if isinstance(content, str) else message


def _merge_user_messages(chat: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return `chat` with consecutive user messages joined into one.

    Templates with no tool role, such as Gemma's, require the roles to alternate.
    """
    merged = chat[:1]
    for message in chat[1:]:
        if message["role"] == merged[-1]["role"] == "user":
            merged[-1] = merged[-1] | {"content": f"{merged[-1]['content']}\n\n{message['content']}"}
        else:
            merged.append(message)
    return merged


def _parse_tool_arguments(message: ChatMessage) -> dict[str, Any]:
    """Return a copy of `message` in which each tool call's arguments are decoded.

    OpenAI's format has a call's arguments as JSON text, and chat templates expect an object.
    """
    result = {**message, "content": message.get("content") or ""}
    if isinstance(calls := message.get("tool_calls"), list):
        result["tool_calls"] = [dict(call) if isinstance(call, Mapping) else call for call in calls]
        for call in result["tool_calls"]:
            with suppress(ValueError, TypeError, KeyError, RecursionError):
                call["function"] = {**call["function"], "arguments": json.loads(call["function"]["arguments"])}
    return result


def _rename_tool_calls(message: dict[str, Any]) -> dict[str, Any]:
    if not (calls := message.get("tool_calls")):
        return message
    renamed = [
        call | ({"function": call["function"] | {"name": _PROBE}} if "function" in call else {"name": _PROBE})
        for call in calls
    ]
    return message | {"tool_calls": renamed}


def _dump_tool(tool: Any) -> str:
    """Return a tool definition or a tool call as one line of JSON, without its `function` wrapper."""
    if callable(tool):
        from transformers.utils.chat_template_utils import get_json_schema

        tool = get_json_schema(tool)
    return json.dumps(tool.get("function", tool), ensure_ascii=False)


def _embed_tool_calls(message: dict[str, Any]) -> dict[str, Any]:
    if not (calls := message.get("tool_calls")):
        return message
    return {"role": message["role"], "content": "\n".join(filter(None, [message["content"], *map(_dump_tool, calls)]))}


def _embed_tool_result(message: dict[str, Any]) -> dict[str, Any]:
    return {"role": "user", "content": f"Tool result:\n{message['content']}"} if message["role"] == "tool" else message
