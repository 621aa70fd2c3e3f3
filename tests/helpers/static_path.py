"""Runs the Triton kernels: on CUDA if there is a device, and else on the CPU under Triton's interpreter."""

from contextlib import contextmanager
from importlib.util import find_spec
from unittest.mock import patch

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from samplerlab.samplers import triton_support

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
needs_triton = pytest.mark.skipif(find_spec("triton") is None, reason="needs Triton")


@contextmanager
def use_kernels():
    """Send tensors on `DEVICE` through the kernels. A reference on the CPU must be computed outside this block."""
    with patch.object(triton_support, "KERNEL_DEVICE_TYPES", {DEVICE}):
        yield


class DataDependentOperatorLog(TorchDispatchMode):
    """Lists the operators that would make the host wait for a device: those that read a value or a shape from it."""

    def __init__(self):
        super().__init__()
        self.operators = []

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        is_integer_index = operator is torch.ops.aten.index.Tensor and all(
            index is None or index.dtype != torch.bool for index in arguments[1]
        )
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {
            *operator.tags
        } and not is_integer_index:
            self.operators.append(str(operator))
        return operator(*arguments, **keywords or {})
