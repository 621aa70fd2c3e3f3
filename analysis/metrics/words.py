"""Splits text into words: at whitespace, or into characters for a script that is written without spaces."""

from itertools import islice

import regex

UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_UNSPACED_CHARACTER = regex.compile(f"[{UNSPACED_SCRIPTS}]")
# str.split also splits at U+001C to U+001F.
_WORD = regex.compile(rf"[{UNSPACED_SCRIPTS}]\p{{M}}*|[^\s\x1c-\x1f{UNSPACED_SCRIPTS}]+")


def split_words(text: str) -> list[str]:
    """Split `text` into words. Case and punctuation are kept, as in the published metrics."""
    return text.split() if _is_space_delimited(text) else _WORD.findall(text)


def count_words(text: str) -> int:
    return len(split_words(text))


def truncate_words(text: str, count: int) -> str:
    """Return the prefix of `text` that ends with its `count`-th word, with the original whitespace."""
    if _is_space_delimited(text):
        remainder = text.split(maxsplit=count)[count:]
        return text[: len(text) - len(remainder[0]) if remainder else None].rstrip()
    return text[: max((word.end() for word in islice(_WORD.finditer(text), count)), default=0)]


def encode_utf8(text: str) -> bytes:
    """Encode `text`, replacing each lone surrogate with "?"."""
    return text.encode(errors="replace")


def _is_space_delimited(text: str) -> bool:
    return text.isascii() or not _UNSPACED_CHARACTER.search(text)
