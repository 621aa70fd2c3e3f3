"""Determines the syntax of a text, and passes it to that syntax's parser."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePath
from textwrap import dedent

from samplerlab.samplers.presets.parsers import launch_files
from samplerlab.samplers.presets.parsers.commands import find_program, has_settings_flag, read_commands
from samplerlab.samplers.presets.parsers.document import (
    MAX_SECTIONS,
    ParsedMapping,
    PresetDocument,
    Sections,
    collect_sections,
)
from samplerlab.samplers.presets.parsers.json_text import load_json
from samplerlab.samplers.presets.parsers.line_formats import MODELFILE_COMMANDS, read_ini, read_modelfile
from samplerlab.samplers.presets.parsers.posix_shell import parse_posix_script
from samplerlab.samplers.presets.parsers.prose import count_statements, read_prose
from samplerlab.samplers.presets.parsers.python_code import parse_python, read_python
from samplerlab.samplers.presets.parsers.requests import find_nested_settings, has_settings, read_request
from samplerlab.samplers.presets.parsers.script import expand_script, resolve_default_branches
from samplerlab.samplers.presets.parsers.setting_names import has_sampling_flag, is_sampling_name
from samplerlab.samplers.presets.parsers.windows_shell import (
    SCRIPT_DIRECTORY,
    parse_batch_script,
    parse_powershell_script,
)
from samplerlab.samplers.presets.parsers.yaml_text import load_yaml

_SUPPORTED_FORMATS = "JSON, YAML, an INI file, a Modelfile, a launch command or a Python call"
_FIRST_LINE = re.compile(r"^[^\S\n]*+(?!//)([^#;\s].*)", re.MULTILINE)
_SETTINGS_OBJECTS = ("options", "inference_params", "operation")  # of Ollama and LM Studio
_YAML_SUFFIXES = (".yaml", ".yml")
_MAX_STATEMENTS = 20_000
_SYNTAX_BY_SUFFIX = {
    **dict.fromkeys((".sh", ".bash", ".zsh", ".command"), "posix"),
    **{".bat": "batch", ".cmd": "batch", ".ps1": "powershell", ".py": "python", ".md": "markdown"},
}
_FENCED_BLOCK = re.compile(r"^[^\S\n]*+```[^\n`]*+\n((?:(?![^\S\n]*+```)[^\n]*+\n)*+)[^\S\n]*+```", re.MULTILINE)
_CONTINUED_LINES = re.compile(r"^[^\S\n]*+(?:\$ )?(\S+)(?:[\\^`][^\S\n]*\n|[^\n])*+", re.MULTILINE)
_BATCH = re.compile(r"""(?im)^[^\S\n]*+(?:@echo|rem\b|::|set\s+"?\w+=|start\s+")|\^[^\S\n]*$|%\w+%|%~dp0""")
_POWERSHELL = re.compile(r"""(?im)\s`[^\S\n]*$|^[^\S\n]*+(?:\$[\w:]+\s*\+?=|& ["'.$]|Start-Process|<#|param\s*\()""")
_WINDOWS_PATH = re.compile(r"(?im)^[^#\n']*?(?:\.exe\b|(?<!\w)[a-z]:\\|(?<!\S)\.\\\w)")
_PYTHON = re.compile(
    r"(?m)^[^\S\n]*+(?:import \w|from [\w.]+ import |>>> )|\w\(\s*+(?:\*\*|\[|[^()=]{0,200}+=)|^\w+ *= *\{"
)
_SENTENCE = re.compile(r"(?:[-*+>]\s+)?[*_]*[A-Z][a-z'’]+,? [^\s-]|[-*+|>] |\*\*")


def parse_sections(text: str, filename: str = "") -> Sections:
    """Parse `text` into at least one section. The suffix of `filename` can determine the syntax."""
    if not (first_line := _FIRST_LINE.search(text)):
        raise ValueError(f"the input is empty. Expected {_SUPPORTED_FORMATS}")
    syntax = _detect_syntax(text, first_line[1].strip(), PurePath(filename).suffix.lower())
    if sections := _parse_as(text, syntax):
        return sections
    if syntax == "markdown":
        line = text.count("\n", 0, first_line.start()) + 1
        raise ValueError(
            f"line {line} is not the start of {_SUPPORTED_FORMATS}, and no sentence states a sampling value"
        )
    reason = "no call with sampling arguments" if syntax == "python" else "no command that starts an inference engine"
    raise ValueError(f"the input contains no sampling setting: it has {reason}")


def _detect_syntax(text: str, line: str, suffix: str) -> str:
    line = re.sub(r"[^\S\n]", " ", line)
    if suffix in _SYNTAX_BY_SUFFIX:
        return _SYNTAX_BY_SUFFIX[suffix]
    if text.startswith("#!"):
        return "python" if "python" in text.partition("\n")[0] else "posix"
    if re.match(r'"[^"]*" *:', line):  # the inside of a JSON object, or YAML with quoted keys
        return "json" if re.search(r'(?m),[^\S\n]*("|//|$)', text) and suffix not in _YAML_SUFFIXES else "yaml"
    if line.startswith(("{", "/*")) or re.match(r'\[ *([{"\[]|$)', line):
        return "json"
    if re.search(r"(?m)^[^\S\n]*(ExecStart *=|\[(Container|program:.*)\])", text):
        return "unit"
    if re.match(r"(FROM|ARG) ", line) and re.search(r"(?m)^(CMD|ENTRYPOINT) ", text) and "PARAMETER" not in text:
        return "dockerfile"
    if re.match(rf"({'|'.join(MODELFILE_COMMANDS)}) +[^:=\s]|(?i:from +\S+$|parameter +\w+ +[^=:\s])", line):
        return "modelfile"
    is_yaml = suffix in _YAML_SUFFIXES or re.match(r"[\w-]+ *:( |$)|---$|%YAML", line)
    has_front_matter = re.match(r"---\n.*?\n---\n\s*#", text, re.DOTALL) and suffix not in _YAML_SUFFIXES
    if has_front_matter or re.search(r"(?m)^```" if is_yaml else r"(?m)^ *```", text):
        return "markdown"
    if _PYTHON.search(text) and not is_yaml and not line.startswith("-"):
        with suppress(ValueError):
            parse_python(text)
            return "python"
    is_list = count_statements(line[:1000]) > 1 and not has_sampling_flag(line)
    if is_yaml and not is_list:
        return "markdown" if re.search(r"(?m)^(DRY|XTC):", text) else "yaml"
    if re.match(r"\[[^\]]*\] *([#;].*)?$", line):
        return "ini"
    if _has_command(text) and not (_SENTENCE.match(line) and not _BATCH.match(line) and not _POWERSHELL.match(line)):
        unquoted = re.sub(r"'[^']*'", "", text) if line.startswith("-") else text
        if _POWERSHELL.search(unquoted):
            return "powershell"
        is_windows = _WINDOWS_PATH.search(unquoted) and not re.search(r"\s\\[^\S\n]*\n|\s'|\$", text)
        return "batch" if _BATCH.search(unquoted) or is_windows else "posix"
    return "ini" if re.match(r"[\w.-]+ *=", line) and not is_list else "markdown"


def _has_command(text: str) -> bool:
    code = re.sub(r"(?m)^[^\S\n]*[#;].*", "", text)
    names = re.findall(r"""(?m)^[^\S\n]*+(?:\$ )?["']?([^\s"'=]{1,300})["']? +[^=:\s]""", code)
    return has_settings_flag(code) or bool(re.match(r"\s*--?[A-Za-z]", code)) or any(map(find_program, names))


def _parse_as(text: str, syntax: str) -> Sections:
    match syntax:
        case "json":
            return _read_json(text)
        case "yaml":
            return _read_yaml(text)
        case "ini":
            return read_ini(text)
        case "modelfile":
            return {"": read_modelfile(text)}
        case "python":
            return read_python(parse_python(text))
        case "unit":
            return read_commands(launch_files.read_service_unit(text), "posix")
        case "dockerfile":
            return read_commands(launch_files.read_dockerfile(text), "posix")
        case "markdown":
            return collect_sections(_read_markdown(text))
    if len(re.findall(r"[\n;&|]", text)) > _MAX_STATEMENTS:
        raise ValueError(f"the script exceeds the limit of {_MAX_STATEMENTS:,} lines and commands")
    parser = {"posix": parse_posix_script, "batch": parse_batch_script, "powershell": parse_powershell_script}[syntax]
    statements = list(resolve_default_branches(parser(text), text))
    return read_commands((("", command) for command in expand_script(statements, SCRIPT_DIRECTORY)), syntax)


def _read_json(text: str) -> Sections:
    is_fragment = text.lstrip().startswith('"')
    try:
        data = load_json(f"{{{text}\n}}" if is_fragment else text)
    except ValueError:
        with suppress(ValueError):  # a Python dict, or JSON with # comments
            if sections := read_python(parse_python(text)):
                return sections
        raise
    if isinstance(data, list) and (nested := collect_sections(find_nested_settings(data))):
        return nested
    document = read_request(data)
    is_preset = any(is_sampling_name(entry.key) or entry.key in _SETTINGS_OBJECTS for entry in document.entries)
    if not is_preset and (nested := collect_sections(find_nested_settings(data))):
        return nested
    return {"": replace(document, syntax="") if is_fragment else document}


def _read_yaml(text: str) -> Sections:
    try:
        commands = read_commands(launch_files.read_yaml_commands(load_yaml(text, allow_aliases=True), text), "posix")
    except ValueError:
        if re.match(r"\s*[A-Z]", text) and (stated := collect_sections(read_prose(text))):  # such as "Note: use ..."
            return stated
        raise
    if commands:
        return commands
    data = load_yaml(text)
    if not isinstance(data, ParsedMapping) or not any(map(is_sampling_name, data)):
        if nested := collect_sections(find_nested_settings(data)):
            return nested
        if re.match(r"\s*[A-Z]", text) and (stated := collect_sections(_read_markdown(text))):
            return stated
    if not isinstance(data, ParsedMapping):
        raise ValueError("the YAML has no keys; expected lines such as temperature: 0.7")
    return {"": PresetDocument("yaml", data.entries, syntax="lines", insertion_offset=len(text.rstrip("\n")))}


def _read_markdown(text: str) -> Iterator[tuple[str, int | None, PresetDocument]]:
    """Yield the values in the prose of `text`, then the presets in its code blocks and unfenced command lines."""
    blocks = [(match.start(1), match[1]) for match in _FENCED_BLOCK.finditer(text)]
    prose = _FENCED_BLOCK.sub(_replace_with_spaces, text)
    commands = [m for m in _CONTINUED_LINES.finditer(prose) if find_program(m[1][:300]) and re.search(r"\s-", m[0])]
    blocks += [(match.start(), match[0]) for match in commands]
    if len(blocks) > MAX_SECTIONS:
        raise ValueError(f"the input exceeds the limit of {MAX_SECTIONS} code blocks")
    for match in commands:
        prose = prose[: match.start()] + _replace_with_spaces(match) + prose[match.end() :]
    yield from read_prose(prose)
    for offset, block in sorted(blocks):
        line = text.count("\n", 0, offset) + 1
        yield from ((title, line, replace(document, syntax="")) for title, document in _read_block(block, line).items())


def _read_block(block: str, line: int) -> Sections:
    """Return the sections of `block` that set a value. A parse error is kept only if the block appears to set one."""
    if not (first := _FIRST_LINE.search(block)):
        return {}
    source, syntax = "\n" * (line - 1) + dedent(block), _detect_syntax(dedent(block), first[1].strip(), "")
    try:
        sections = collect_sections(read_prose(source)) if syntax == "markdown" else _parse_as(source, syntax)
    except ValueError as error:
        stated = read_prose(source)
        return {"": replace(stated[0][2], error=str(error))} if stated else {}
    return {title: document for title, document in sections.items() if has_settings(ParsedMapping(document.entries))}


def _replace_with_spaces(match: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", match[0])
