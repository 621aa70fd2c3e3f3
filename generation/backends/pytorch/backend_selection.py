"""Selects the fastest PyTorch backend whose logits agree with a plain forward pass of the model."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samplerlab.generation.backends.protocol import Backend, Segment
from samplerlab.generation.backends.pytorch.fused_llama import FusedLlama
from samplerlab.generation.backends.pytorch.output_head import install_float32_head
from samplerlab.generation.backends.pytorch.packed_backend import PackedBackend
from samplerlab.generation.backends.pytorch.patched_network import PatchedNetwork
from samplerlab.generation.backends.pytorch.transformers_backend import TransformersBackend
from samplerlab.generation.runtime.memory import is_out_of_memory
from samplerlab.samplers.triton_support import find_static_class

_logger = logging.getLogger("samplerlab")


@torch.inference_mode()
def select_backend(network: Any, vocabulary_size: int) -> Backend:
    """Return the first backend for `network` that passes validation. Raise ValueError if none does."""
    install_float32_head(network)
    token_ids = [(index * 7919 + 5) % vocabulary_size for index in range(6)]
    input_ids = torch.tensor([token_ids], device=network.device)
    expected_logits = network(input_ids=input_ids, use_cache=False).logits[0].float()
    tolerance = 1e-3 if network.dtype.itemsize >= 4 else 0.15
    factories: dict[str, Callable[[], Backend]] = {
        "fused": lambda: PackedBackend(network, FusedLlama),
        "packed": lambda: PackedBackend(network, PatchedNetwork),
        "cached": lambda: TransformersBackend(network, use_cache=True),
        "uncached": lambda: TransformersBackend(network, use_cache=False),
    }
    if find_static_class(network.device):
        factories = {"paged": lambda: _create_paged_backend(network)} | factories
    for name, create_backend in factories.items():
        level = logging.WARNING if name == "paged" else logging.DEBUG
        try:
            backend = create_backend()
            if (logit_error := _measure_logit_error(backend, token_ids, expected_logits)) <= tolerance:
                return backend
            reason = f"relative logit error {logit_error:.3g} exceeds tolerance={tolerance} for dtype={network.dtype}"
        except Exception as error:  # an unsupported architecture can raise any exception
            if is_out_of_memory(error) or name == "uncached":
                raise
            reason = repr(error)
            level = logging.DEBUG if isinstance(error, NotImplementedError) else level
        _logger.log(level, "The %s backend is not used for this model, so a slower one runs: %s", name, reason)
    raise ValueError(
        f"backend validation failed: {reason}. The logits are not finite, or depend on later tokens. "
        "Use a causal model or dtype='float32'"
    )


def _create_paged_backend(network: Any) -> Backend:
    from samplerlab.generation.backends.cuda.paged_backend import PagedBackend

    return PagedBackend(network)


def _measure_logit_error(backend: Backend, token_ids: list[int], expected_logits: Tensor) -> float:
    """Return the largest relative error of `backend` over unequal prompts, a fork and a reordered batch.

    `expected_logits` [6, V] are those of a plain forward pass over `token_ids`.
    """
    context, outputs, positions = backend.create_context(), list[Tensor](), list[int]()

    def run_ranges(*ranges: tuple[int, int, int]) -> None:
        outputs.append(context.run_forward([Segment(id_, token_ids[start:end]) for id_, start, end in ranges]))
        positions.extend(end - 1 for _, _, end in ranges)

    long_id, short_id = context.create_sequence(), context.create_sequence()
    run_ranges((long_id, 0, 4), (short_id, 0, 2))
    fork_id = context.fork_sequence(long_id)
    run_ranges((short_id, 2, 3), (long_id, 4, 5), (fork_id, 4, 5))
    context.free_sequence(long_id)
    run_ranges((fork_id, 5, 6), (short_id, 3, 4))
    actual, expected = torch.cat(outputs).float(), expected_logits[positions]
    is_finite = expected.abs() < 1e30  # some models mask tokens that they never produce
    error = (actual - expected).where(is_finite, 0).std(1)
    return float((error / expected.where(is_finite, 0).std(1).clamp(min=1e-6)).max())
