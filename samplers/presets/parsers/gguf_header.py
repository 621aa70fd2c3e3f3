"""Reads the sampling keys in a GGUF file's header.

The gguf package's reader builds an array for every vocabulary token, which takes many seconds on a real model, and
needs the whole file. This reader skips arrays and stops before the tensors.
"""

import struct
from typing import IO, Any

import numpy as np

from samplerlab.samplers.presets.parsers.document import PresetDocument, PresetEntry, check_entry_count

MAGIC = b"GGUF"
MAX_ITEMS, MAX_STRING_BYTES = 3_000_000, 2**16
_STRUCT_CODES = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}
_FLOAT32, _STRING, _ARRAY = 6, 8, 9
_KEY_PREFIXES = ("general.sampling.", "general.architecture")


def read_gguf(file: IO[bytes]) -> PresetDocument:
    reader = _GgufHeaderReader(file)
    try:
        magic, version, _, key_count = reader.unpack_struct("4sIQQ")
        if magic != MAGIC:
            raise ValueError("the file is not in GGUF format")
        if version not in (2, 3):
            raise ValueError(f"GGUF version {version} is not supported; expected little-endian version 2 or 3")
        entries = []
        for _ in reader.iter_items(key_count):
            key, [value_type] = reader.read_string(), reader.unpack_struct("I")
            if key.startswith(_KEY_PREFIXES):
                entries.append(PresetEntry(key, reader.read_value(value_type)))
                check_entry_count(len(entries))
            else:
                reader.skip_values(value_type)
    except (struct.error, KeyError, OverflowError, OSError, RecursionError):
        raise ValueError("the GGUF header is corrupt or truncated") from None
    return PresetDocument("gguf", entries)


class _GgufHeaderReader:
    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.budget = file, MAX_ITEMS

    def unpack_struct(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self.file.read(struct.calcsize(f"<{layout}")))

    def iter_items(self, count: int) -> range:
        """Return `range(count)`, and raise ValueError once the header exceeds `MAX_ITEMS` in total."""
        self.budget -= count
        if self.budget < 0:
            raise ValueError(f"the GGUF header exceeds the limit of {MAX_ITEMS:,} items")
        return range(count)

    def read_string(self) -> str:
        if (length := self.unpack_struct("Q")[0]) > MAX_STRING_BYTES:
            raise OverflowError
        return self.unpack_struct(f"{length}s")[0].decode(errors="replace")

    def read_value(self, value_type: int) -> Any:
        if value_type == _STRING:
            return self.read_string()
        if value_type == _ARRAY:
            self.skip_values(value_type)
            return ["an array"]
        [number] = self.unpack_struct(_STRUCT_CODES[value_type])
        return float(str(np.float32(number))) if value_type == _FLOAT32 else number  # 0.6, not 0.6000000238

    def skip_values(self, value_type: int, count: int = 1) -> None:
        if value_type in _STRUCT_CODES:
            self.file.seek(count * struct.calcsize(_STRUCT_CODES[value_type]), 1)
            return
        for _ in self.iter_items(count):
            if value_type == _STRING:
                self.file.seek(int.from_bytes(self.file.read(8), "little"), 1)
            elif value_type == _ARRAY:
                self.skip_values(*self.unpack_struct("IQ"))
            else:
                raise KeyError(value_type)
