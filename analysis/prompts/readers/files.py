"""Reads a path or uploaded bytes with the reader for the file's extension."""

from collections.abc import Callable
from pathlib import Path

from samplerlab.analysis.prompts.limits import MAX_BYTES, check_bytes
from samplerlab.analysis.prompts.mapping.columns import ColumnMatcher
from samplerlab.analysis.prompts.readers.delimited import read_delimited, read_txt
from samplerlab.analysis.prompts.readers.json_files import read_json
from samplerlab.analysis.prompts.readers.parquet import read_parquet
from samplerlab.analysis.prompts.readers.workbook import read_workbook
from samplerlab.analysis.prompts.table import ParsedTable
from samplerlab.samplers.parsing.text_files import decode_text, strip_code_fence

FileSource = str | Path | bytes
_READERS = {"txt": read_txt, "csv": read_delimited, "tsv": read_delimited, "json": read_json, "jsonl": read_json}
_BINARY_READERS = {"xlsx": read_workbook, "parquet": read_parquet}
EXTENSIONS = (*_READERS, *_BINARY_READERS)


def read_file[Result](
    source: FileSource, name: str, columns: ColumnMatcher, build: Callable[[ParsedTable, str], Result]
) -> Result:
    """Parse `source` and return `build(table, name)`. Every error message starts with the file name."""
    if not isinstance(source, str | Path | bytes):
        raise ValueError(f"the file must be a path or bytes, not a {type(source).__name__}")
    name = name or ("" if isinstance(source, bytes) else Path(source).name)
    try:
        return build(_parse_table(_read_bytes(source), Path(name).suffix[1:].lower() or "txt", columns), name)
    except ValueError as error:
        raise ValueError(f"{name[:200] or 'the file'}: {error}") from None


def _read_bytes(source: FileSource) -> bytes:
    if not isinstance(source, bytes):
        try:
            with Path(source).expanduser().open("rb") as file:
                source = file.read(MAX_BYTES + 1)
        except (OSError, RuntimeError) as error:
            raise ValueError(f"cannot be read ({getattr(error, 'strerror', error)})") from None
    check_bytes(len(source))
    return source


def _parse_table(data: bytes, extension: str, columns: ColumnMatcher) -> ParsedTable:
    if extension not in EXTENSIONS:
        raise ValueError(f"unsupported extension {extension[:20]!r}. Use one of {', '.join(EXTENSIONS).upper()}")
    if extension in _BINARY_READERS:
        return _BINARY_READERS[extension](data, columns)
    text = decode_text(data)
    return _READERS[extension](text if extension == "txt" else strip_code_fence(text), columns)
