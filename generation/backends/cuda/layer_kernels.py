"""A decoder layer's elementwise kernels: residual addition with RMSNorm, and the gated activation."""

import triton
import triton.language as tl
from torch import Tensor

from samplerlab.samplers.cuda.launch import launch_kernel

_ACTIVATION_BLOCK = tl.constexpr(1024)


@triton.jit
def normalize_kernel(hidden, update, gain, output, epsilon, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets, mask = tl.program_id(0).to(tl.int64) * WIDTH + columns, columns < WIDTH
    values, gains = tl.load(hidden + offsets, mask, 0.0), tl.load(gain + columns, mask, 0.0)
    if update is not None:
        values = (values.to(tl.float32) + tl.load(update + offsets, mask, 0.0).to(tl.float32)).to(values.dtype)
        tl.debug_barrier()  # in a narrow row, several warps load the same element
        tl.store(hidden + offsets, values, mask)
    states = values.to(tl.float32)
    tl.store(output + offsets, states * tl.rsqrt(tl.sum(states * states, 0) / WIDTH + epsilon) * gains, mask)


@triton.jit
def apply_activation_kernel(gate_up, output, WIDTH: tl.constexpr, IS_GELU: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * _ACTIVATION_BLOCK + tl.arange(0, _ACTIVATION_BLOCK)
    source, mask = gate_up + 2 * row * WIDTH + columns, columns < WIDTH
    gate, up = tl.load(source, mask, 0.0).to(tl.float32), tl.load(source + WIDTH, mask, 0.0).to(tl.float32)
    # GELU's tanh form is x * sigmoid(2 * sqrt(2 / pi) * (x + 0.044715 * x**3)).
    logit = 1.5957691216057308 * (gate + 0.044715 * gate * gate * gate) if IS_GELU else gate
    tl.store(output + row * WIDTH + columns, gate * tl.sigmoid(logit) * up, mask)


def add_and_normalize(hidden: Tensor, update: Tensor | None, gain: Tensor, epsilon: float) -> Tensor:
    """Add `update` to `hidden` [tokens, width] in place, and return the sum's RMSNorm with the float32 `gain`."""
    output, (token_count, width) = hidden.new_empty(hidden.shape), hidden.shape
    block = 1 << (width - 1).bit_length()
    launch_kernel(normalize_kernel, (token_count,), hidden, update, gain, output, epsilon, width, block, num_warps=8)
    return output


def apply_activation(gate_up: Tensor, is_gelu: bool) -> Tensor:
    """Return SiLU or GELU of the left half of `gate_up` [tokens, 2 * width], times its right half."""
    token_count, width = gate_up.shape[0], gate_up.shape[1] // 2
    output = gate_up.new_empty(token_count, width)
    launch_kernel(
        apply_activation_kernel, (token_count, -(-width // _ACTIVATION_BLOCK.value)), gate_up, output, width, is_gelu
    )
    return output
