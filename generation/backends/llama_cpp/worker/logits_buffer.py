"""Reads logits directly from llama.cpp's output buffer.

cyllama returns a row as a list of Python floats. Building and converting it takes 3 ms for 49,152 tokens, which is
longer than a small model or a GPU takes to compute the row. The library exports no function that returns the buffer's
address, so the member that holds it is located once, by comparing memory with a row that cyllama returned.
"""

import ctypes
import os
import struct
from array import array
from collections.abc import Callable
from typing import Any

LogitsCallback = Callable[[list[int], memoryview], None]  # receives the rows' indices in the result, and their bytes
_POINTER = struct.Struct("P")
_SEARCHED_CONTEXT_BYTES = 1024
_COMPARED_BYTES = 256


class LogitsBufferReader:
    def __init__(self) -> None:
        self._offsets: tuple[int, int] | None = None  # of the llama_context pointer in cyllama's object, and the buffer
        self._has_searched = False

    def read_logits(self, context: Any, batch_indices: list[int], vocab_size: int) -> memoryview:
        """Return the float32 rows of `batch_indices`, which are all the outputs of the last batch, in order.

        The view is valid until `context` is next used.
        """
        if not self._has_searched:
            first_row = array("f", context.get_logits_ith(batch_indices[0])).tobytes()
            self._offsets, self._has_searched = _find_offsets(context, first_row), True
        if self._offsets is None:  # a build with another memory layout
            return memoryview(b"".join(array("f", context.get_logits_ith(index)) for index in batch_indices))
        context.get_embeddings()  # returns nothing, but waits for the device and sorts the rows into batch order
        address = _read_pointer(_read_pointer(id(context) + self._offsets[0]) + self._offsets[1])
        return memoryview((ctypes.c_char * (4 * vocab_size * len(batch_indices))).from_address(address))


def _read_pointer(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


def _find_offsets(context: Any, first_row: bytes) -> tuple[int, int] | None:
    """Return the offsets of the two pointers that lead from `context` to `first_row`, if exactly one pair does."""
    expected = first_row[:_COMPARED_BYTES]
    matches = [
        (context_offset, buffer_offset)
        for context_offset, context_address in _list_pointers(id(context), type(context).__basicsize__)
        for buffer_offset, buffer_address in _list_pointers(context_address, _SEARCHED_CONTEXT_BYTES)
        if _read_memory(buffer_address, len(expected)) == expected
    ]
    return matches[0] if len(matches) == 1 and any(expected) else None


def _list_pointers(address: int, byte_count: int) -> list[tuple[int, int]]:
    """Return the offset and the value of each nonzero word in `byte_count` bytes at `address`."""
    content = _read_memory(address, byte_count)
    words = _POINTER.iter_unpack(content[: len(content) - len(content) % _POINTER.size])
    return [(index * _POINTER.size, word) for index, (word,) in enumerate(words) if word]


def _read_memory(address: int, byte_count: int) -> bytes:
    """Return the bytes at `address`, or none if it is not readable. The kernel copies them, so it cannot fault."""
    read_end, write_end = os.pipe()
    try:
        return os.read(read_end, os.write(write_end, (ctypes.c_char * byte_count).from_address(address)))
    except OSError:
        return b""
    finally:
        os.close(read_end)
        os.close(write_end)
