"""`Candidates` whose shapes never depend on the data, so that no operation waits for the device."""

from collections.abc import Sequence
from itertools import chain
from math import inf
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from samplerlab.samplers import gumbel_noise
from samplerlab.samplers.candidates import Candidates
from samplerlab.samplers.cuda import row_kernels
from samplerlab.samplers.cuda.cut_kernel import cut_rows
from samplerlab.samplers.operations import kernels

_MAX_SEQUENTIAL_RANKS = 1024  # `find_largest` takes one token at a time; sorting the row is faster for more


class _RowStatistic:
    """A cached property. Reading one computes all of `RowStatistics` in one pass."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Candidates, owner: type) -> Tensor:
        for name, value in row_kernels.compute_statistics(instance.logits)._asdict().items():
            vars(instance).setdefault(name, value)
        return vars(instance)[self._name]


class StaticCandidates(Candidates):
    """Candidates of fixed shape [B, V]. Truncation sets logits to -inf and drops no column."""

    is_static = True
    max_logit: Any = _RowStatistic()
    min_surprisal: Any = _RowStatistic()
    mean_gap: Any = _RowStatistic()
    weight_sum: Any = _RowStatistic()
    weighted_gap_sum: Any = _RowStatistic()
    count: Any = _RowStatistic()
    group_maxima: Any = _RowStatistic()

    def __init__(self, logits: Tensor, token_ids: None = None, vocab_size: int | None = None) -> None:
        super().__init__(logits.contiguous(), token_ids, vocab_size)

    def find_top_k(self, k: int) -> tuple[Tensor, Tensor]:
        if k <= _MAX_SEQUENTIAL_RANKS:
            return row_kernels.find_largest(self.logits, self.group_maxima, min(k, self.vocab_size))
        logits, columns = self.logits.sort(descending=True, stable=True)
        return logits[:, :k], columns[:, :k]

    def find_best_column(self) -> Tensor:
        return self.find_top_k(1)[1]

    def draw_tokens(self, keys: Sequence[gumbel_noise.NoiseKey]) -> Tensor:
        device_keys = kernels.copy_to_device(np.fromiter(chain(*keys), np.int32), self.logits.device, torch.int32)
        return row_kernels.draw_columns(self.logits, self.group_maxima, self.max_logit, device_keys)

    def compute_rank_and_mass(self, kept: Candidates, tokens: Tensor, leaders: Tensor) -> tuple[Tensor, Tensor]:
        ahead_count, mass = row_kernels.compare_rows(self, kept, tokens).split(1, 1)
        return ahead_count, mass

    def remove_tokens(self, ids: Sequence[NDArray[np.int64]]) -> Candidates:
        if not any(map(len, ids)):
            return self
        return Candidates(self.logits.flatten().index_fill(0, self.find_positions(ids), -inf).view_as(self.logits))

    def apply_mask(self, mask: Tensor) -> Candidates:
        return Candidates(self.logits.where(mask, -inf))

    def compute_top_k_mask(self, k: int | Tensor) -> Tensor:
        return self._cut_by_rank(k) > -inf

    def keep_best(self, k: int | Tensor) -> Candidates:
        if isinstance(k, int) and k == 1:
            return Candidates(torch.full_like(self.logits, -inf).scatter_(1, self.find_best_column(), self.max_logit))
        return Candidates(self._cut_by_rank(k))

    def cut_by_mass(self, target_weight: Tensor, min_keep: int, center: Tensor | None, crossing: bool) -> Candidates:
        """Return the candidates truncated to `target_weight`; see `cut_rows` for `center` and `crossing`.

        A second truncation, by rank, keeps at least `min_keep` tokens; 0 skips it.
        """
        logits = cut_rows(self.logits, self.max_logit, target_weight, by_mass=True, center=center, crossing=crossing)
        return Candidates(logits.maximum(self._cut_by_rank(min_keep, center)) if min_keep else logits)

    def _cut_by_rank(self, k: int | Tensor, center: Tensor | None = None) -> Tensor:
        target_weight = torch.zeros_like(self.weight_sum).add_(k)
        return cut_rows(self.logits, self.max_logit, target_weight, by_mass=False, center=center)
