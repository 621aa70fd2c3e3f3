"""Counter-based sampling noise: a hash of the seed, prompt, sample index, position, stream and token id.

The noise does not depend on the chain, the batch or the device, so chains are compared on common random numbers.
"""

import struct
from collections.abc import Sequence
from hashlib import blake2b

import torch
from torch import Tensor

from samplerlab.samplers.operations import kernels

TOKEN_STREAM, BRANCH_STREAM = 0, 1
NoiseKey = tuple[int, int]

HASH_MULTIPLIERS = (0x9E3779B1 - 2**32, 0x7FEB352D, 0x846CA68B - 2**32)  # odd, as signed int32
_GOLDEN, _MIX_1, _MIX_2 = HASH_MULTIPLIERS
_pack_counter, _unpack_key = struct.Struct("<QQ").pack, struct.Struct("<ii").unpack


class NoiseGenerator:
    """Derives the noise keys for sample `sample_index` of `prompt`, a sequence of token ids."""

    def __init__(self, seed: int, prompt: Sequence[int], sample_index: int) -> None:
        self._sequence_key = blake2b(
            struct.pack(f"<QQ{len(prompt)}q", seed, sample_index, *prompt), digest_size=16
        ).digest()

    def derive_key(self, position: int, stream: int) -> NoiseKey:
        """Return the key for output `position`. `stream` is `TOKEN_STREAM` or `BRANCH_STREAM`."""
        return _unpack_key(blake2b(self._sequence_key + _pack_counter(position, stream), digest_size=8).digest())


def generate_uniform_noise(keys: Sequence[NoiseKey], token_ids: Tensor) -> Tensor:
    """Return noise [B, K] in the open interval (0, 1), for B `keys` and `token_ids` [B, K] or [K].

    The hash uses integer arithmetic, so it gives the same result on every device.
    """
    first, second = kernels.copy_to_device(keys, token_ids.device, torch.int32)[:, :, None].unbind(1)
    bits = (token_ids.int() ^ first).mul_(_GOLDEN)
    bits.bitwise_xor_(_shift_right(bits, 16)).add_(second).mul_(_MIX_1)
    bits.bitwise_xor_(_shift_right(bits, 15)).mul_(_MIX_2)
    return _shift_right(bits, 1).float().add_(0.5).mul_(2.0**-31).clamp_(max=1 - 2.0**-24)


def generate_exponential_noise(keys: Sequence[NoiseKey], token_ids: Tensor) -> Tensor:
    """Return -ln(1 - u), where u is the uniform noise for `keys` and `token_ids`."""
    return generate_uniform_noise(keys, token_ids).neg_().log1p_().neg_()


def sample_gumbel_max(keys: Sequence[NoiseKey], weights: Tensor, token_ids: Tensor | None = None) -> Tensor:
    """Sample one column for each row, [B, 1], with probability proportional to `weights`.

    This is the argmax of log weight plus Gumbel noise -ln(-ln(1 - u)), exponentiated to save two logarithms. A rare
    token is selected when its u is small, and float32 is most precise near 0, so its probability stays accurate.
    """
    if token_ids is None:
        token_ids = torch.arange(weights.shape[1], dtype=torch.int32, device=weights.device)
    return kernels.find_first_argmax(weights / generate_exponential_noise(keys, token_ids))


def _shift_right(bits: Tensor, bit_count: int) -> Tensor:
    """Shift `bits` right logically by `bit_count`. torch's `>>` is an arithmetic shift."""
    return (bits >> bit_count).bitwise_and_(2 ** (32 - bit_count) - 1)
