"""Makes a half-precision model's output head accumulate and return float32.

bfloat16 has 8 significant bits, so logits rounded to it are often equal for tokens whose probabilities differ.
"""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def has_custom_forward(module: nn.Module) -> bool:
    return "forward" in vars(module)


def install_float32_head(network: Any) -> None:
    """Replace the `forward` of `network`'s output head. The module itself, its weights and its hooks stay."""
    head = network.get_output_embeddings()
    if type(head) is not nn.Linear or head.weight.itemsize >= 4 or has_custom_forward(head):
        return
    weight, bias = head.weight.detach(), None if head.bias is None else head.bias.detach().float()
    get_float32_weight = cache(weight.float)

    def compute_logits(hidden: Tensor) -> Tensor:
        if weight.device.type != "cuda":  # only CUDA's matrix product can widen its output
            return F.linear(hidden.float(), get_float32_weight(), bias)
        logits = torch.mm(hidden.flatten(0, -2), weight.T, out_dtype=torch.float32).unflatten(0, hidden.shape[:-1])
        return logits if bias is None else logits.add_(bias)

    vars(head)["forward"] = compute_logits
