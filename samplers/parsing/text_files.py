"""Decodes the text files that users provide."""

import io
import re
from typing import BinaryIO

_CODE_FENCE = re.compile(r"\s*```\w*(\n.*\n)```\s*", re.DOTALL)


def decode_text(data: bytes) -> str:
    """Decode `data` as UTF-8, dropping a byte-order mark and converting line endings to line feeds."""
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f'line {line} is not UTF-8 text. Save the file as UTF-8 (in Excel, "CSV UTF-8")') from None
    if "\0" in text:
        raise ValueError("it holds zero bytes, so it is not UTF-8 text. Save the file as UTF-8")
    return text


def read_limited_text(file: BinaryIO, max_characters: int) -> str:
    """Decode `file` with `decode_text`, reading no more bytes than `max_characters` can occupy."""
    max_bytes = 4 * (max_characters + 1)  # a character has at most 4 bytes, and a byte-order mark may come first
    data = file.read(max_bytes + 1)
    if len(data) > max_bytes or len(text := decode_text(data)) > max_characters:
        raise ValueError(f"it is too long: the limit is {max_characters:,} characters")
    return text


def strip_code_fence(text: str) -> str:
    """Remove a Markdown code fence around `text`, as copied from a chat. Line numbers are preserved."""
    match = _CODE_FENCE.fullmatch(text)
    return "\n" * text.count("\n", 0, match.start(1)) + match[1] if match else text
