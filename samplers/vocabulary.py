"""The tokenizer information that stages use. A model provides it as `model.vocab`."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

_WHITESPACE_SYMBOLS = {" ": "␣", "\n": "↵", "\t": "⇥"}


class Vocabulary:
    """The bytes of each token (`pieces`), a function that encodes text without a template, and the special ids."""

    def __init__(
        self,
        pieces: Sequence[bytes],
        encode: Callable[[str], list[int]],
        eos_token_ids: Iterable[int] = (),
        special_token_ids: Iterable[int] = (),
    ) -> None:
        self.pieces = pieces
        self.encode = encode
        self.eos_token_ids = frozenset(eos_token_ids)
        self.special_token_ids = frozenset(special_token_ids) | self.eos_token_ids
        self._cache = lru_cache(maxsize=1024)(lambda build, *arguments: build(self, *arguments))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the tokenizer. Completions hold their vocabulary and must be picklable."""
        return Vocabulary, (self.pieces, _reject_encoding, self.eos_token_ids, self.special_token_ids)

    def __deepcopy__(self, memo: Any) -> "Vocabulary":
        return self

    def __len__(self) -> int:
        return len(self.pieces)

    def decode(self, ids: Iterable[int]) -> str:
        return b"".join(self.pieces[token] for token in ids).decode(errors="replace")

    def format_token(self, token: int) -> str:
        """Return a display label for `token`, with whitespace and incomplete UTF-8 bytes made visible."""
        return format_piece(self.pieces[token], token)

    def find_tokens_with_prefix(self, prefix: bytes) -> Iterator[int]:
        order = self._token_ids_by_piece
        for index in range(bisect_left(order, prefix, key=self.pieces.__getitem__), len(order)):
            if not self.pieces[order[index]].startswith(prefix):
                return
            yield order[index]

    def get_cached[T](self, build: Callable[..., T], *arguments: Hashable) -> T:
        """Return `build(self, *arguments)`, memoized in this vocabulary's LRU cache."""
        value: Any = self._cache(build, *arguments)
        return value

    @cached_property
    def _token_ids_by_piece(self) -> list[int]:
        return sorted(range(len(self)), key=self.pieces.__getitem__)


def format_piece(piece: bytes, token_id: int | None = None) -> str:
    """Return the display label of a token's bytes, or its id in brackets if it has none."""
    text = piece.decode(errors="backslashreplace")
    label = "".join(_WHITESPACE_SYMBOLS.get(c) or (c if c.isprintable() else ascii(c)[1:-1]) for c in text)
    return label or f"[{'?' if token_id is None else token_id}]"


def _reject_encoding(text: str) -> list[int]:
    raise ValueError("a vocabulary that has been pickled cannot encode text; use model.vocab")
