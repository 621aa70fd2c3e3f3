"""Finds the inference programs among a script's commands, and reads the settings in their arguments."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import PureWindowsPath

from samplerlab.samplers.presets.engines.registry import PROFILES
from samplerlab.samplers.presets.parsers.document import (
    PresetDocument,
    PresetEntry,
    Sections,
    UnresolvedValue,
    check_entry_count,
    collect_sections,
)
from samplerlab.samplers.presets.parsers.flags import (
    ENVIRONMENT_VARIABLE,
    TEXT_FLAGS,
    TYPOGRAPHIC_DASH,
    create_entry,
    read_flags,
)
from samplerlab.samplers.presets.parsers.json_text import load_json
from samplerlab.samplers.presets.parsers.llama_swap import apply_request_fields
from samplerlab.samplers.presets.parsers.requests import read_request, read_task
from samplerlab.samplers.presets.parsers.script import ExpandedWord, ScriptCommand, split_flag_list
from samplerlab.samplers.presets.parsers.setting_names import has_sampling_flag, is_sampling_name

MODEL_KEYS = ("m", "model", "LLAMA_ARG_MODEL", "hf", "hfr", "hf-repo", "LLAMA_ARG_HF_REPO", "mu", "model-url")
_PROGRAMS = {
    "llama.cpp": (
        r"(ik[-_])?llama([-_](server|cli|completion|run|mtmd-cli)[\w-]*)?"
        r"|llama[.-]cpp:\S+|llamafile[\w.-]*|.+\.llamafile"
    ),
    "mlx-lm": r"mlx_lm(\.\w+)?",
    "vllm": r"vllm(\.entrypoints\S+|-openai\S*)?",
    "sglang": r"sglang(\.launch_server|:\S+)?",
    "koboldcpp": r"koboldcpp[\w-]*(\.py|:\S+)?",
    "ollama": r"ollama(:\S+)?",
    "lm-eval": r"lm[-_]eval",
    "curl": r"curl",
}
# The flags under which a server that has no sampling flags takes default settings as JSON.
_JSON_FLAGS = {
    "vllm": "override-generation-config",
    "sglang": "preferred-sampling-params",
    "koboldcpp": "gendefaults",
    "lm-eval": "gen-kwargs",
}
_BODY_FLAGS = ("d", "data", "data-raw", "data-binary", "json")
_NAME_FLAGS = ("--name", "--alias", "-a", "--model", "--hostname", "-s", "-S", "-t")
# Their arguments can mention a program without starting it.
_NON_LAUNCHERS = re.compile(
    r"echo|printf|title|write-\w+|logger|cd|cp|mv|rm|ls|cat|git|chmod|which|where|test|type|grep|pgrep|p?kill|killall"
    r"|taskkill|(stop|get)-process|pip3?|brew|winget|make|cmake|systemctl|goto",
    re.IGNORECASE,
)


def find_program(word: str) -> str | None:
    """Return the key of `_PROGRAMS` for `word`, an executable, Python module or container image, or None."""
    name = re.split(r"[/\\]|^@", word.lower())[-1].removesuffix(".exe")
    return next((program for program, pattern in _PROGRAMS.items() if re.fullmatch(pattern, name)), None)


def has_settings_flag(text: str) -> bool:
    """Return whether `text` has a sampling flag, or a flag that takes sampling settings as JSON."""
    return has_sampling_flag(text) or any(f"--{flag}" in text.replace("_", "-") for flag in _JSON_FLAGS.values())


def read_commands(commands: Iterable[tuple[str, ScriptCommand]], syntax: str) -> Sections:
    """Return one section per (title, command) in `commands` that starts an engine.

    An empty title defaults to the model name.
    """
    found: dict[str, tuple[str, int, int, PresetDocument]] = {}
    for title, command in commands:
        for line, document in _read_command(command):
            name = title or _get_model_name(document)
            document = replace(document, syntax=syntax if document.file_format == "flags" else "")
            found.setdefault(repr((title, line, document.entries)), (name, command.line, line, document))
            check_entry_count(len(found))
    # A command whose variables are assigned only in branches is also found with none of them assigned. That variant
    # counts only where a single branch adds optional flags.
    resolved_counts = Counter(line for _, _, line, document in found.values() if not _list_unresolved_keys(document))
    variants = [
        variant
        for variant in found.values()
        if not (keys := _list_unresolved_keys(variant[3]))
        or resolved_counts[variant[2]] < (1 if any(map(is_sampling_name, keys)) else 2)
    ]
    usable = [variant for variant in variants if variant[3].entries] or variants[:1]
    return collect_sections((title, line, document) for title, line, _, document in usable)


def _read_command(command: ScriptCommand) -> Iterator[tuple[int, PresetDocument]]:
    if _NON_LAUNCHERS.fullmatch(PureWindowsPath(command.words[0].text.lstrip("@")).stem):
        return
    words = list(_split_nested_commands(command.words))
    if words[0].text == "alias" and words[1:]:
        words[1] = words[1]._replace(text=words[1].text.partition("=")[2])
    environment = [create_entry(name, word) for name, word in command.environment.items()]
    for word in words:
        if variable := ENVIRONMENT_VARIABLE.fullmatch(word.text):
            environment.append(create_entry(variable[1], word._replace(text=variable[2])))
    starts = _find_program_indices(words)
    documents = [
        (words[start].line, _read_program(words[start], words[start + 1 : end], environment))
        for start, end in pairwise([*starts, len(words)])
    ] or [(words[0].line, _read_unknown_program(words, environment))]
    is_direct = len(documents) == 1 and words == command.words and words[0].text.lower() != "start-process"
    for line, document in documents:
        if document:
            notes, offset = (*command.notes, *document.notes), command.end_offset if is_direct else None
            document = replace(document, notes=notes, insertion_offset=offset)
            yield line, apply_request_fields(document, command.request_fields)


def _split_nested_commands(words: Sequence[ExpandedWord]) -> Iterator[ExpandedWord]:
    """Split each of `words` that is a whole command in one string, as passed to `sh -c` or Start-Process."""
    previous = ""
    for word in words:
        is_text = previous.lstrip("-") in TEXT_FLAGS or word.text.lstrip().startswith("{")
        yield from split_flag_list(word) if not is_text and has_settings_flag(word.text) else [word]
        previous = word.text


def _find_program_indices(words: Sequence[ExpandedWord]) -> list[int]:
    if words[0].text.startswith("-"):
        return []
    indices: list[int] = []
    for index, word in enumerate(words):
        previous = words[index - 1].text if index else ""
        is_argument = previous in _NAME_FLAGS or (bool(indices) and previous.startswith("-"))
        if not is_argument and len(word.text) < 1000 and "://" not in word.text and find_program(word.text):
            indices.append(index)
    return indices


def _read_program(
    executable: ExpandedWord, arguments: Sequence[ExpandedWord], environment: list[PresetEntry]
) -> PresetDocument | None:
    program = find_program(executable.text) or ""
    if program == "llama.cpp":
        return _read_llama_flags(arguments, environment, executable)
    entries = read_flags(arguments)
    values = {entry.key: entry for entry in entries}
    if program == "mlx-lm":
        return PresetDocument("flags", entries, (program,), "flags")
    if program == "curl":
        body = next((values[flag] for flag in _BODY_FLAGS if flag in values), None)
        error = "the curl command has no -d with a request body"
        return _read_json_argument(body, ()) if body else PresetDocument("json", [], error=error)
    if program == "lm-eval":
        return _read_generation_arguments(values)
    flag = _JSON_FLAGS.get(program)
    if flag in values:
        return _read_json_argument(values[flag], (program,))
    if dotted := [
        e._replace(key=e.key.partition(".")[2].replace("-", "_")) for e in entries if e.key.startswith(f"{flag}.")
    ]:
        return PresetDocument("json", dotted, (program,))
    hint = f"Provide a request body, or the JSON of --{flag}" if flag else "Provide its Modelfile or a request body"
    error = f"line {executable.line}: this starts {program}, which does not take llama.cpp's sampling flags. {hint}"
    return PresetDocument("json", [entry for entry in entries if is_sampling_name(entry.key)], (program,), error=error)


def _read_unknown_program(words: Sequence[ExpandedWord], environment: list[PresetEntry]) -> PresetDocument | None:
    """Read `words` as flags without a program, or as the flags of a program that is not in `_PROGRAMS`."""
    first = words[0]
    if first.text.startswith("-") or TYPOGRAPHIC_DASH.match(first.text):
        return replace(_read_llama_flags(words, environment, first), engines=())
    if not any(word.text[:1] in "-–—" and has_sampling_flag(word.text) for word in words):
        return None
    flag_index = next(index for index, word in enumerate(words) if word.text[:1] in "-–—")
    program = words[flag_index - 1]
    document = _read_llama_flags(words[flag_index:], environment, first)
    texts = [word.text for word in words]
    has_gguf = any(text.lower().endswith(".gguf") for text in texts)
    has_old_name = PureWindowsPath(program.text).stem in ("main", "server") and not program.text.endswith(".py")
    if has_old_name and "-m" in texts:  # llama.cpp's names until June 2024
        return document
    if not program.is_resolved and (has_gguf or "llama" in program.text.lower()):
        return document
    is_module = "python" in program.text and texts[flag_index] == "-m" and flag_index + 1 < len(texts)
    return replace(document, engines=(), unknown_program=(texts[flag_index + 1] if is_module else program.text)[:80])


def _read_llama_flags(
    arguments: Sequence[ExpandedWord], environment: list[PresetEntry], executable: ExpandedWord
) -> PresetDocument:
    entries = read_flags(arguments)
    form = PROFILES["llama.cpp"].forms["flags"]
    if not executable.text.startswith("-") and not any(
        entry.key in (*form.canonical_keys, *form.marker_keys, *form.unmodelled) or is_sampling_name(entry.key)
        for entry in (*environment, *entries)
    ):
        return PresetDocument(
            "flags", [], error=f"line {executable.line}: the command has no model and no sampling setting"
        )
    notes = tuple(
        f"Line {entry.line} passes {entry.key[:40]}, which the file does not set. Any flags in it are ignored."
        for entry in entries
        if isinstance(entry.value, UnresolvedValue) and entry.key == entry.value.source
    )
    return PresetDocument("flags", environment + entries, ("llama.cpp",), notes=notes)


def _read_json_argument(argument: PresetEntry, engines: tuple[str, ...]) -> PresetDocument:
    text = argument.value.source if isinstance(argument.value, UnresolvedValue) else str(argument.value)
    try:
        return replace(read_request(load_json(text), engines), syntax="")
    except ValueError as error:
        message = f"{argument.label} must be a JSON object with no unset variables: {error}"
        return PresetDocument("json", [argument] * ("temp" in text or "top_" in text), error=message)


def _read_generation_arguments(values: dict[str, PresetEntry]) -> PresetDocument | None:
    """Read lm-evaluation-harness's --gen_kwargs from `values`, as `key=value,key=value` or JSON."""
    if (argument := values.get(_JSON_FLAGS["lm-eval"])) is None:
        return None
    text = argument.value.source if isinstance(argument.value, UnresolvedValue) else str(argument.value)
    pairs = load_json(text).items() if text.lstrip().startswith("{") else re.findall(r"(\w+)=([^,]*)", text)
    document = read_task([PresetEntry(key, value, argument.line) for key, value in pairs])
    backend = values["model"].value if "model" in values else "hf"
    if backend in ("hf", "huggingface"):
        return document
    return PresetDocument("values", document.entries, (backend,) if backend in ("vllm", "sglang") else ())


def _list_unresolved_keys(document: PresetDocument) -> list[str]:
    """List the settings of `document` with unresolved values, and unresolved variables that could be flags."""
    unresolved = [(e.key, e.value.source) for e in document.entries if isinstance(e.value, UnresolvedValue)]
    return [key for key, source in unresolved if is_sampling_name(key) or key == source]


def _get_model_name(document: PresetDocument) -> str:
    values = {entry.key: entry.value for entry in document.entries if isinstance(entry.value, str)}
    name = next((values[key] for key in ("alias", "a", *MODEL_KEYS) if key in values), "")
    return PureWindowsPath(name).name or document.unknown_program
