"""Runs row chunks of one step on separate threads, each with intra-op parallelism disabled.

By default torch parallelizes each operator, which leaves all cores but one idle during Python, NumPy and small
operators. Chunking helps only up to `MAX_THREAD_COUNT` cores: beyond that the chunks are too small, and the GIL is the
bottleneck.
"""

import ctypes
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

MAX_THREAD_COUNT = 4
MIN_CHUNK_ROWS = 24  # smaller chunks are slower, because each thread reads all the weights
_PF_FORKNOEXEC = 0x40  # the Linux process flag for a fork without exec


def get_chunk_count(tensor: Tensor, row_count: int) -> int:
    """Return how many chunks `row_count` rows should be split into on the device of `tensor`."""
    thread_count = torch.get_num_threads()
    is_beneficial = tensor.is_cpu and thread_count <= MAX_THREAD_COUNT and row_count >= thread_count * MIN_CHUNK_ROWS
    return thread_count if is_beneficial and torch.backends.openmp.is_available() else 1


def map_chunks[T, R](function: Callable[[T], R], chunks: Sequence[T], thread_count: int) -> list[R]:
    """Apply `function` to `chunks` on `thread_count` threads. Wait for all calls before raising the first exception."""
    if thread_count == 1 or len(chunks) < 2:
        return [function(chunk) for chunk in chunks]
    pool = _get_thread_pool("samplerlab-core", thread_count)
    futures = [pool.submit(torch.inference_mode()(function), chunk) for chunk in chunks]
    wait(futures)
    return [future.result() for future in futures]


def run_single_threaded[R](function: Callable[[], R]) -> R:
    """Return `function()`, computed without intra-op parallelism. On one row of logits, that is a third faster."""
    return _get_thread_pool("samplerlab-single", MAX_THREAD_COUNT).submit(function).result()


def release_openmp_threads() -> None:
    """Stop the OpenMP worker threads of the calling thread. Its next parallel operator restarts them.

    When there are more OpenMP threads than cores, GNU OpenMP sleeps between operators instead of spinning, which nearly
    doubles the time of a small decode step. A thread therefore calls this before handing work to another.
    """
    if library := _load_gnu_openmp(os.getpid()):
        library.omp_pause_resource_all(1)


def limit_openmp_threads(thread_count: int) -> None:
    """Set the calling thread's intra-op parallelism. Unlike `torch.set_num_threads`, it affects no other thread."""
    if torch.get_num_threads() != thread_count and (library := _load_gnu_openmp(os.getpid())):
        library.omp_set_num_threads(thread_count)


@cache
def _load_gnu_openmp(process_id: int) -> ctypes.CDLL | None:
    """Return the process's GNU OpenMP runtime, or None if pausing it is unsafe.

    LLVM's and Intel's runtimes would pause the workers of every thread. A forked process would wait for its parent's
    threads.
    """
    status = Path(f"/proc/{process_id}/stat")
    if not status.is_file() or int(status.read_bytes().rpartition(b")")[2].split()[6]) & _PF_FORKNOEXEC:
        return None
    library = ctypes.CDLL(None)
    return library if hasattr(library, "omp_pause_resource_all") and not hasattr(library, "__kmpc_fork_call") else None


@cache
def _get_thread_pool(name: str, thread_count: int) -> ThreadPoolExecutor:
    barrier, original_thread_count = threading.Barrier(thread_count), torch.get_num_threads()

    def disable_intraop_parallelism(_: int) -> None:
        torch.get_num_threads()  # initializes this thread's setting, which would otherwise overwrite the next line
        torch.set_num_threads(1)
        barrier.wait()

    pool = ThreadPoolExecutor(thread_count, name)
    list(pool.map(disable_intraop_parallelism, range(thread_count)))
    # The setting is per thread, but the last value is also the default for new threads.
    torch.set_num_threads(original_thread_count)
    return pool


if hasattr(os, "register_at_fork"):  # a forked child inherits no threads
    os.register_at_fork(after_in_child=_get_thread_pool.cache_clear)
