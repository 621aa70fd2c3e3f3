"""Tracks one output through a grammar and computes the mask of allowed tokens. No other module calls llguidance.

llguidance is given a synthetic vocabulary: one symbol for each token terminal, one for EOS, and then the model's tokens
as plain bytes. This module therefore decides how EOS and special tokens are matched.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from samplerlab.samplers.parsing.parameters import validate_token_ids
from samplerlab.samplers.vocabulary import Vocabulary

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLParserLimits, LLTokenizer

MAX_TERMINALS = 63
MAX_PARSES = 64
_EOS_SYMBOL, _FIRST_TOKEN_SYMBOL = MAX_TERMINALS, MAX_TERMINALS + 1
_HEADER = '%llguidance {"no_forcing": true}\n'  # allows every tokenization of fixed text
_SPECIAL_PREFIX = b"\xff"  # marks llguidance's special tokens; never occurs in UTF-8
_MAX_TOKEN_BYTES = 1000  # llguidance's token trie has at most 1,024 levels
_STACK_BYTES = 200 * 2**20  # virtual memory; enough for the deepest grammar within the length limit
_STACK_SIZE_LOCK = threading.Lock()
_MESSAGE_REPLACEMENTS = {
    r"^at \d+\(\d+\): |failed to compile JSON schema: ": "",  # positions in the generated Lark text
    r"(?s)regex parse error:.*?\nerror: ": "a pattern cannot be used: ",
    r"oneOf constraints are not supported.*": "oneOf cannot be enforced where its options may overlap; use anyOf",
    r"panic: .*symbols\.len\(\).*": "over 65,000 characters and rules",
}


class LlguidancePanicError(ValueError):
    """llguidance's Rust code panicked."""


class TokenTerminal(NamedTuple):
    """A terminal that matches one token, given by id or text. If `negated`, it matches any other token."""

    token: int | str
    negated: bool


class LarkGrammar(NamedTuple):
    """A grammar in llguidance's Lark notation, where <[i]> stands for `terminals[i]`."""

    lark: str
    terminals: tuple[TokenTerminal, ...] = ()


@lru_cache(maxsize=32)
def validate_grammar(grammar: LarkGrammar) -> None:
    """Raise ValueError if llguidance cannot compile `grammar`."""
    from llguidance import LLMatcher

    text, tokenizer = _HEADER + grammar.lark, _build_tokenizer(Vocabulary([], lambda _: []))
    _, messages = _run_with_large_stack(
        lambda: LLMatcher.validate_grammar_with_warnings(text, tokenizer, limits=_build_limits())
    )
    if messages:  # a warning means that a constraint would be ignored
        raise ValueError(_shorten_message(messages[0]))


class GrammarMatcher:
    """The parse state of one output.

    A token can match both a token terminal and the characters of a rule, so the output may have several parses, each
    with its own llguidance parser. After a token that the grammar rejects, there are none.
    """

    def __init__(
        self, vocab: Vocabulary, terminal_masks: Sequence[NDArray[np.bool_]], parsers: list[LLMatcher]
    ) -> None:
        self._vocab = vocab
        self._terminal_masks = terminal_masks  # [V] for each token terminal
        self._parsers = parsers
        self._is_finished = False
        # llguidance mutates a parser even to compute a mask, and releases the GIL while it does.
        self._lock = threading.Lock()

    @staticmethod
    def from_grammar(vocab: Vocabulary, grammar: LarkGrammar) -> GrammarMatcher:
        return vocab.get_cached(_compile_matcher, grammar).copy()

    def copy(self) -> GrammarMatcher:
        with self._lock:
            clone = GrammarMatcher(self._vocab, self._terminal_masks, [parser.deep_copy() for parser in self._parsers])
            clone._is_finished = self._is_finished
        return clone

    def compute_token_mask(self) -> NDArray[np.bool_]:
        """Return the mask [V] of the tokens that may come next."""
        symbol_mask = np.zeros(_FIRST_TOKEN_SYMBOL + len(self._vocab), dtype=np.bool_)
        with self._lock:
            for parser in self._parsers:
                bits = np.frombuffer(parser.compute_bitmask(), dtype=np.uint8)
                if _can_continue(parser):
                    symbol_mask |= np.unpackbits(bits, count=len(symbol_mask), bitorder="little").view(np.bool_)
        token_mask = symbol_mask[_FIRST_TOKEN_SYMBOL:]
        for index, terminal_mask in enumerate(self._terminal_masks):
            if symbol_mask[index]:
                token_mask |= terminal_mask
        token_mask[list(self._vocab.eos_token_ids)] = self._is_finished or symbol_mask[_EOS_SYMBOL]
        return token_mask

    def accept_token(self, token: int) -> None:
        with self._lock:
            if token in self._vocab.eos_token_ids:
                self._is_finished |= any(parser.is_accepting() for parser in self._parsers)
                self._parsers = []
                return
            symbols = [index for index, mask in enumerate(self._terminal_masks) if mask[token]]
            if _get_matchable_bytes(self._vocab, token):
                symbols.append(_FIRST_TOKEN_SYMBOL + token)
            self._parsers = [child for parser in self._parsers for child in _advance_parser(parser, symbols)]
            self._is_finished = False
            if len(self._parsers) > MAX_PARSES:
                raise ValueError(f"token terminals overlap so much that the output has over {MAX_PARSES} parses")


