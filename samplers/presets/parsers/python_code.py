"""Finds sampling settings in Python source, from its syntax tree."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from textwrap import dedent

from samplerlab.samplers.presets.parsers.commands import find_program, read_commands
from samplerlab.samplers.presets.parsers.document import (
    ParsedMapping,
    PresetDocument,
    PresetEntry,
    Sections,
    UnresolvedValue,
    collect_sections,
)
from samplerlab.samplers.presets.parsers.python_constants import ConstantEvaluator, get_callee
from samplerlab.samplers.presets.parsers.requests import has_settings, read_request
from samplerlab.samplers.presets.parsers.script import ExpandedWord, ScriptCommand
from samplerlab.samplers.presets.parsers.setting_names import is_sampling_name
from samplerlab.samplers.presets.parsers.whitespace import replace_special_spaces

_MODULE_ENGINES = {"transformers": "transformers", "vllm": "vllm", "sglang": "sglang", "ollama": "ollama"}
# Unqualified callee name -> (engine, form).
_CALLEES = {
    "GenerationConfig": ("transformers", "json"),
    "SamplingParams": ("vllm", "json"),
    "create_completion": ("llama-cpp-python", "completion"),
    "create_chat_completion": ("llama-cpp-python", "chat"),
    "make_sampler": ("mlx-lm", "python"),
}


def parse_python(text: str) -> ast.Module:
    source = dedent(re.sub(r"(?m)^(>>>|\.\.\.) ", "", replace_special_spaces(text)))
    source = re.sub(r"(?m)^\s*?[!%](?=[A-Za-z%])", "#", source)  # notebook commands
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except SyntaxError as error:
        raise ValueError(f"line {error.lineno or 1} is not valid Python: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise ValueError("the Python code is nested too deeply") from None


def read_python(tree: ast.Module) -> Sections:
    """Return one section per call in `tree` with sampling arguments.

    Fall back to dict literals, then to assignments.
    """
    constants = ConstantEvaluator(tree)
    found: list[tuple[str, int | None, PresetDocument]] = []
    found += [
        preset for node in constants.nodes if isinstance(node, ast.Call) for preset in _read_call(constants, node)
    ]
    lists = (node for node in constants.nodes if isinstance(node, ast.List))
    commands = read_commands((("", command) for node in lists if (command := _read_command(constants, node))), "")
    found += [(title, None, document) for title, document in commands.items() if document.entries]
    for node in constants.nodes if not found else ():
        is_record = isinstance(node, ast.Dict) or (isinstance(node, ast.Call) and get_callee(node) == "dict")
        if is_record and node not in constants.evaluated and has_settings(table := constants.evaluate_node(node)):
            found.append((constants.targets.get(node, ""), node.lineno, read_request(table)))  # type: ignore[attr-defined]
    if not found and (entries := list(constants.read_assignments())):
        found.append(("", None, PresetDocument("values", entries)))
    return collect_sections((title, line, replace(document, syntax="")) for title, line, document in found)


def _read_call(constants: ConstantEvaluator, call: ast.Call) -> Iterator[tuple[str, int, PresetDocument]]:
    callee = get_callee(call)
    if callee in ("dict", "Options", "update", "print", "format"):
        return
    table = constants.evaluate_keywords(call, 0)
    if callee in _CALLEES:  # such as `config.top_k = 5` after `config = GenerationConfig()`
        table = ParsedMapping([*table.entries, *constants.read_assignments(owner=constants.targets.get(call, "?"))])
    elif callee == "generate" and (defaults := list(constants.read_assignments(owner="generation_config"))):
        table = ParsedMapping([*(entry for entry in defaults if entry.key not in table), *table.entries])
    for key in ("json", "data"):  # the body of an HTTP request
        if isinstance(table.get(key), ParsedMapping):
            table, callee = table[key], "create"
    if not has_settings(table) and not (callee == "SamplingParams" and table):
        return
    if "generation_config" in table and not any(map(is_sampling_name, table)) and callee == "generate":
        return  # its GenerationConfig call is the preset
    title = constants.targets.get(call, callee)
    engine, form = _identify_engine(constants, callee, table)
    document = replace(read_request(table), engines=(engine,) if engine else (), form=form)
    if unknown := next((entry for entry in table.entries if entry.key == "**"), None):
        error = f"line {call.lineno}: the call takes **{unknown.value.source}, which is not a constant"
        yield title, call.lineno, replace(document, error=error)
    elif form == "python" and engine == "transformers" and "do_sample" not in (e.key for e in document.entries):
        for value in (True, False):  # the model's generation_config.json decides
            entries = [*document.entries, PresetEntry("do_sample", value)]
            yield f"{title} on a model with do_sample={value}", call.lineno, replace(document, entries=entries)
    elif engine or callee == "create":
        yield title, call.lineno, document
    else:
        yield title, call.lineno, PresetDocument("values", [*_flatten_options(document.entries)])


def _identify_engine(constants: ConstantEvaluator, callee: str, table: ParsedMapping) -> tuple[str, str]:
    imported = {engine for module, engine in _MODULE_ENGINES.items() if module in constants.modules}
    if "sglang" in imported and "vllm" not in imported and callee != "create":
        return "sglang", "native"
    if callee in _CALLEES:
        return _CALLEES[callee]
    if isinstance(table.get("options"), ParsedMapping) and callee in ("chat", "generate", "create"):
        return "ollama", "json"
    if callee == "create":
        return "", ""
    if "llama_cpp" in constants.modules:
        return "llama-cpp-python", "completion"
    if "do_sample" in table or imported == {"transformers"} or (callee == "generate" and "max_new_tokens" in table):
        return "transformers", "python"
    return "", ""


def _read_command(constants: ConstantEvaluator, node: ast.List) -> ScriptCommand | None:
    """Read `node` as an argument list, as for subprocess.run. Return None if it starts no known program."""
    first = constants.evaluate_node(node.elts[0]) if node.elts else None
    if not isinstance(first, str) or not find_program(first):
        return None
    words = [
        ExpandedWord(
            value.source if isinstance(value, UnresolvedValue) else str(value),
            item.lineno,
            None,
            not isinstance(value, UnresolvedValue),
        )
        for item, value in ((item, constants.evaluate_node(item)) for item in node.elts)
    ]
    return ScriptCommand(words, {}, node.lineno)


def _flatten_options(entries: list[PresetEntry]) -> Iterator[PresetEntry]:
    for entry in entries:
        yield from (
            entry.value.entries if isinstance(entry.value, ParsedMapping) and has_settings(entry.value) else [entry]
        )
