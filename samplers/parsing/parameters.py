"""Stage parameter declarations, from which validation, widgets, chain text and docs are derived.

The `repr` of a `Parameter` enters the fingerprints of custom stages that runs store. Its field names, its `allowed`
text and the qualified name of its `convert` function must therefore stay the same.
"""

import reprlib
from collections.abc import Callable, Iterable, Sized
from dataclasses import dataclass
from enum import Enum
from math import inf
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

INT32_MAX = 2**31 - 1


class Missing(Enum):
    MISSING = "missing"


MISSING = Missing.MISSING


@dataclass(frozen=True)
class Parameter:
    kind: Literal["number", "integer", "choice", "text", "literal"]
    help: str
    allowed: str  # completes the sentence "must be ..."
    convert: Callable[[Any], Any]  # returns the normalized value, or MISSING if it is invalid
    default: Any = MISSING
    off: Any = MISSING  # the value at which it has no effect
    advanced: bool = False  # collapsed on the card, and omitted from chain text at its default
    slider: tuple[float, float, float] | None = None  # minimum, maximum and step in the app
    choices: tuple[Any, ...] = ()

    def validate_value(self, name: str, value: Any) -> Any:
        if (converted := self.convert(value)) is MISSING:
            raise ValueError(f"{name} must be {self.allowed}, not {_format_value(value)}")
        return converted


def number(
    help: str = "",
    low: float = -inf,
    high: float = inf,
    *,
    above: bool = False,
    default: Any = MISSING,
    off: Any = MISSING,
    advanced: bool = False,
    slider: tuple[float, float, float] | None = None,
) -> Any:
    """Declare a finite number from `low` to `high`. `above` excludes `low`, and `off=None` also allows null."""

    def convert(value: Any) -> Any:
        if value is None and off is None:
            return None
        value = value.item() if isinstance(value, np.generic) else value
        valid = (
            _is_numeric(value, Real) and low <= value <= high and abs(value) < 1e300 and not (above and value == low)
        )
        return float(value) + 0.0 if valid else MISSING

    allowed = _describe_range("a number", low, high, above) + (", or null" if off is None else "")
    if slider is None and high - low < inf:
        slider = (low + above * (high - low) / 100, high, (high - low) / 100)
    return Parameter("number", help, allowed, convert, default, off, advanced, slider)


def integer(
    help: str = "",
    low: int = 0,
    high: int = INT32_MAX,
    *,
    default: Any = MISSING,
    off: Any = MISSING,
    advanced: bool = False,
    slider: tuple[float, float, float] | None = None,
) -> Any:
    """Declare an integer from `low` to `high`."""

    def convert(value: Any) -> Any:
        return int(value) if _is_numeric(value, Real) and low <= value <= high and value == int(value) else MISSING

    if slider is None and high < INT32_MAX:
        slider = (low, high, 1)
    allowed = _describe_range("a whole number", low, high)
    return Parameter("integer", help, allowed, convert, default, off, advanced, slider)


def choice(help: str, choices: tuple[Any, ...], *, default: Any = MISSING, advanced: bool = False) -> Any:
    """Declare a parameter whose value is one of `choices`."""

    def convert(value: Any) -> Any:
        return value if any(type(value) is type(option) and value == option for option in choices) else MISSING

    allowed = " or ".join(str(option).lower() if isinstance(option, bool) else repr(option) for option in choices)
    return Parameter("choice", help, allowed, convert, default, advanced=advanced, choices=choices)


def flag(help: str = "", *, default: bool = False, advanced: bool = False) -> Any:
    """Declare a Boolean parameter."""
    return choice(help, (False, True), default=default, advanced=advanced)


def text(help: str = "", *, default: Any = MISSING, advanced: bool = False) -> Any:
    """Declare a string parameter."""
    return Parameter("text", help, "text", lambda v: v if is_text(v) else MISSING, default, advanced=advanced)


def define_literal(help: str, allowed: str, convert: Callable[[Any], Any], **options: Any) -> Any:
    """Declare a list or dict parameter. `convert` returns the normalized value, or MISSING if it is invalid."""
    return Parameter("literal", help, allowed, convert, **options)


def define_token_list(help: str, **options: Any) -> Any:
    def convert_tokens(value: Any) -> Any:
        valid = isinstance(value, list | tuple) and all(is_token(item) for item in value)
        return tuple(item if isinstance(item, str) else int(item) for item in value) if valid else MISSING

    return define_literal(help, 'a list of token ids and words, such as [13, "cat"]', convert_tokens, **options)


def define_min_keep() -> Any:
    return integer("The minimum number of tokens to keep.", default=1, advanced=True, slider=(1, 20, 1))


def define_last_n() -> Any:
    return integer(
        "The number of recent tokens to search; -1 is all of them, 0 is none.", -1, default=-1, slider=(-1, 1024, 1)
    )


def validate_integer(name: str, value: Any, low: int = 0, high: int = INT32_MAX) -> int:
    """Return `value` as an int from `low` to `high`, or raise a ValueError that names the argument `name`."""
    return integer("", low, high).validate_value(name, value)


def validate_seed(seed: Any) -> int:
    return validate_integer("seed", seed, 0, 2**64 - 1)


def validate_token_ids(name: str, value: Any, vocab: int | Sized | None = None) -> list[int]:
    """Return the list, array or tensor `value` as token ids, checked against `vocab` (a vocabulary or its size)."""
    items = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise ValueError(f"{name} must be a list of token ids, not {_format_value(value)}")
    ids, limit = list(items), (len(vocab) if isinstance(vocab, Sized) else vocab) or INT32_MAX
    for token in ids:
        if not ((type(token) is int or _is_numeric(token, Integral)) and 0 <= token < limit):
            raise ValueError(f"{name} must hold token ids from 0 to {limit - 1}, not {_format_value(token)}")
    return [int(token) for token in ids]


def is_token(value: Any) -> bool:
    """Return whether `value` specifies tokens: a token id or a non-empty string."""
    return (is_text(value) and value != "") or (_is_numeric(value, Integral) and 0 <= value <= INT32_MAX)


def is_text(value: Any) -> bool:
    """Return whether `value` is a string that can be encoded as UTF-8, which excludes lone surrogates."""
    return isinstance(value, str) and value.encode(errors="replace").decode() == value


def _is_numeric(value: Any, number_type: type) -> bool:
    return isinstance(value, number_type) and not isinstance(value, bool)


def _format_value(value: Any) -> str:
    try:
        return reprlib.repr(value)
    except ValueError:  # Python refuses to print an integer of thousands of digits
        return "a number that large"


def _describe_range(noun: str, low: float, high: float, above: bool = False) -> str:
    if high in (inf, INT32_MAX):
        return noun if low == -inf else f"{noun} {'above' if above else 'of at least'} {low}"
    return f"{noun} above {low} and at most {high}" if above else f"{noun} from {low} to {high}"
