"""Merges an export into an existing file of the same form, and preserves the content that is unrelated to sampling.

The *origin* is that file with the section to edit. An *unmodelled* key is one that the engine applies but no stage can
express.
"""

import json
import re
import shlex
from collections.abc import Callable, Collection
from typing import Any

from samplerlab.samplers.presets.engines.registry import PROFILES
from samplerlab.samplers.presets.engines.schema import PresetForm
from samplerlab.samplers.presets.exporter.serializers import MODEL_PLACEHOLDER, format_json
from samplerlab.samplers.presets.parsers.document import PresetDocument, PresetEntry, TextSpan
from samplerlab.samplers.presets.parsers.json_text import load_json
from samplerlab.samplers.presets.parsers.requests import WRAPPER_KEYS, decode_wrapper, has_settings
from samplerlab.samplers.presets.parsers.setting_names import is_sampling_name
from samplerlab.samplers.presets.preset import PresetOrigin

_KeyFilter = Callable[[str], bool]
_PRECEDING_SPACE = re.compile(r"[^\S\n]*+(?:[\\^`][^\S\n]*+\n[^\S\n]*+)?\Z")
_PLAIN_WORD = re.compile(r"[\w.+-]+")


def merge_export(
    text: str, form: PresetForm, origin: PresetOrigin, options: Collection[str], preserved_keys: Collection[str]
) -> str | None:
    """Return the text of `origin` with its sampling keys replaced by those in `text`, or None if it cannot be edited.

    A generation option is replaced only if it is in `options`. Unmodelled keys are removed unless they are in
    `preserved_keys`.
    """
    companions = {name for key in form.keys.values() for name in key.companion_keys}

    def is_replaced(name: str) -> bool:
        if name in form.canonical_keys:
            setting = form.keys[form.canonical_keys[name]].setting
            return name not in form.unsent_keys and (
                setting in PROFILES[form.engine].setting_names or setting in options
            )
        is_sampling = name in companions or (name in form.unmodelled and not name.endswith("_token_id"))
        return is_sampling and name not in preserved_keys

    merged: str | None
    if origin.document.syntax == "json":
        merged = _merge_json(text, origin, is_replaced)
    elif origin.document.syntax == "lines":
        merged = _merge_lines(text, origin, is_replaced)
    else:
        merged = _merge_flags(text, origin, is_replaced)
    return merged and merged.replace("\n", origin.newline)


def describe_removed_keys(before: PresetDocument, after: PresetDocument, form: PresetForm) -> list[str]:
    """Return a note that lists the keys of `before` whose setting is missing from `after`, such as a grammar."""

    def get_setting(key: str) -> str:
        return form.keys[form.canonical_keys[key]].setting if key in form.canonical_keys else key

    remaining = {get_setting(entry.key) for entry in after.entries}
    removed = dict.fromkeys(entry.key[:40] for entry in before.entries if get_setting(entry.key) not in remaining)
    return [f"Removed from the file, because the chain replaces them: {', '.join(removed)[:300]}."] * bool(removed)


def _find_settings_wrapper(data: dict[str, Any]) -> str | None:
    """Return the key of the nested object in `data` that has the settings, or None if they are at the top level."""
    wrappers = (
        key for key, value in data.items() if key in WRAPPER_KEYS and key != "extra_body" and has_settings(value)
    )
    return None if any(map(is_sampling_name, data)) else next(wrappers, None)


def _merge_json(text: str, origin: PresetOrigin, is_replaced: _KeyFilter) -> str:
    data, exported = load_json(origin.text), load_json(text)
    if isinstance(data.get("operation"), dict) and "operation" in exported:
        fields = [field for field in data["operation"].get("fields", []) if not is_replaced(field["key"])]
        written = {field["key"] for field in exported["operation"]["fields"]} | {"llm.prediction.structured"}
        data["operation"]["fields"] = [f for f in fields if f["key"] not in written] + exported["operation"]["fields"]
    elif origin.document.engines == ("koboldcpp",):
        defaults: dict[str, Any] = decode_wrapper("gendefaults", data.get("gendefaults") or "{}") or {}
        data["gendefaults"] = json.dumps(_merge_objects(defaults, exported, is_replaced), ensure_ascii=False)
    elif wrapper := _find_settings_wrapper(data):
        data[wrapper] = _merge_objects(data[wrapper], exported, is_replaced)
    else:
        data = _merge_objects(data, exported, is_replaced)
    return format_json(data)


