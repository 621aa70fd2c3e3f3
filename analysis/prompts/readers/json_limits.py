"""Checks JSON text against the size limits before parsing, which can use 40 times the text's size in memory."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from samplerlab.analysis.prompts import limits

_CHUNK_LENGTH = 2**20


def check_json_limits(text: str) -> None:
    """Raise ValueError if `text` exceeds the limit on rows per container, nesting depth, containers or values."""
    depth = container_count = value_count = 0
    entry_counts: Counter[int] = Counter()  # by depth, of the container that is open at the end of a chunk
    for symbols in _find_structural_symbols(text):
        opens, commas = np.isin(symbols, list(b"[{")), symbols == ord(",")
        depths = depth + np.cumsum(np.where(opens, 1, np.where(commas, 0, -1)))
        depth = int(depths[-1])
        limits.check_depth(int(depths.max()))
        entry_counts[0] += int((opens & (depths == 1)).sum())  # the rows of a JSONL file
        limits.check_rows(entry_counts[0])
        for level in range(1, int(depths.max()) + 1):
            starts = opens[(opens | commas) & (depths == level)]  # each of these symbols precedes one entry
            lengths = np.diff(np.flatnonzero(starts), prepend=-entry_counts[level], append=len(starts))
            limits.check_rows(int(lengths.max()))
            entry_counts[level] = int(lengths[-1])
        container_count += int(opens.sum())
        value_count += int((opens | commas).sum())
        limits.check_count(container_count, limits.MAX_CONTAINERS, "lists and objects")
        limits.check_count(value_count, limits.MAX_VALUES, "values")


def _find_structural_symbols(text: str) -> Iterator[np.ndarray]:
    """Yield the brackets, braces and commas outside the strings of `text`, as non-empty arrays of ASCII codes."""
    in_string, pending_escape = False, b""
    for start in range(0, len(text), _CHUNK_LENGTH):
        chunk = pending_escape + text[start : start + _CHUNK_LENGTH].encode("ascii", "replace")
        chunk = chunk.replace(rb"\\", b"").replace(rb"\"", b"")
        pending_escape = b"\\" if chunk.endswith(b"\\") else b""
        codes = np.frombuffer(chunk, np.uint8)
        codes = codes[np.isin(codes, list(b'[]{},"'))]
        is_quote = codes == ord('"')
        quoted = np.logical_xor.accumulate(is_quote) ^ in_string
        in_string = bool(quoted[-1]) if len(quoted) else in_string
        if len(symbols := codes[~quoted & ~is_quote]):
            yield symbols
