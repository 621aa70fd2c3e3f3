"""Finds the commands in service units, Dockerfiles, compose files, Kubernetes manifests and llama-swap files."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from samplerlab.samplers.presets.parsers.document import ParsedMapping, PresetEntry, check_entry_count
from samplerlab.samplers.presets.parsers.json_text import load_json
from samplerlab.samplers.presets.parsers.llama_swap import list_variants
from samplerlab.samplers.presets.parsers.script import (
    ExpandedWord,
    ScriptCommand,
    ScriptExpander,
    ScriptStatement,
    ScriptToken,
    Variables,
)
from samplerlab.samplers.presets.parsers.tokenizer import create_token, tokenize_arguments
from samplerlab.samplers.presets.parsers.yaml_text import SourceText

_COMMAND_KEYS = ("image", "entrypoint", "command", "cmd", "args")
_COMMENT_LINE = re.compile(r"(?m)^[^\S\n]*[#;][^\n]*\n")
_DIRECTIVE = re.compile(r"(?m)^[^\S\n]*(\w+)(?:[^\S\n]*=[^\S\n]*|[^\S\n]+)((?:\\[^\S\n]*\n|[^\n])*+)")
_SCALAR_TYPES = (str, int, float)


def read_service_unit(text: str) -> Iterator[tuple[str, ScriptCommand]]:
    """Yield the commands of `text`, which is a systemd unit, a Podman quadlet or a supervisord program."""
    directives = list(_read_directives(text))
    variables = _read_variables(tokens for key, _, tokens in directives if key.lower() == "environment")
    image = [token for key, _, tokens in directives if key == "Image" for token in tokens]
    for key, _, tokens in directives:
        if key in ("ExecStart", "Exec", "command") and tokens:
            if tokens[0].parts and isinstance(executable := tokens[0].parts[0], str) and key == "ExecStart":
                tokens[0] = tokens[0]._replace(parts=(executable.lstrip("-@:+!"), *tokens[0].parts[1:]))
            yield from _expand_command("", image + tokens, variables)


def read_dockerfile(text: str) -> Iterator[tuple[str, ScriptCommand]]:
    directives = list(_read_directives(text))
    variables = _read_variables(tokens for key, _, tokens in directives if key in ("ENV", "ARG"))
    arguments: dict[str, list[ScriptToken]] = {}
    for key, value, tokens in directives:
        arguments[key] = tokens
        if tokens and value.startswith("["):
            with suppress(ValueError):
                items = load_json(re.sub(r"\\\s*\n", " ", value))
                arguments[key] = [create_token(str(item), tokens[0].line) for item in items]
    command = arguments.get("FROM", [])[:1] + arguments.get("ENTRYPOINT", []) + arguments.get("CMD", [])
    yield from _expand_command("", command, variables)


def read_yaml_commands(data: Any, text: str) -> Iterator[tuple[str, ScriptCommand]]:
    """Yield the command of each mapping in `data` that has one, titled with the mapping's key or name."""
    macros = _read_macros(data, text, {}) if isinstance(data, ParsedMapping) else {}
    pending: list[tuple[str, Any]] = [("", data)]
    visited: set[int] = set()
    command_count = 0
    while pending:
        title, node = pending.pop()
        if id(node) in visited:
            continue
        visited.add(id(node))
        if isinstance(node, list):
            pending += [(title, item) for item in reversed(node) if isinstance(item, list | ParsedMapping)]
        elif isinstance(node, ParsedMapping) and node.keys() & set(_COMMAND_KEYS):
            check_entry_count(command_count := command_count + 1)
            yield from _read_container(str(node.get("name", title)) if "cmd" not in node else title, node, text, macros)
        elif isinstance(node, ParsedMapping):
            pending += [(key, value) for key, value in reversed(node.items()) if not key.startswith("x-")]


def _read_container(
    title: str, table: ParsedMapping, text: str, macros: Variables
) -> Iterator[tuple[str, ScriptCommand]]:
    entries = {entry.key: entry for entry in table.entries}
    variables = _read_macros(table, text, macros)
    for entry in (entries[key] for key in ("environment", "env") if key in entries):
        for name, value in _read_environment(entry.value):
            variables[name] = ScriptExpander(macros).expand_tokens([create_token(value, entry.line or 1)])
    tokens = [token for key in _COMMAND_KEYS if key in entries for token in _tokenize_value(entries[key], text)]
    for _, command in _expand_command(title, tokens, variables):
        yield from ((name, command._replace(request_fields=fields)) for name, fields in list_variants(title, table))


def _read_macros(table: ParsedMapping, text: str, inherited: Variables) -> Variables:
    """Return `inherited` plus the llama-swap macros of `table`. A macro can reference earlier ones."""
    expander = ScriptExpander(dict(inherited))
    if isinstance(macros := table.get("macros"), ParsedMapping):
        expander.expand_statements(
            [ScriptStatement(_tokenize_value(entry, text), variable=entry.key) for entry in macros.entries if entry.key]
        )
    return expander.variables


def _read_environment(value: Any) -> Iterator[tuple[str, str]]:
    for item in value.items() if isinstance(value, ParsedMapping) else value if isinstance(value, list) else ():
        if isinstance(item, ParsedMapping):
            item = (item.get("name"), item.get("value"))
        elif isinstance(item, str):
            item = item.partition("=")[::2]
        if isinstance(item, tuple) and all(isinstance(part, _SCALAR_TYPES) for part in item):
            yield str(item[0]), str(item[1])


def _tokenize_value(entry: PresetEntry, text: str) -> list[ScriptToken]:
    value, line = entry.value, entry.line or 1
    if isinstance(value, list):
        check_entry_count(len(value))
        return [create_token(str(item), line) for item in value if isinstance(item, _SCALAR_TYPES)]
    if isinstance(value, SourceText):
        return tokenize_arguments(value.source, text.count("\n", 0, value.offset) + 1, value.offset)
    return tokenize_arguments(str(value), line) if isinstance(value, _SCALAR_TYPES) else []


def _read_directives(text: str) -> Iterator[tuple[str, str, list[ScriptToken]]]:
    """Yield (key, value, tokens) per logical line of `text`. A comment line does not end a continuation."""
    source = _COMMENT_LINE.sub(lambda match: "\\\n".rjust(len(match[0])), text)
    line, offset = 1, 0
    for match in _DIRECTIVE.finditer(source):
        line, offset = line + source.count("\n", offset, match.start(2)), match.start(2)
        if re.fullmatch(r"ExecStart|Exec|Image|[Ee]nvironment|command|FROM|ENV|ARG|ENTRYPOINT|CMD", match[1]):
            yield match[1], match[2], tokenize_arguments(match[2], line, offset)


def _read_variables(assignments: Iterator[list[ScriptToken]]) -> Variables:
    expander = ScriptExpander({})
    for tokens in assignments:
        for word in expander.expand_tokens(tokens):
            name, _, value = word.text.partition("=")
            expander.variables[name] = [ExpandedWord(value, word.line, None, word.is_resolved)]
    return expander.variables


def _expand_command(title: str, tokens: list[ScriptToken], variables: Variables) -> Iterator[tuple[str, ScriptCommand]]:
    for command in ScriptExpander(variables).expand_statements([ScriptStatement(tokens)]):
        yield title, command
