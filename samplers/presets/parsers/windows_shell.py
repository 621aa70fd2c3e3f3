"""Reads batch files and PowerShell scripts."""

import re
from collections.abc import Iterator
from dataclasses import replace

from samplerlab.samplers.presets.parsers.document import MAX_SECTIONS
from samplerlab.samplers.presets.parsers.script import (
    ExpandedWord,
    ScriptBranch,
    ScriptStatement,
    ScriptToken,
    VariableReference,
    Variables,
    get_literal,
)
from samplerlab.samplers.presets.parsers.tokenizer import ShellSyntax, tokenize_text

BATCH = ShellSyntax(
    skipped=r"[^\S\n]++|#[^\n]*+|\^[^\S\n]*+(?:\n|\Z)|\d?>>?(?:&\d|\s*+(?:\"[^\"\n]*\"|[^\s&|]+))",
    operator=r"[\n&|()]",
    literal=r'[^\s"^&|)>]|\)(?=[^\s&|)])',
    escape=r'\^\S|\\"',
    quoted_escape=r'\\"(?![^\S\n]*(?:\n|\Z)|\s+[-^])|""(?=\S)',
    reference=r"[%!](?P<name>~dp0|(?<=%)[\d*]|[A-Za-z_]\w*+(?=[%!]))(?:(?<!~dp0)(?<!%[\d*])[%!])?",
    single_quoted=r"(?!)",
    ignores_case=True,
)
POWERSHELL = ShellSyntax(
    skipped=r"(?:[^\S\n]|[,&])++|`[^\S\n]*+(?:\n|\Z)|<#.*?(?:#>|\Z)|#[^\n]*+|\[[A-Za-z][\w.]*+(?:\[\])?\]|--%",
    operator=r"[\n;|{})]|@?\(|\$(?:\w+:)?\w+(?:[^\S\n]*\+?=|\.Add(?:Range)?(?=\())",
    literal=r"""[^\s"'`;|,(){}]""",
    escape=r"`\S",
    quoted_escape=r'`.|""',
    reference=r"\$\([^()\n]*\)|(?:\$\{?(?:(?i:env|script|global):)?|(?<![^\s(,])@)(?P<name>\w++)\}?",
    single_quoted=r"'(?:[^']|'')*+'",
    splits_variables=False,
    ignores_case=True,
)
SCRIPT_DIRECTORY: Variables = {"~DP0": [ExpandedWord(".\\", 0)], "PSSCRIPTROOT": [ExpandedWord(".", 0)]}
_INVOCATION = re.compile(r" *(?:&|Start-Process|\.[\\/])", re.IGNORECASE)  # a command whose result is assigned
_BATCH_COMMENT = re.compile(
    r"(?im)(?:^|&)[^\S\n]*+@?(?:rem\b|::)[^\n]*|^[^\S\n]*+@?(?:echo|title)\b(?:\^\n|[^\n&])*+|(?<=\s)%=[^%\n]*+%"
)


def parse_batch_script(text: str) -> list[ScriptStatement]:
    source = _BATCH_COMMENT.sub(lambda match: re.sub(".", " ", match[0]), text)
    statements: list[ScriptStatement] = []
    tokens: list[ScriptToken] = []
    label: tuple[ScriptBranch, ...] = ()
    blocks: list[ScriptBranch] = []
    line = 1
    labels: dict[str, ScriptBranch] = {}
    for item in tokenize_text(f"{source}\n", BATCH):
        if isinstance(item, ScriptToken):
            tokens.append(item)
            line = item.line
            continue
        if tokens and get_literal(tokens[0]).startswith(":"):
            label = (labels.setdefault(get_literal(tokens[0]).lower(), ScriptBranch(item.start(), line)),)
        elif tokens:
            statements.append(_read_batch_statement(tokens, (*label, *blocks), ScriptBranch(item.start(), line)))
        tokens = []
        if item[0] == "(":
            blocks.append(ScriptBranch(item.end(), line))
        elif item[0] == ")":
            del blocks[-1:]
    return list(_inline_subroutines(statements, labels))


