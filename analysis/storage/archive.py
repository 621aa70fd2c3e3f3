"""Reads the members of an untrusted run archive (.zip) in memory, within size limits."""

import io
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from samplerlab.analysis.storage.file_io import MANIFEST_FILE, PROMPTS_FILE

FileReader = Callable[[str], bytes | None]  # returns None for a missing file and b"" for an unreadable one
MAX_UNPACKED_BYTES = 2 * 2**30
_MAX_JSON_BYTES = {MANIFEST_FILE: 64 * 2**20, PROMPTS_FILE: 256 * 2**20}  # parsed JSON is many times larger
_CORRUPTION_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OverflowError, ValueError)
_COMPRESSION_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # zipfile cannot bound the output of other methods


def make_size_error(subject: str, max_bytes: int) -> ValueError:
    return ValueError(f"{subject} unpacks to more than {max_bytes / 2**20:,.0f} MB, which is the limit")


@contextmanager
def open_archive(source: Path | bytes, max_bytes: int) -> Iterator[FileReader]:
    """Validate the archive `source` and yield a function that reads a member by its path within the run."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(source) if isinstance(source, bytes) else source)
    except _CORRUPTION_ERRORS:
        raise ValueError("it is not a .zip archive, or it is damaged") from None
    with archive:
        entries = _list_members(archive, max_bytes)

        def read_member(name: str) -> bytes | None:
            if name not in entries:
                return None
            try:
                with archive.open(entries[name]) as member:
                    return member.read(entries[name].file_size)  # at most the declared size
            except (*_CORRUPTION_ERRORS, OSError):
                return b""

        yield read_member


def _list_members(archive: zipfile.ZipFile, max_bytes: int) -> dict[str, zipfile.ZipInfo]:
    """Validate the members and return them by path relative to the directory that contains run.json."""
    entries = archive.infolist()
    for entry in entries:
        path = PureWindowsPath(entry.filename)  # parses both / and \ as separators
        if path.anchor or ".." in path.parts:
            raise ValueError(f"its member {entry.filename[:80]!r} points outside the archive")
        if entry.flag_bits & 1 or entry.compress_type not in _COMPRESSION_METHODS:
            raise ValueError("it is encrypted, or compressed with another method than deflate")
    if sum(entry.file_size for entry in entries) > max_bytes:
        raise make_size_error("it", max_bytes)
    manifests = [entry.filename for entry in entries if entry.filename.rpartition("/")[2] == MANIFEST_FILE]
    if not manifests:
        raise ValueError(f"there is no {MANIFEST_FILE} in it")
    root = min(manifests, key=len).removesuffix(MANIFEST_FILE)
    members = {entry.filename.removeprefix(root): entry for entry in entries if entry.filename.startswith(root)}
    for name, limit in _MAX_JSON_BYTES.items():
        if name in members and members[name].file_size > limit:
            raise make_size_error(f"its {name}", limit)
    return members
