"""Reads a path, uploaded bytes or pasted text, and parses it into sections."""

import io
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from samplerlab.samplers.parsing.text_files import decode_text, strip_code_fence
from samplerlab.samplers.presets.parsers.detection import parse_sections
from samplerlab.samplers.presets.parsers.document import Sections
from samplerlab.samplers.presets.parsers.gguf_header import MAGIC, read_gguf

PresetSource = str | os.PathLike[str] | bytes
MAX_BYTES = 500_000  # for text files; a GGUF file can be larger, because only its header is read
_PATH_PATTERN = re.compile(
    r"[^\s{}=-][^\s{}=]*|(?!.* -)[^\n{}=:-][^\n{}=:]*\.(json|ya?ml|ini|gguf|sh|bat|ps1|py|md|txt|kcpps|service)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class PresetFile:
    sections: Sections
    text: str = ""  # the text that the entries' spans index; empty for a GGUF file
    newline: str = "\n"
    filename: str = ""


def resolve_source_path(source: PresetSource) -> Path | None:
    """Return the path that `source` names, or None if it is file content.

    A directory means its generation_config.json.
    """
    if isinstance(source, bytes):
        return None
    if not isinstance(source, str | os.PathLike):
        raise ValueError(f"the preset must be a path, bytes or text, not a {type(source).__name__}")
    name = os.path.expanduser(source)  # noqa: PTH111  (os.path does not raise for text that is not a valid path)
    if isinstance(source, str) and not (len(name) < 4096 and (os.path.exists(name) or _PATH_PATTERN.fullmatch(name))):  # noqa: PTH110
        return None
    return Path(name, "generation_config.json") if os.path.isdir(name) else Path(name)  # noqa: PTH112


def read_preset_file(source: PresetSource, filename: str = "") -> PresetFile:
    """Read and parse `source`. For bytes and text, the suffix of `filename` selects the script syntax."""
    if (path := resolve_source_path(source)) is None:
        data = source if isinstance(source, bytes) else str(source).encode(errors="surrogatepass")
        return _parse_file(io.BytesIO(data), filename)
    try:
        if path.exists() and not path.is_file():
            raise ValueError("the path is not a regular file")
        with path.open("rb") as file:
            return _parse_file(file, filename or path.name)
    except OSError as error:
        raise ValueError(f"the file cannot be read ({error.strerror})") from None


def _parse_file(file: IO[bytes], filename: str) -> PresetFile:
    data = file.read(MAX_BYTES + 1)
    if data.startswith(MAGIC) and b"\0" in data[4:8]:  # checks the version field, since text can also start with "GGUF"
        file.seek(0)
        return PresetFile({"": read_gguf(file)})
    text = decode_preset_text(data)
    text = strip_code_fence(text) if text.count("```") == 2 else text
    return PresetFile(parse_sections(text, filename), text, "\r\n" if b"\r\n" in data else "\n", filename)


def decode_preset_text(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise ValueError(f"the input exceeds the limit of {MAX_BYTES:,} bytes for a preset")
    return decode_text(data)
