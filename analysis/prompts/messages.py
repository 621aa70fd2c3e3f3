"""Converts chats and tool definitions from the OpenAI, Anthropic, Gemini and ShareGPT formats to transformers'."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from samplerlab.analysis.prompts.values import dump_json, is_blank, is_list, parse_literal, to_json_value, to_text

Chat = list[dict[str, Any]]
Prompt = str | Chat

_ROLE_KEYS, _CONTENT_KEYS = ("role", "from"), ("content", "value", "parts", "tool_calls", "function_call")
_TEXT_FIELDS = ("name", "tool_call_id", "reasoning_content", "thinking")
_ROLES = (
    dict.fromkeys(("human", "prompter"), "user")
    | dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "bot", "model", "ai"), "assistant")
    | dict.fromkeys(("function", "observation", "function_response", "ipython"), "tool")
    | {"developer": "system"}
)


def is_message(item: Any) -> bool:
    if not isinstance(item, Mapping):
        return False
    keys = {str(key).lower() for key in item}
    return not keys.isdisjoint(_ROLE_KEYS) and not keys.isdisjoint(_CONTENT_KEYS)


def is_chat(value: Any) -> bool:
    return is_list(value) and bool(value) and all(map(is_message, value))


def read_chat(value: Sequence[Any]) -> Chat:
    if not is_chat(value):
        raise ValueError('a chat is a list of messages such as {"role": "user", "content": "Hi"}')
    return [_read_message({str(key).lower(): item for key, item in message.items()}) for message in value]


def read_content(value: Any, role: str = "content") -> str:
    """Return the text of `value`, a string or a list of text parts.

    Raise ValueError for other parts, such as images.
    """
    if isinstance(value, Mapping) and "parts" in value:
        value = value["parts"]
    parts = value if is_list(value) else [value]
    for part in parts:
        if isinstance(part, Mapping) and "text" not in part:
            part_type = str(part.get("type") or next(iter(part), ""))[:40]
            raise ValueError(f"the {role} must be text, and has a part of type {part_type!r}")
    texts = [to_text(part["text"] if isinstance(part, Mapping) else part, role) for part in parts]
    return "\n".join(filter(None, texts))


def read_tools(value: Any) -> list[dict[str, Any]]:
    """Convert `value` to a list of tool definitions, each {"type": "function", "function": {...}}."""
    value = parse_literal(value)
    if is_blank(value):
        return []
    tools = []
    for entry in to_json_value(value if is_list(value) else [value]):
        if not isinstance(entry, dict):
            raise ValueError('tools must be a list of definitions such as {"name": "search", "parameters": {...}}')
        for tool in entry.get("function_declarations") or entry.get("functionDeclarations") or [entry]:
            if isinstance(tool, dict) and "name" in tool and "function" not in tool:
                fields = {"parameters" if key == "input_schema" else key: item for key, item in tool.items()}
                fields.pop("type", None)
                tools.append({"type": "function", "function": fields})
            else:
                tools.append(tool)
    return tools


def format_message_content(message: Mapping[str, Any]) -> str:
    """Return the text of `message`, preceded by its tool definitions and followed by its tool calls, both as JSON."""
    tools, calls = (
        [dump_json(entry.get("function", entry) if isinstance(entry, Mapping) else entry) for entry in entries]
        for entries in (message.get("tools") or (), message.get("tool_calls") or ())
    )
    return "\n".join(filter(None, [*tools, str(message.get("content") or ""), *calls]))


def format_messages(chat: Sequence[Mapping[str, Any]]) -> str:
    """Format `chat` as "role: content" lines for display. Model input uses the chat template instead."""
    lines = [f"tools: {format_message_content({'tools': chat[0]['tools']})}"] if chat and chat[0].get("tools") else []
    lines += [f"{message.get('role')}: {format_message_content({**message, 'tools': None})}" for message in chat]
    return "\n".join(lines)


def count_characters(prompt: Prompt) -> int:
    if isinstance(prompt, str):
        return len(prompt)
    return sum(len(item if isinstance(item, str) else dump_json(item)) for turn in prompt for item in turn.values())


def _read_message(fields: dict[str, Any]) -> dict[str, Any]:
    role = to_text(fields.get("role") or fields.get("from"), "role") or "user"
    role = unicodedata.normalize("NFKC", role).strip().rstrip(".:").lower()
    content = next((fields[key] for key in ("content", "value", "parts") if fields.get(key) is not None), None)
    calls = fields.get("tool_calls") or fields.get("function_call")
    if role == "function_call":  # ShareGPT's form of an assistant message with tool calls
        role, content, calls = "assistant", None, content
    message: dict[str, Any] = {"role": _ROLES.get(role, role), "content": read_content(content)}
    message |= {key: text for key in _TEXT_FIELDS if (text := to_text(fields.get(key), key))}
    if calls:
        message["tool_calls"] = _read_tool_calls(calls)
    if tools := read_tools(fields.get("tools")):
        message["tools"] = tools
    return message


def _read_tool_calls(value: Any) -> list[dict[str, Any]]:
    value = parse_literal(value)
    calls = to_json_value(value if is_list(value) else [value])
    if not all(isinstance(call, dict) and isinstance(call.get("function", call), dict) for call in calls):
        raise ValueError('tool_calls must be a list of calls such as {"name": "search", "arguments": {...}}')
    return [call if "function" in call else {"type": "function", "function": call} for call in calls]
