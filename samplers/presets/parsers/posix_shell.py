"""Reads sh and bash scripts, with tree-sitter's grammar."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import TYPE_CHECKING

from samplerlab.samplers.presets.parsers.document import MAX_DEPTH
from samplerlab.samplers.presets.parsers.script import (
    ScriptBranch,
    ScriptStatement,
    ScriptToken,
    TokenPart,
    VariableReference,
)
from samplerlab.samplers.presets.parsers.setting_names import has_sampling_flag
from samplerlab.samplers.presets.parsers.shell_functions import inline_functions
from samplerlab.samplers.presets.parsers.tokenizer import tokenize_arguments

if TYPE_CHECKING:
    from tree_sitter import Node

_CONDITIONAL_NODE_TYPES = ("case_item", "elif_clause", "else_clause")
_ALTERNATE_EXPANSION = re.compile(r'"?\$\{(\w+)(?:\[@\])?:?\+(.*)\}"?', re.DOTALL)
_ANSI_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
# Artifacts of copying from a web page or terminal. Each replacement preserves the length, so offsets stay valid.
_PASTE_ARTIFACT_REPLACEMENTS = (
    (r"[^\S\n]", lambda match: " "),
    (r"[^\x01-\x7f]", lambda match: "_"),
    (r"`#[^`\n]*`", lambda match: " " * len(match[0])),  # the idiom for a comment between continuation lines
    # The rest of a command whose first line is commented out.
    (r"(?m)(?<![\\ ]\n)^ *#.*\\\n(?: *-.*\\\n)*+ *-.*", lambda match: re.sub(".", " ", match[0])),
    (r"(?m)^ *\$ ", lambda match: " " * len(match[0])),
    (r"(?<= )\\(?: +#[^\n]*| +)(?=\n)", lambda match: "\\".rjust(len(match[0]))),
    (r"\\\s*\Z", lambda match: " " * len(match[0])),
    (r"(?<=[ =/])<[\w./-]+>", lambda match: "_" * len(match[0])),
)


def parse_posix_script(text: str) -> list[ScriptStatement]:
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    source = text
    for pattern, replace in _PASTE_ARTIFACT_REPLACEMENTS:
        source = re.sub(pattern, replace, source)
    root = Parser(Language(tree_sitter_bash.language())).parse(f"{source}\n".encode()).root_node
    reader = _SyntaxTreeReader(text)
    if root.has_error:
        reader.check_syntax(root)
    statements = list(reader.read_statements(root, (), 0))
    # Reading a body appends the functions that it defines.
    bodies = {name: list(reader.read_statements(body, (), 0)) for name, body in reader.functions}
    return inline_functions(statements, bodies)


class _SyntaxTreeReader:
    def __init__(self, text: str) -> None:
        self.text = text
        self.line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        self.functions: list[tuple[str, Node]] = []  # (name, body)

    def get_text(self, node: "Node") -> str:
        return self.text[node.start_byte : node.end_byte]

    def get_line(self, node: "Node") -> int:
        return bisect_right(self.line_starts, node.start_byte)

    def check_syntax(self, root: "Node") -> None:
        """Raise ValueError for a parse error under `root` on a line with sampling flags, or at an unclosed quote that
        could hide them.
        """
        pending = [root]
        while pending:
            node = pending.pop()
            pending += reversed([child for child in node.children if child.has_error])
            if not (node.is_error or node.is_missing):
                continue
            line = self.get_line(node)
            region = self.text[self.line_starts[line - 1] : node.end_byte] + self.text[node.end_byte :].split("\n")[0]
            if (region.count("'") % 2 or region.count('"') % 2) and has_sampling_flag(self.text):
                raise ValueError(f"line {line}: a quotation mark is never closed")
            if has_sampling_flag(region):
                raise ValueError(f"line {line} is not valid shell syntax")

    def read_statements(
        self, node: "Node", branches: tuple[ScriptBranch, ...], depth: int
    ) -> Iterator[ScriptStatement]:
        if depth > 4 * MAX_DEPTH:
            raise ValueError(f"line {self.get_line(node)} is nested too deeply")
        if node.type == "variable_assignment":
            if (value := node.child_by_field_name("value")) is not None:  # as in OUTPUT=$(llama-cli ...)
                yield from self.read_statements(value, branches, depth + 1)
            yield self.read_assignment(node, branches)
        elif node.type == "command":
            yield from self.read_command(node, branches, [])
        elif node.type == "redirected_statement" and (body := node.children[0]).type == "command":
            # The grammar parses the arguments after a redirection as additional redirection targets.
            redirects = node.children_by_field_name("redirect")
            arguments = [n for redirect in redirects for n in redirect.children_by_field_name("destination")[1:]]
            yield from self.read_command(body, branches, arguments)
        elif node.type == "function_definition":
            name = self.get_text(node.children_by_field_name("name")[0])
            self.functions += [(name, body) for body in node.children_by_field_name("body")]
        elif node.type == "unset_command":
            yield from (ScriptStatement([], branches, self.get_text(name)) for name in node.named_children)
        else:
            if node.type == "for_statement" and (variable := node.child_by_field_name("variable")):
                for value in node.children_by_field_name("value"):
                    iteration = ScriptBranch(value.start_byte, self.get_line(value))
                    yield ScriptStatement([self.read_token(value)], (*branches, iteration), self.get_text(variable))
            then_branch = None
            for child in node.children:
                if child.type in ("then", "&&", "||"):
                    then_branch = ScriptBranch(child.start_byte, self.get_line(child))
                branch = (
                    ScriptBranch(child.start_byte, self.get_line(child))
                    if child.type in _CONDITIONAL_NODE_TYPES
                    else then_branch
                )
                if child.is_named:
                    yield from self.read_statements(child, (*branches, branch) if branch else branches, depth + 1)

    def read_command(
        self, node: "Node", branches: tuple[ScriptBranch, ...], extra_arguments: "list[Node]"
    ) -> Iterator[ScriptStatement]:
        names = [child for name in node.children_by_field_name("name") for child in name.children]
        tokens = self.read_tokens([*names, *node.children_by_field_name("argument"), *extra_arguments])
        prefix = [self.read_assignment(c, branches) for c in node.children if c.type == "variable_assignment"]
        name = self.get_text(names[0]) if names else ""
        if name == "read":
            for variable in filter(str.isidentifier, map(self.get_text, node.children_by_field_name("argument"))):
                yield ScriptStatement(
                    [ScriptToken((VariableReference("", f"${variable}"),), tokens[0].line)], branches, variable
                )
        elif name == ":":  # the idiom `: "${NAME:=default}"`
            for token in tokens[1:]:
                if (
                    len(token.parts) == 1
                    and isinstance(reference := token.parts[0], VariableReference)
                    and reference.default
                ):
                    yield ScriptStatement([token], branches, reference.name)
        elif name == "set" and tokens[1:2] and tokens[1].parts == ("--",):
            yield ScriptStatement(tokens[2:], branches, "@")
        else:
            yield ScriptStatement(tokens, branches, prefix=prefix)

    def read_assignment(self, node: "Node", branches: tuple[ScriptBranch, ...]) -> ScriptStatement:
        value = node.child_by_field_name("value")
        items = [] if value is None else value.named_children if value.type == "array" else [value]
        tokens = self.read_tokens([item for item in items if item.type != "comment"])
        is_append = any(child.type == "+=" for child in node.children)
        return ScriptStatement(tokens, branches, self.get_text(node.children[0]), "append" if is_append else "replace")

    def read_tokens(self, nodes: "list[Node]") -> list[ScriptToken]:
        tokens = []
        for node in nodes:
            match = _ALTERNATE_EXPANSION.fullmatch(self.get_text(node))
            if match and (node.type == "expansion" or node.named_child_count == 1):
                line = self.get_line(node)
                is_array = match[2].strip('"') == f"${{{match[1]}[@]}}"  # the idiom for an array that can be empty
                words = (
                    [ScriptToken((VariableReference(match[1], "", "splice"),), line)]
                    if is_array
                    else tokenize_arguments(match[2], line)
                )
                tokens += [word._replace(condition=match[1]) for word in words]
            else:
                tokens.append(self.read_token(node))
        return tokens

    def read_token(self, node: "Node") -> ScriptToken:
        parts = tuple(part for part in self.read_parts(node, False, 0) if part != "")
        return ScriptToken(parts, self.get_line(node), (node.start_byte, node.end_byte))

    def read_parts(self, node: "Node", is_quoted: bool, depth: int) -> Iterator[TokenPart]:
        source = self.get_text(node)
        if depth > MAX_DEPTH:
            raise ValueError(f"line {self.get_line(node)} is nested too deeply")
        if node.type == "concatenation":
            for child in node.children:
                yield from self.read_parts(child, is_quoted, depth + 1)
        elif node.type == "raw_string":
            yield source[1:-1]
        elif node.type == "ansi_c_string":
            yield re.sub(r"""\\([ntr\\'"])""", lambda match: _ANSI_ESCAPES.get(match[1], match[1]), source[2:-1])
        elif node.type == "string":
            offset = node.start_byte + 1
            for child in (child for child in node.named_children if child.type != "string_content"):
                start = child.end_byte - len(self.get_text(child).lstrip())
                yield _unescape_quoted(self.text[offset:start])
                yield from self.read_parts(child, True, depth + 1)
                offset = child.end_byte
            yield _unescape_quoted(self.text[offset : node.end_byte - 1])
        elif node.type in ("simple_expansion", "expansion"):
            yield self.read_reference(node, is_quoted, depth)
        elif node.type in ("command_substitution", "arithmetic_expansion", "process_substitution"):
            yield VariableReference("", source)
        else:
            yield re.sub(r"\\\n|\\(.)", r"\1", source)

    def read_reference(self, node: "Node", is_quoted: bool, depth: int) -> VariableReference:
        source = self.get_text(node).strip()
        match = re.fullmatch(r"\$(\w+)|\$\{(\w+)(\[[@*]\])?(?:(:?[-=?]).*)?\}", source, re.DOTALL)
        if match is None:
            return (
                VariableReference("@", source, "splice")
                if source in ("$@", "${@}", "$*")
                else VariableReference("", source)
            )
        default = None
        if match[4] and not match[4].endswith("?"):
            children = node.named_children[1:]
            default = tuple(part for child in children for part in self.read_parts(child, is_quoted, depth + 1))
        return VariableReference(
            match[1] or match[2], source, "splice" if match[3] else "join" if is_quoted else "split", default
        )


def _unescape_quoted(text: str) -> str:
    return re.sub(r'\\(["\\$`])|\\\n', r"\1", text)
