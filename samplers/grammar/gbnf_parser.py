"""Parses GBNF text into a graph of rules, whose leaves are already in llguidance's notation."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from samplerlab.samplers.grammar.matcher import (
    MAX_TERMINALS,
    TokenTerminal,
)

MAX_NESTING = 100
MAX_REPETITION_COUNT = 100_000

_SYMBOL = re.compile(
    r"""
      (?P<skip>     [ \t]+ | \#[^\r\n]* )
    | (?P<newline>  [\r\n] )
    | (?P<head>     [\w-]+ (?=[ \t]*::=) ) [ \t]*::=
    | (?P<name>     [\w-]+ )
    | (?P<text>     " (?:\\.|[^"\\])* " )
    | (?P<set>      \[ (?:\\.|[^]\\])* ] | \. )
    | (?P<token>    !? < [^>\r\n]+ > )
    | (?P<repeat>   [*+?] | \{ \s*[0-9]+\s* (?:,\s*(?:[0-9]+\s*)?)? } )
    | (?P<mark>     [(|)] )
    """,
    re.VERBOSE | re.DOTALL,
)
_CHARACTER = r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\.|."
_RANGE = re.compile(f"({_CHARACTER})(?:-({_CHARACTER}))?", re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"} | {c: c for c in '"\\[]-^'}
_SHORTHANDS = {"*": "{0,}", "+": "{1,}", "?": "{0,1}"}
_SYNTAX_ERRORS = {
    '"': "a quote is never closed",
    "[": "a [ is never closed",
    "<": "a < is never closed",
    "{": "a count must look like {2}, {2,} or {2,5}",
}
_UNICODE_RANGES = ((0, 0xD7FF), (0xE000, 0x10FFFF))  # excludes the surrogates, which UTF-8 cannot encode


class RuleItem(NamedTuple):
    symbol: "GbnfRule | str"  # a rule, or a character or token in llguidance's notation
    min_count: int = 1
    max_count: int | None = 1


@dataclass(eq=False)
class GbnfRule:
    """A named rule, or a part of one: a group, a string or a repetition."""

    name: str = ""
    alternatives: list[list[RuleItem]] = field(default_factory=list)  # empty until the rule is defined

    def list_references(self) -> list["GbnfRule"]:
        return [
            item.symbol
            for alternative in self.alternatives
            for item in alternative
            if isinstance(item.symbol, GbnfRule)
        ]


class GbnfParser:
    """A single-pass, non-recursive parser. A line break ends a rule, except inside parentheses or next to a `|`."""

    def __init__(self, gbnf: str) -> None:
        self.rules_by_name: dict[str, GbnfRule] = {}
        self.terminals: list[TokenTerminal] = []
        self._rule_stack: list[GbnfRule] = []  # the current rule, then its unclosed groups
        self._repetition_depth = 0  # the number of consecutive repetition operators
        position, line_start = 0, True
        try:
            while position < len(gbnf):
                if not (match := _SYMBOL.match(gbnf, position)):
                    raise ValueError(_SYNTAX_ERRORS.get(gbnf[position], f"unexpected {gbnf[position]!r}"))
                kind = str(match.lastgroup)
                if kind == "head":
                    self._define_rule(match[kind], line_start)
                elif kind not in ("skip", "newline"):
                    self._parse_symbol(kind, match[kind], line_start)
                position, line_start = match.end(), kind == "newline" or (line_start and kind == "skip")
            self._check_groups_closed()
        except ValueError as error:
            line = gbnf.count("\n", 0, min(position, len(gbnf.rstrip()))) + 1
            raise ValueError(f"line {line}: {error}") from None

    def _define_rule(self, name: str, line_start: bool) -> None:
        self._check_groups_closed()
        if not line_start:
            raise ValueError(f"the rule {name[:50]!r} must start on a new line")
        rule = self._get_rule(name)
        if rule.alternatives:
            raise ValueError(f"the rule {name[:50]!r} is defined twice")
        rule.alternatives.append([])
        self._rule_stack = [rule]

    def _parse_symbol(self, kind: str, text: str, line_start: bool) -> None:
        rule = self._rule_stack[-1] if self._rule_stack else None
        if rule is None or (line_start and len(self._rule_stack) == 1 and rule.alternatives[-1] and text != "|"):
            raise ValueError("expected a rule, such as name ::= ...; to continue over several lines, use ( )")
        items = rule.alternatives[-1]
        self._repetition_depth = self._repetition_depth + 1 if kind == "repeat" else 0
        if text == "|":
            rule.alternatives.append([])
        elif text == "(":
            if len(self._rule_stack) > MAX_NESTING:
                raise ValueError(f"brackets are nested too deeply; the limit is {MAX_NESTING}")
            self._rule_stack.append(GbnfRule(alternatives=[[]]))
            items.append(RuleItem(self._rule_stack[-1]))
        elif text == ")":
            if len(self._rule_stack) == 1:
                raise ValueError("a ) has no matching (")
            self._rule_stack.pop()
        elif kind == "repeat":
            if not items:
                raise ValueError(f"{text[0]} has nothing before it to repeat")
            if self._repetition_depth > MAX_NESTING:
                raise ValueError(f"repetitions are nested too deeply; the limit is {MAX_NESTING}")
            last = items.pop()
            symbol = last.symbol if last[1:] == (1, 1) else GbnfRule(alternatives=[[last]])
            items.append(RuleItem(symbol, *_parse_repetition(text)))
        elif kind == "text":
            codes = map(_parse_code_point, re.findall(_CHARACTER, text[1:-1], re.DOTALL))
            characters = [RuleItem(_format_character_class([(code, code)])) for code in codes]
            items.append(RuleItem(GbnfRule(alternatives=[characters])))
        elif kind == "set":
            items.append(RuleItem(_format_character_class(_parse_character_class(text))))
        else:
            items.append(RuleItem(self._get_rule(text) if kind == "name" else self._add_terminal(text)))

    def _get_rule(self, name: str) -> GbnfRule:
        return self.rules_by_name.setdefault(name, GbnfRule(name))

    def _add_terminal(self, text: str) -> str:
        spelling = text.removeprefix("!")
        by_id = re.fullmatch(r"<\[([0-9]{1,10})]>", spelling)
        if spelling.startswith("<[") and not by_id:
            raise ValueError("a token id must look like <[42]>")
        terminal = TokenTerminal(int(by_id[1]) if by_id else spelling, negated=text != spelling)
        if terminal not in self.terminals:
            self.terminals.append(terminal)
        if len(self.terminals) > MAX_TERMINALS:
            raise ValueError(f"too many different token terminals; the limit is {MAX_TERMINALS}")
        return f"<[{self.terminals.index(terminal)}]>"

    def _check_groups_closed(self) -> None:
        if len(self._rule_stack) > 1:
            raise ValueError(f"a ( in the rule {self._rule_stack[0].name[:50]!r} is never closed")


def _parse_repetition(text: str) -> tuple[int, int | None]:
    bounds = [bound.strip() for bound in _SHORTHANDS.get(text, text)[1:-1].split(",")]
    if any(float(bound or 0) > MAX_REPETITION_COUNT for bound in bounds):
        raise ValueError(f"a count is too large; the limit is {MAX_REPETITION_COUNT:,}")
    min_count, max_count = int(bounds[0]), int(bounds[-1]) if bounds[-1] else None
    if max_count is not None and max_count < min_count:
        raise ValueError(f"the count {{{min_count},{max_count}}} has a minimum above its maximum")
    return min_count, max_count


def _parse_code_point(text: str) -> int:
    if len(text) == 2 and text[1] not in _ESCAPES:
        raise ValueError(f"a backslash before {text[1]!r} is not a complete escape")
    return int(text[2:], 16) if len(text) > 2 else ord(_ESCAPES[text[1]] if text[1:] else text)


def _parse_character_class(text: str) -> list[tuple[int, int]]:
    """Return the code point ranges of `text`, a character class or a dot."""
    negated = text == "." or text.startswith("[^")
    ranges = sorted(
        (_parse_code_point(low), _parse_code_point(high or low)) for low, high in _RANGE.findall(text[1 + negated : -1])
    )
    if any(low > high for low, high in ranges):
        raise ValueError(f"a range in {text[:50]!r} has a minimum above its maximum")
    return list(_invert_ranges(ranges)) if negated else ranges


def _invert_ranges(ranges: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    start = 0
    for low, high in ranges:
        yield start, low - 1
        start = max(start, high + 1)
    yield start, _UNICODE_RANGES[-1][1]


def _format_character_class(ranges: list[tuple[int, int]]) -> str:
    """Return a Lark regex that matches one character in `ranges`."""
    clipped = [(max(low, first), min(high, last)) for low, high in ranges for first, last in _UNICODE_RANGES]
    if not (parts := [rf"\x{{{low:x}}}-\x{{{high:x}}}" for low, high in clipped if low <= high]):
        raise ValueError("a character class or an escape matches no character")
    return f"/[{''.join(parts)}]/"
