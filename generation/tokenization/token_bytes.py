"""Builds the samplers' `Vocabulary` from a transformers tokenizer."""

import re
from collections.abc import Callable
from typing import Any

from samplerlab.samplers.vocabulary import Vocabulary

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
# Byte-level BPE spells the printable bytes as themselves, and the others as the characters from U+0100 on.
_UNPRINTABLE_BYTES = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_BYTE_LEVEL_TRANSLATION = {0x100 + index: byte for index, byte in enumerate(_UNPRINTABLE_BYTES)}


def build_vocabulary(tokenizer: Any, network: Any, encode: Callable[[str], list[int]] | None = None) -> Vocabulary:
    """Return the tokens that both `tokenizer` and `network` have. `encode` can be a thread-safe `tokenizer.encode`."""
    tokenize = encode or (lambda text: tokenizer.encode(text, add_special_tokens=False))
    config = network.config.get_text_config()
    pieces = _build_token_bytes(tokenizer, min(max(tokenizer.get_vocab().values()) + 1, config.vocab_size))
    eos_token_ids: set[int | None] = set()
    for settings in (tokenizer, config, getattr(network, "generation_config", None)):
        ids = getattr(settings, "eos_token_id", None)
        eos_token_ids.update(ids if isinstance(ids, list | tuple) else [ids])
    special_token_ids = {
        *tokenizer.all_special_ids,
        *(i for i, token in tokenizer.added_tokens_decoder.items() if token.special),
    }
    valid_ids = range(len(pieces))
    return Vocabulary(
        pieces,
        create_exact_encoder(pieces, tokenize),
        [i for i in eos_token_ids if i is not None and i in valid_ids],
        special_token_ids & set(valid_ids),
    )


def create_exact_encoder(pieces: list[bytes], tokenize: Callable[[str], list[int]]) -> Callable[[str], list[int]]:
    """Wrap `tokenize` so that the `pieces` of its result spell exactly the given text, where that is possible."""

    def encode_exactly(text: str) -> list[int]:
        """Return token ids whose pieces spell exactly `text`, or else the ordinary tokenization.

        SentencePiece prefixes text with a space. A leading control character absorbs it and is dropped.
        """
        for ids in (tokenize(text), tokenize("\x02" + text)):
            for start in range(4):
                if b"".join(pieces[token] for token in ids[start:] if token < len(pieces)) == text.encode():
                    return ids[start:]
        return tokenize(text)

    return encode_exactly


def _build_token_bytes(tokenizer: Any, vocab_size: int) -> list[bytes]:
    names = tokenizer.convert_ids_to_tokens(list(range(vocab_size)))
    added_tokens = {token: entry.content.encode() for token, entry in tokenizer.added_tokens_decoder.items()}
    is_byte_level = tokenizer.convert_tokens_to_string(["a", "Ġ", "a"]) == "a a"

    def convert_to_bytes(name: str | None) -> bytes:
        if name is None:
            return b""
        if is_byte_level and max(text := name.translate(_BYTE_LEVEL_TRANSLATION), default="") <= "\xff":
            return text.encode("latin-1")
        if match := _BYTE_TOKEN.fullmatch(name):
            return bytes.fromhex(match[1])
        return tokenizer.convert_tokens_to_string(["a", name])[1:].encode()  # "a" preserves a leading space

    return [added_tokens.get(token) or convert_to_bytes(name) for token, name in enumerate(names)]