def _merge_objects(
    old: dict[str, Any], new: dict[str, Any], is_replaced: _KeyFilter, prefix: str = ""
) -> dict[str, Any]:
    """Merge `new` into `old`, in the key order of `old`. A nested object that becomes empty is removed."""
    merged = {}
    for key, value in old.items():
        path = prefix + key
        if is_replaced(path) or not isinstance(value, dict) or not value:
            if key in new or not is_replaced(path):
                merged[key] = new.get(key, value)
            continue
        inner_prefix = prefix if decode_wrapper(key, value) is not None else f"{path}/"
        if inner := _merge_objects(value, new.get(key, {}), is_replaced, inner_prefix):
            merged[key] = inner
    return merged | {key: value for key, value in new.items() if key not in merged}


def _merge_lines(text: str, origin: PresetOrigin, is_replaced: _KeyFilter) -> str:
    """Merge `text` into a Modelfile, an INI section or YAML. The FROM line is replaced only if `text` names a model."""
    document, source = origin.document, origin.text
    lines = text.removeprefix("[*]\n").rstrip("\n")
    edits: list[tuple[TextSpan, str]] = []
    if document.file_format == "modelfile":
        from_line, _, lines = lines.partition("\n")
        existing = next((entry.span for entry in document.entries if entry.key == "FROM"), None)
        if existing is None:
            edits.append(((0, 0), f"{from_line}\n"))
        elif from_line != f"FROM {MODEL_PLACEHOLDER}":
            edits.append((existing, from_line))
    for start, end in _get_replaced_spans(document.entries, is_replaced):
        line_end = source.find("\n", end)
        edits.append(((start, len(source) if line_end < 0 else line_end + 1), ""))
    end = source.find("\n", document.insertion_offset)
    edits.append(((end + 1, end + 1) if end >= 0 else (len(source), len(source)), f"\0{lines}\n"))
    return re.sub(r"(?<![^\n])\0", "", _apply_edits(source, edits)).replace("\0", "\n")


def _merge_flags(text: str, origin: PresetOrigin, is_replaced: _KeyFilter) -> str | None:
    """Insert the flags of `text` at the first sampling flag of `origin`.

    If a variable supplies any sampling flag, they are appended instead, so that they override it.
    """
    document, source = origin.document, origin.text
    flags = " ".join(_quote_word(word, document.syntax) for word in shlex.split(text))
    spans = sorted(set(_get_replaced_spans(document.entries, is_replaced)))
    if (offset := document.insertion_offset) is None:
        return None
    if spans and all(entry.span for entry in document.entries if is_replaced(entry.key)):
        edits = [(spans.pop(0), flags)]
    else:
        edits = [((offset, offset), f" {flags}")]
    for start, end in spans:
        space = _PRECEDING_SPACE.search(source, max(0, start - 200), start)
        edits.append(((space.start() if space else start, end), ""))
    return _apply_edits(source, edits)


def _quote_word(word: str, syntax: str) -> str:
    """Quote `word` for the shell `syntax`.

    Windows shells strip double quotes, so those become llama.cpp hex escapes.
    """
    if syntax == "posix" or _PLAIN_WORD.fullmatch(word):
        return shlex.quote(word)
    word = word.replace('"', r"\x22")
    return "'" + word.replace("'", "''") + "'" if syntax == "powershell" else '"' + word.replace("%", r"\x25") + '"'


def _get_replaced_spans(entries: list[PresetEntry], is_replaced: _KeyFilter) -> list[TextSpan]:
    return [entry.span for entry in entries if entry.span and is_replaced(entry.key)]


def _apply_edits(text: str, edits: list[tuple[TextSpan, str]]) -> str:
    parts, offset = [], 0
    for (start, end), replacement in sorted(edits, key=lambda edit: edit[0]):
        parts += [text[offset:start], replacement]
        offset = max(offset, end)
    return "".join([*parts, text[offset:]])
