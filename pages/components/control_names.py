"""Rewrites the Python API's error messages so that they name the app's controls instead of its arguments."""

import re

_LABELS = {"max_tokens": "Max new tokens", "min_tokens": "Min new tokens"}  # replaced anywhere in a message
_LEADING_LABELS = {
    "chat": "Mode",
    "seed": "Seed",
    "stop": "Stop strings",
    "system": "System prompt",
    "template_options": "Template options",
    "text": "Text to score",
}
_ARGUMENT = re.compile(rf"(?<![\w'\"])(?:{'|'.join(_LABELS)})(?![\w'\"])")  # a quoted name is the user's own input
_LEADING_ARGUMENT = re.compile(rf"\A(?:prompt|{'|'.join(_LEADING_LABELS)})\b")


def replace_argument_names(message: str, *, chat: bool = False) -> str:
    """Replace argument names in `message` with control labels. `chat` selects the prompt input's label."""
    labels = _LABELS | _LEADING_LABELS | {"prompt": "Message" if chat else "Prompt"}
    for pattern in (_LEADING_ARGUMENT, _ARGUMENT):
        message = pattern.sub(lambda match: f"“{labels[match[0]]}”", message)
    return message