def _inline_subroutines(
    statements: list[ScriptStatement], labels: dict[str, ScriptBranch]
) -> Iterator[ScriptStatement]:
    """Insert the assignments under each of `labels` after the first `call :label` in `statements`."""
    for statement in statements:
        yield statement
        texts = [get_literal(token).lower() for token in statement.tokens[:2]]
        if texts[:1] == ["call"] and len(labels) <= MAX_SECTIONS and (label := labels.pop(texts[-1], None)):
            body = (s for s in statements if s.variable and s.branches[:1] == (label,))
            yield from (replace(s, branches=statement.branches + s.branches[1:]) for s in body)


def _read_batch_statement(
    tokens: list[ScriptToken], branches: tuple[ScriptBranch, ...], inline_branch: ScriptBranch
) -> ScriptStatement:
    keywords = [get_literal(token).lower().lstrip("@") for token in tokens]
    if keywords[0] in ("if", "else") and "set" in keywords:
        start = keywords.index("set")
        tokens, keywords, branches = tokens[start:], keywords[start:], (*branches, inline_branch)
    if keywords[0] != "set":
        return ScriptStatement(tokens, branches)
    is_computed = keywords[1:2] in (["/p"], ["/a"])
    first, *rest = tokens[1 + is_computed :] or [ScriptToken((), tokens[0].line)]
    name, _, value = get_literal(first).partition("=")
    parts = tuple(part for part in (value, *first.parts[1:]) if part != "")
    if is_computed:
        return ScriptStatement(
            [ScriptToken((VariableReference("", f"%{name}%"),), first.line)], branches, name.upper() or "?"
        )
    return ScriptStatement([ScriptToken(parts, first.line)] * bool(parts) + rest, branches, name.upper() or "?")


def parse_powershell_script(text: str) -> list[ScriptStatement]:
    statements = [ScriptStatement([])]
    blocks: list[ScriptBranch] = []
    parenthesis_depth, line = 0, 1
    for item in tokenize_text(text, POWERSHELL):
        if isinstance(item, ScriptToken):
            statements[-1].tokens.append(item)
            line = item.line
            continue
        operator = item[0]
        if operator in ("(", "@(", ")"):
            parenthesis_depth = max(0, parenthesis_depth + (-1 if operator == ")" else 1))
        elif assignment := re.match(r"\$(?:\w+:)?(\w+)\s*(=)?", operator):
            variable = "" if _INVOCATION.match(text, item.end()) else assignment[1].upper()
            statements.append(ScriptStatement([], tuple(blocks), variable, "replace" if assignment[2] else "append"))
        elif operator != "\n" or not (
            parenthesis_depth or text[max(0, item.start() - 80) : item.start()].rstrip()[-1:] == ","
        ):
            if operator == "{":
                blocks.append(ScriptBranch(item.start(), line))
            elif operator == "}":
                del blocks[-1:]
            statements.append(ScriptStatement([], tuple(blocks)))
    return [_mark_expression(statement) for statement in statements]


def _mark_expression(statement: ScriptStatement) -> ScriptStatement:
    """Mark the value of `statement` as unresolved if it is arithmetic or a cmdlet call.

    `+` concatenates argument lists.
    """
    if not statement.variable:
        return statement
    texts = [get_literal(token) for token in statement.tokens]
    has_flags = any(re.match(r"--[a-z]", text) for text in texts)
    if texts[:1] in (["New-Object"], ["::new"]):  # an empty list
        statement.tokens = []
    elif not has_flags and any(re.fullmatch(r"[-+*/]|Read-Host|Get-\w+|if", text, re.IGNORECASE) for text in texts):
        statement.tokens = [ScriptToken((VariableReference("", f"${statement.variable}"),), statement.tokens[0].line)]
    else:
        statement.tokens = [token for token, text in zip(statement.tokens, texts, strict=True) if text != "+"]
    return statement
