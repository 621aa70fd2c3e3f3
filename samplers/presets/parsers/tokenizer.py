"""Splits command lines into tokens, for the syntaxes that have no dependable parser on PyPI."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from samplerlab.samplers.presets.parsers.script import ScriptToken, TokenPart, VariableReference

_NEVER_MATCHES = r"(?!)"


@dataclass(frozen=True)
class ShellSyntax:
    """Regular expressions for the elements of one syntax."""

    skipped: str  # whitespace, line continuations and comments
    literal: str  # one unquoted character
    escape: str  # an escape sequence, which decodes to its last character
    quoted_escape: str  # an escape sequence inside double quotes
    reference: str  # with the groups `name` and, optionally, `default`
    operator: str = _NEVER_MATCHES
    single_quoted: str = r"'[^']*+'"
    closing_quote: str = '"'
    splits_variables: bool = True
    ignores_case: bool = False

    @cached_property
    def token_pattern(self) -> re.Pattern[str]:
        reference = re.sub(r"\?P<\w+>", "?:", self.reference)
        word = f"(?:{self._double_quoted}|{self.single_quoted}|{self.escape}|{reference}|{self.literal})++"
        return re.compile(rf"{self.skipped}|(?P<operator>{self.operator})|(?P<word>{word})|(?P<invalid>.)", re.DOTALL)

    @cached_property
    def part_pattern(self) -> re.Pattern[str]:
        quoted = f"(?P<double>{self._double_quoted})|(?P<single>{self.single_quoted})"
        return re.compile(f"{quoted}|(?P<escape>{self.escape})|(?P<reference>{self.reference})|\\w+|.", re.DOTALL)

    @cached_property
    def quoted_part_pattern(self) -> re.Pattern[str]:
        return re.compile(f"(?P<escape>{self.quoted_escape})|(?P<reference>{self.reference})|\\w+|.", re.DOTALL)

    @property
    def _double_quoted(self) -> str:
        return f'"(?:{self.quoted_escape}|[^"])*+{self.closing_quote}'


# The command of a service unit, a compose file or llama-swap: one command, in which a line break is whitespace.
ARGUMENTS = ShellSyntax(
    skipped=r"\s++|#[^\n]*+|\\[^\S\n]*+(?:\n|\Z)",
    literal=r"""[^\s'"\\]""",
    escape=r"\\[^\n]",
    quoted_escape=r'\\["\\]',
    reference=r"\$\$?\{?(?P<name>(?<=\{)[\w.]++(?:-[A-Za-z][\w.]*+)*+|\w++)(?::?-(?P<default>[^}\n]*+)(?=\}))?\}?",
)
_LIST_ITEM = ShellSyntax(_NEVER_MATCHES, _NEVER_MATCHES, _NEVER_MATCHES, _NEVER_MATCHES, ARGUMENTS.reference)


def tokenize_text(
    text: str, syntax: ShellSyntax, first_line: int = 1, offset: int | None = 0
) -> Iterator[ScriptToken | re.Match[str]]:
    """Yield the tokens and operator matches of `text`. `offset` is the position of `text` in the file, or None."""
    line = first_line
    for match in syntax.token_pattern.finditer(text):
        if match["invalid"] in ("'", '"'):
            raise ValueError(f"line {line}: a quotation mark is never closed")
        if match["operator"]:
            yield match
        elif match["word"]:
            span = None if offset is None else (offset + match.start(), offset + match.end())
            yield ScriptToken(_merge_literals(_read_parts(match["word"], syntax, is_quoted=False)), line, span)
        line += match[0].count("\n")


def tokenize_arguments(text: str, first_line: int, offset: int | None = None) -> list[ScriptToken]:
    return [token for token in tokenize_text(text, ARGUMENTS, first_line, offset) if isinstance(token, ScriptToken)]


def create_token(text: str, line: int) -> ScriptToken:
    """Return the token for `text`, one item of an argument list. Only variable references are interpreted."""
    return ScriptToken(_merge_literals(_read_parts(text, _LIST_ITEM, is_quoted=True)), line)


def _read_parts(text: str, syntax: ShellSyntax, *, is_quoted: bool) -> Iterator[TokenPart]:
    for match in (syntax.quoted_part_pattern if is_quoted else syntax.part_pattern).finditer(text):
        groups = match.groupdict()
        if groups.get("double"):
            yield from _read_parts(match[0][1:].removesuffix('"'), syntax, is_quoted=True)
        elif groups.get("single") and syntax is ARGUMENTS:  # variables are replaced before the quotes are read
            yield from create_token(match[0][1:-1], 0).parts
        elif groups.get("single"):
            yield match[0][1:-1].replace("''", "'")
        elif groups["escape"]:
            yield match[0][-1]
        elif groups["reference"]:
            name = groups["name"] or ""
            default = None if groups.get("default") is None else (groups["default"],)
            mode = "join" if is_quoted else "split" if syntax.splits_variables else "splice"
            yield VariableReference(name.upper() if syntax.ignores_case else name, match[0], mode, default)  # type: ignore[arg-type]
        else:
            yield match[0]


def _merge_literals(parts: Iterator[TokenPart]) -> tuple[TokenPart, ...]:
    merged: list[TokenPart] = []
    literals: list[str] = []
    for part in parts:
        if isinstance(part, str):
            literals.append(part)
        else:
            merged += ["".join(literals), part]
            literals = []
    return tuple(part for part in (*merged, "".join(literals)) if part != "")
