"""Allocation, free memory, the memory budget of a batch, and detection of out-of-memory errors."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import torch

_BATCH_SHARE_OF_FREE = 0.4
_MAX_CPU_BATCH_BYTES = 4 * 2**30


def allocate_like(template: torch.Tensor, *shape: int) -> torch.Tensor:
    """Return an uninitialized tensor of `shape` with the dtype and device of `template`.

    On a CPU it comes from NumPy, which requests huge pages for large arrays. They take far fewer page faults to fill.
    """
    if not template.is_cpu:
        return template.new_empty(shape)
    return torch.from_numpy(np.empty((*shape[:-1], shape[-1] * template.itemsize), np.uint8)).view(template.dtype)


def get_free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached_bytes
    free_bytes = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # psutil ignores a container's cgroup limit
        free_bytes = min(
            free_bytes, int(Path("/sys/fs/cgroup/memory.max").read_text()) - psutil.Process().memory_info().rss
        )
    return max(free_bytes, 0)


def get_batch_budget(device: torch.device) -> int:
    """Return the bytes that one batch's KV cache and logits may take on `device`."""
    budget = int(_BATCH_SHARE_OF_FREE * get_free_bytes(device))
    return min(budget, _MAX_CPU_BATCH_BYTES) if device.type == "cpu" else budget


def require_free_memory(subject: str, required_bytes: int, device: torch.device, remedy: str) -> None:
    """Raise ValueError, naming `subject` and `remedy`, unless `device` has `required_bytes` free."""
    if required_bytes > (free := get_free_bytes(device)):
        raise ValueError(
            f"{subject} needs about {format_bytes(required_bytes)} of memory, and {device} has "
            f"{format_bytes(free)} free. {remedy}"
        )


def is_out_of_memory(error: BaseException) -> bool:
    # CPU and MPS allocators raise a plain RuntimeError.
    has_allocator_message = isinstance(error, RuntimeError | OSError) and any(
        phrase in str(error) for phrase in ("out of memory", "allocate memory")
    )
    return has_allocator_message or isinstance(error, MemoryError | torch.OutOfMemoryError)


def format_bytes(byte_count: float) -> str:
    return f"{byte_count / 1e6:.3g} MB" if byte_count < 0.9995e9 else f"{byte_count / 1e9:.1f} GB"