def _advance_parser(parser: LLMatcher, symbols: list[int]) -> list[LLMatcher]:
    """Return one advanced parser for each of `symbols` that `parser` allows. The first one is `parser` itself."""
    valid_symbols = [symbol for symbol in symbols if parser.validate_tokens([symbol])]
    if not _can_continue(parser):
        return []
    forks = [parser.deep_copy() if index else parser for index in range(len(valid_symbols))]
    for fork, symbol in zip(forks, valid_symbols, strict=True):
        fork.consume_token(symbol)
    return forks


def _compile_matcher(vocab: Vocabulary, grammar: LarkGrammar) -> GrammarMatcher:
    from llguidance import LLMatcher

    terminal_masks = [_compute_terminal_mask(vocab, terminal) for terminal in grammar.terminals]
    text, tokenizer = _HEADER + grammar.lark, vocab.get_cached(_build_tokenizer)
    parser = _run_with_large_stack(lambda: LLMatcher(tokenizer, text, log_level=0, limits=_build_limits()))
    matcher = GrammarMatcher(vocab, terminal_masks, [parser])
    matcher.compute_token_mask()  # raises compilation errors, and caches the first mask for all copies
    return matcher


def _compute_terminal_mask(vocab: Vocabulary, terminal: TokenTerminal) -> NDArray[np.bool_]:
    if isinstance(terminal.token, int):
        ids = validate_token_ids("a token terminal", [terminal.token], len(vocab))
    else:
        spelling = terminal.token.encode()
        if not (ids := [token for token, piece in enumerate(vocab.pieces) if piece == spelling]):
            raise ValueError(f"{terminal.token[:50]} is not a token of this model; put text in quotes")
    if not terminal.negated and vocab.eos_token_ids.issuperset(ids):
        raise ValueError(f"token {ids[0]} is an EOS token, which is always allowed after a complete output; remove it")
    mask = np.array([terminal.negated and bool(piece) for piece in vocab.pieces])
    mask[ids] = not terminal.negated
    return mask


def _get_matchable_bytes(vocab: Vocabulary, token: int) -> bytes:
    """Return the bytes that `token` matches in character rules, or b"" if it cannot match text."""
    piece = vocab.pieces[token]
    return (
        b"" if token in vocab.special_token_ids or _SPECIAL_PREFIX in piece or len(piece) > _MAX_TOKEN_BYTES else piece
    )


class _SymbolTokenizer:
    """The synthetic vocabulary, with the interface that llguidance's `TokenizerWrapper` expects."""

    eos_token_id, bos_token_id = _EOS_SYMBOL, None

    def __init__(self, vocab: Vocabulary) -> None:
        self.tokens = [_SPECIAL_PREFIX + b"<%d>" % symbol for symbol in range(_FIRST_TOKEN_SYMBOL)]
        self.tokens += [_get_matchable_bytes(vocab, token) for token in range(len(vocab))]

    def __call__(self, text: bytes) -> list[int]:
        return []  # only used for token forcing, which is disabled


def _build_tokenizer(vocab: Vocabulary) -> LLTokenizer:
    from llguidance import LLTokenizer, TokenizerWrapper

    return LLTokenizer(TokenizerWrapper(_SymbolTokenizer(vocab)))


def _build_limits() -> LLParserLimits:
    from llguidance import LLParserLimits

    return LLParserLimits(
        max_items_in_row=30_000,
        step_max_items=200_000,
        initial_lexer_fuel=10_000_000,
        step_lexer_fuel=1_000_000,
        verbose_errors=False,
    )


def _run_with_large_stack[T](function: Callable[[], T]) -> T:
    """Call `function` on a thread with a large stack. llguidance's recursive compiler overflows the default one."""
    with ThreadPoolExecutor(1) as pool:
        with _STACK_SIZE_LOCK:
            previous_size = threading.stack_size(_STACK_BYTES)
            try:
                future = pool.submit(function)
            finally:
                threading.stack_size(previous_size)
        if type(error := future.exception()).__name__ == "PanicException":  # a BaseException that cannot be imported
            raise LlguidancePanicError(f"llguidance failed to compile the grammar ({_shorten_message(str(error))})")
        return future.result()


def _can_continue(parser: LLMatcher) -> bool:
    """Return False if no token can extend the output of `parser`. Raise ValueError if it exceeded a limit."""
    error = parser.get_error()
    if error and not error.startswith("NoExtension"):
        raise ValueError(f"the grammar is too large or too ambiguous to parse ({_shorten_message(error)})")
    return not error


def _shorten_message(message: str) -> str:
    for pattern, replacement in _MESSAGE_REPLACEMENTS.items():
        message = re.sub(pattern, replacement, message)
    return message.partition("\n")[0][:200]
