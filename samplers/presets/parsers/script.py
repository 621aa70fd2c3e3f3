"""A shell-independent representation of a script's assignments and commands, and variable expansion."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from samplerlab.samplers.presets.parsers.document import MAX_CHARACTERS, MAX_SECTIONS, PresetEntry, TextSpan

_WORD = re.compile(r"""(?:"(?:\\"|[^"])*+"|'[^']*+'|\S)++""")
_QUOTED = re.compile(r""""((?:\\"|[^"])*+)"|'([^']*+)'""")
_FLAG_LIST = re.compile(r"\s--?[A-Za-z]|^--?[A-Za-z][\w-]*\s")
# How sh, batch and PowerShell test that the variable NAME is unset or empty.
_UNSET_TEST = (
    r"""(?:(?<!! )-z|-not|!)\s*["(]?\$\{?(?:env:)?NAME\b|(?:not defined|! -v) NAME\b"""
    r"""|(?<!not )"(?:%NAME%|!NAME!|\$\{?NAME\}?)"\s*==?\s*"{2}"""
)
_BUILTINS = ("echo", "printf", "return", "exit", "shift", "cd")
_SCRIPT_ARGUMENT = re.compile(r"\$\{?\d\}?|%~?\d")
MAX_STEPS = 1_000_000  # tokens, counted once for each branch that assigns variables


class VariableReference(NamedTuple):
    """A reference to the variable `name`. An empty `name` marks an expression whose value is unknown."""

    name: str
    source: str
    mode: Literal["join", "splice", "split"] = "join"  # expand to one word, to its words, or split at whitespace
    default: "tuple[str | VariableReference, ...] | None" = None


TokenPart = str | VariableReference


class ScriptToken(NamedTuple):
    parts: tuple[TokenPart, ...]
    line: int
    span: TextSpan | None = None
    condition: str = ""  # a variable that must be set for the token to count, as in `${NAME:+--flag}`


class ExpandedWord(NamedTuple):
    """A token after expansion."""

    text: str
    line: int
    span: TextSpan | None = None
    is_resolved: bool = True


class ScriptBranch(NamedTuple):
    """A block that runs only under a condition."""

    offset: int
    line: int


@dataclass
class ScriptStatement:
    tokens: list[ScriptToken]
    branches: tuple[ScriptBranch, ...] = ()  # the enclosing branches, outermost first
    variable: str = ""  # the assignment target; empty for a command
    mode: Literal["replace", "append", "default"] = "replace"  # "default" assigns only an unset or empty variable
    prefix: "list[ScriptStatement]" = field(default_factory=list)  # assignments for this command alone

    @property
    def is_launch(self) -> bool:
        """Whether the statement is a command that can start a program."""
        return bool(self.tokens) and not self.variable and get_literal(self.tokens[0]) not in _BUILTINS


class ScriptCommand(NamedTuple):
    words: list[ExpandedWord]
    environment: dict[str, ExpandedWord]
    line: int  # the line of the command, or of the branch whose assignments were applied
    end_offset: int | None = None  # the text offset at which an argument can be appended
    notes: tuple[str, ...] = ()
    request_fields: tuple[PresetEntry, ...] = ()  # fields that a proxy sets in each request to the server


Variables = dict[str, list[ExpandedWord]]


def get_literal(token: ScriptToken) -> str:
    """Return the text of `token` before its first variable reference."""
    return token.parts[0] if token.parts and isinstance(token.parts[0], str) else ""


def resolve_default_branches(statements: Sequence[ScriptStatement], text: str) -> Iterator[ScriptStatement]:
    """Convert each `if NAME is unset, assign NAME` in `statements` to a default assignment, so that it creates no
    section.
    """
    lines = ["", *text.split("\n")]
    for statement in statements:
        line = statement.branches[-1].line if statement.variable and statement.branches else 0
        condition = lines[line - 1] if lines[line].strip() in ("then", "{") else lines[line]
        if line and re.search(_UNSET_TEST.replace("NAME", re.escape(statement.variable)), condition[:300], re.I):
            yield replace(statement, branches=statement.branches[:-1], mode="default")
        else:
            yield statement


def expand_script(
    statements: Sequence[ScriptStatement], predefined: Variables | None = None
) -> Iterator[ScriptCommand]:
    """Yield the commands of `statements` with variables expanded: once with no branch, and once per branch that assigns
    any.
    """
    used = _find_used_variables(statements)
    statements = [s for s in statements if not (s.variable and s.branches) or s.variable in used]
    paths = list(dict.fromkeys([(), *(statement.branches for statement in statements if statement.variable)]))
    if len(paths) > MAX_SECTIONS or len(paths) * sum(len(s.tokens) + 1 for s in statements) > MAX_STEPS:
        raise ValueError(f"the script assigns variables in {len(paths):,} branches, over the limit for its length")
    assigning = {branch for path in paths for branch in path}
    for path in paths:
        expander = ScriptExpander(dict(predefined or {}))
        active = [s for s in statements if assigning.intersection(s.branches) <= set(path)]
        for command in expander.expand_statements(active):
            yield command._replace(line=path[-1].line) if path else command


def _find_used_variables(statements: Sequence[ScriptStatement]) -> set[str]:
    """Return the variables whose value can reach a program.

    A branch that assigns only other variables creates no section.
    """
    sources: dict[str, set[str]] = {"": set()}  # by variable; "" stands for all commands
    for statement in statements:
        if statement.variable.startswith("LLAMA_ARG_"):
            sources[""].add(statement.variable)
        if statement.variable or statement.is_launch:
            for token in (token for each in (statement, *statement.prefix) for token in each.tokens):
                sources.setdefault(statement.variable, set()).update([token.condition], _list_variables(token.parts))
    used, pending = set(), [""]
    while pending:
        names = sources.pop(pending.pop(), set())
        used |= names
        pending += names
    return used


def _list_variables(parts: Sequence[TokenPart]) -> Iterator[str]:
    for part in parts:
        if isinstance(part, VariableReference):
            yield part.name
            yield from _list_variables(part.default or ())


class ScriptExpander:
    def __init__(self, variables: Variables) -> None:
        self.variables, self.budget = variables, 4 * MAX_CHARACTERS

    def expand_statements(self, statements: Sequence[ScriptStatement]) -> list[ScriptCommand]:
        commands: list[ScriptCommand] = []
        for statement in statements:
            words = self.expand_tokens(statement.tokens)
            end_offset = statement.tokens[-1].span[1] if words and statement.tokens[-1].span else None
            if statement.mode == "default" and self._is_set(statement.variable):
                continue
            if statement.variable:
                earlier = self.variables.get(statement.variable, []) if statement.mode == "append" else []
                self.variables[statement.variable] = earlier + words
                self._consume_budget(len(earlier))
            elif words and commands and re.match(r"--?[A-Za-z]", words[0].text):
                commands[-1].words.extend(words)
                commands[-1] = commands[-1]._replace(end_offset=end_offset)
                if not commands[-1].notes and not commands[-1].words[0].text.startswith("-"):
                    note = (
                        f"Line {words[0].line} is read as part of the command above it. A shell would not do so, "
                        "because the line before it has no continuation character."
                    )
                    commands[-1] = commands[-1]._replace(notes=(note,))
            elif words:
                scope = self.variables | {s.variable: self.expand_tokens(s.tokens) for s in statement.prefix}
                self._consume_budget(len(scope))
                environment = {name: v[0] for name, v in scope.items() if v and name.startswith("LLAMA_ARG_")}
                commands.append(ScriptCommand(words, environment, words[0].line, end_offset))
        return commands

    def expand_tokens(self, tokens: Sequence[ScriptToken]) -> list[ExpandedWord]:
        active = (token for token in tokens if not token.condition or self._is_set(token.condition))
        words = [word for token in active for word in self._expand_token(token)]
        self._consume_budget(len(words))
        return words

    def _is_set(self, name: str) -> bool:
        """Return whether the variable `name` is non-empty when the script is started without arguments."""
        return any(word.text and not _SCRIPT_ARGUMENT.fullmatch(word.text) for word in self.variables.get(name, []))

    def _expand_token(self, token: ScriptToken) -> list[ExpandedWord]:
        reference = token.parts[0] if len(token.parts) == 1 else None
        if not isinstance(reference, VariableReference) or reference.mode == "join":
            return [self._join_parts(token)]
        words = self.variables.get(reference.name, [])
        if len(words) <= 1 and (words or reference.name not in self.variables or reference.default is not None):
            words = [self._join_parts(token)]
        else:
            words = [word._replace(span=None) for word in words]  # an export edits the command, never a variable
        if reference.mode == "split":
            return [piece for word in words if word.text for piece in split_flag_list(word)]
        return words

    def _join_parts(self, token: ScriptToken) -> ExpandedWord:
        texts, is_resolved = [], True
        for part in token.parts:
            if isinstance(part, str):
                words = [ExpandedWord(part, token.line)]
            elif part.default is not None and not self._is_set(part.name):
                words = [self._join_parts(token._replace(parts=part.default))]
            else:
                words = self.variables.get(part.name, [ExpandedWord(part.source, token.line, is_resolved=False)])
            texts.append(" ".join(word.text for word in words))
            self._consume_budget(len(texts[-1]))
            is_resolved &= all(word.is_resolved for word in words)
        return ExpandedWord("".join(texts), token.line, token.span, is_resolved)

    def _consume_budget(self, size: int) -> None:
        self.budget -= size
        if self.budget < 0:
            raise ValueError(f"the variables expand beyond the limit of {4 * MAX_CHARACTERS:,} characters")


def split_flag_list(word: ExpandedWord) -> list[ExpandedWord]:
    """Split `word` if it contains several flags. Any other word, such as a path with spaces, is returned unchanged."""
    if not _FLAG_LIST.search(word.text):
        return [word]
    texts = (_QUOTED.sub(_remove_quotes, text) for text in _WORD.findall(word.text) if text != "\\")
    return [ExpandedWord(text, word.line, None, word.is_resolved or not re.search(r"[$%]", text)) for text in texts]


def _remove_quotes(match: re.Match[str]) -> str:
    return match[2] if match[1] is None else match[1].replace('\\"', '"')
