from contextlib import contextmanager

import pytest
import torch


@contextmanager
def mock_device(device):
    """Make CPU tensors report `device`, and fail on operations that this device does not support."""
    to_numpy = torch.Tensor.numpy

    def convert_to_numpy(tensor, *, force=False):
        assert force, "a tensor on an accelerator cannot be read as an array"
        return to_numpy(tensor, force=True)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "is_cpu", False)
        patch.setattr(torch.Tensor, "numpy", convert_to_numpy)
        patch.setattr(torch.Tensor, "is_cuda", device == "cuda")
        if device == "mps":
            patch.setattr(torch.Tensor, "is_mps", True)
            patch.setattr(torch.Tensor, "double", lambda _: pytest.fail("MPS has no float64"))
            patch.setattr(torch.Tensor, "take", lambda *_: pytest.fail("MPS has no take"))
        yield
