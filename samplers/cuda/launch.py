"""The one entry through which every Triton kernel is launched."""

from typing import Any

import torch
from torch import Tensor


def launch_kernel(kernel: Any, grid: tuple[int, ...], first: Tensor, *arguments: Any, **options: Any) -> None:
    """Launch `kernel` on the device of its `first` argument. Triton itself always uses the current device."""
    options["enable_fp_fusion"] = True  # its default differs between Triton releases
    if first.is_cuda and first.get_device() != torch.cuda.current_device():
        with torch.cuda.device(first.device):
            kernel[grid](first, *arguments, **options)
    else:
        kernel[grid](first, *arguments, **options)
