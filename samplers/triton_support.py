"""Decides whether a device samples with the Triton kernels, by checking them against the CPU once."""

import logging
import threading
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from samplerlab.samplers.candidates import Candidates

KERNEL_DEVICE_TYPES = {"cuda"}
_logger = logging.getLogger("samplerlab")
_check_lock = threading.Lock()


def find_static_class(device: torch.device) -> "type[Candidates] | None":
    """Return `StaticCandidates` if its kernels compile on `device` and agree with the CPU, and else None."""
    if device.type not in KERNEL_DEVICE_TYPES:
        return None
    with _check_lock:
        return _load_static_class(device)


@cache
def _load_static_class(device: torch.device) -> "type[Candidates] | None":
    try:
        from samplerlab.samplers.cuda.static_candidates import StaticCandidates

        _check_kernels(StaticCandidates, device)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton or its C compiler may be missing, or the GPU too old
        _logger.warning("Sampling on %s runs without the Triton kernels, and is slower: %r", device, error)
        return None
    return StaticCandidates


def _check_kernels(static_class: "Callable[[Tensor], Candidates]", device: torch.device) -> None:
    from samplerlab.samplers.cuda.cut_kernel import cut_rows

    logits = torch.arange(10_000, dtype=torch.float32, device="cpu").sin().mul_(8).view(2, -1)
    candidates = static_class(logits.to(device))
    top_logits, top_ids = candidates.find_top_k(3)
    kept = static_class(cut_rows(candidates.logits, candidates.max_logit, 0.5 * candidates.weight_sum, by_mass=True))
    tokens = kept.draw_tokens([(1, 2), (3, 4)])
    ahead_count, mass = candidates.compute_rank_and_mass(kept, tokens, top_ids)
    torch.testing.assert_close(top_logits.cpu(), logits.topk(3).values)
    torch.testing.assert_close(ahead_count.cpu().long(), (logits > logits.gather(1, tokens.cpu())).sum(1, keepdim=True))
    torch.testing.assert_close(mass.cpu(), logits.new_full((2, 1), 0.5), atol=0.005, rtol=0)
