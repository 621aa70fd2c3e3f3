"""Replays a function of one input buffer as a CUDA graph, one for each shape."""

import gc
from collections.abc import Callable, Hashable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

MAX_INPUT_LENGTH = 2**21


class GraphCache[Shape: Hashable]:
    """One CUDA graph for each shape, captured on first use.

    The graphs share a memory pool, so an output is valid only until the next `run_graph`.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._inputs = torch.zeros(MAX_INPUT_LENGTH, dtype=torch.int32, device=device)
        self._graphs: dict[Shape, tuple[torch.cuda.CUDAGraph, Tensor]] = {}
        self._stream, self._pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()

    def run_graph(self, function: Callable[[Shape, Tensor], Tensor], shape: Shape, inputs: NDArray[np.int32]) -> Tensor:
        """Return `function(shape, inputs)`, which must be idempotent: capturing runs it once more."""
        self._inputs[: len(inputs)].copy_(torch.from_numpy(inputs).pin_memory(), non_blocking=True)
        if shape not in self._graphs:
            self._graphs[shape] = self._capture_graph(lambda: function(shape, self._inputs))
        graph, output = self._graphs[shape]
        graph.replay()
        return output

    def _capture_graph(self, function: Callable[[], Tensor]) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        """Capture `function`, and return the graph and its output tensor.

        `torch.cuda.graph` is not used, because it empties the allocator's cache for every capture.
        """
        graph, current_stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream(self._device)
        self._stream.wait_stream(current_stream)
        was_collecting = gc.isenabled()
        gc.disable()  # collecting another model's graphs would invalidate the capture
        try:
            with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
                function()  # compiles the kernels and creates cuBLAS's workspace, neither of which can be captured
                graph.capture_begin(self._pool, capture_error_mode="thread_local")  # other threads keep using the GPU
                try:
                    output = function()
                finally:
                    graph.capture_end()
        finally:
            current_stream.wait_stream(self._stream)
            if was_collecting:
                gc.enable()
        return graph, output
