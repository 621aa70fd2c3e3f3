"""Step records: the statistics of one token under the model and under the chain. They contain no logits."""

from collections.abc import Sequence
from math import ceil, inf, nan
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from samplerlab.generation.runtime import thread_pool
from samplerlab.samplers.candidates import BITS_PER_NAT, Candidates
from samplerlab.samplers.operations.logits import get_block_row_count

TOP_TOKEN_COUNT = 5
INTEGER_FIELDS = ("token_id", "rank", "kept", "top_ids")
# Every field is float32, so that a step's records leave the device in one transfer. Ids are exact up to 2**24.
_SCALAR_FIELDS = (
    "token_id",
    "surprisal",
    "entropy",
    "sampler_surprisal",
    "sampler_entropy",
    "rank",
    "kept",
    "mass_kept",
    "mu",
)
_LIST_FIELDS = ("top_ids", "top_probs", "top_sampler_probs")
RECORD_DTYPE = np.dtype(
    [*((name, "<f4") for name in _SCALAR_FIELDS), *((name, "<f4", TOP_TOKEN_COUNT) for name in _LIST_FIELDS)]
)
RECORD_WIDTH = len(_SCALAR_FIELDS) + len(_LIST_FIELDS) * TOP_TOKEN_COUNT


class LogitsStatistics(NamedTuple):
    """Row statistics of the model's logits, computed once however many sequences share a row."""

    # These fields have the names and meanings of the `Candidates` properties.
    max_logit: Tensor
    weighted_gap_sum: Tensor
    weight_sum: Tensor
    min_surprisal: Tensor
    mean_gap: Tensor
    group_maxima: Tensor
    top_logits: Tensor  # [B, TOP_TOKEN_COUNT]; -inf where there are fewer tokens
    top_ids: Tensor

    @classmethod
    def from_logits(cls, logits: Tensor) -> "LogitsStatistics":
        thread_count = thread_pool.get_chunk_count(logits, len(logits))
        block_count = thread_count * ceil(len(logits) / (thread_count * get_block_row_count(logits)))
        blocks = thread_pool.map_chunks(
            cls._from_block, logits.tensor_split(min(block_count, len(logits))), thread_count
        )
        return blocks[0] if len(blocks) == 1 else cls(*map(torch.cat, zip(*blocks, strict=True)))

    @classmethod
    def _from_block(cls, logits: Tensor) -> "LogitsStatistics":
        candidates = Candidates(logits.float())
        top_logits, top_ids = candidates.find_top_k(TOP_TOKEN_COUNT)
        if padding := TOP_TOKEN_COUNT - top_ids.shape[1]:
            top_logits, top_ids = F.pad(top_logits, (0, padding), value=-inf), F.pad(top_ids, (0, padding))
        return cls._make([*(getattr(candidates, name) for name in cls._fields[:-2]), top_logits, top_ids])

    def build_candidates(self, logits: Tensor) -> Candidates:
        return Candidates(logits).with_statistics(**dict(zip(self._fields[:-2], self, strict=False)))

    def select_rows(self, rows: Tensor | slice) -> "LogitsStatistics":
        return LogitsStatistics(
            *(column[rows] if isinstance(rows, slice) else column.index_select(0, rows) for column in self)
        )


def compute_step_records(
    logits: Tensor, statistics: LogitsStatistics, final: Candidates, tokens: Tensor, mu_values: Sequence[float | None]
) -> np.ndarray:
    """Return one record for each of `tokens` [B, 1]. `final` is the chain's output for the model's `logits`."""
    return convert_to_records(
        join_columns(compute_record_columns(logits, statistics, final, tokens)).numpy(force=True), mu_values
    )


def compute_record_columns(
    logits: Tensor, statistics: LogitsStatistics, final: Candidates, tokens: Tensor
) -> list[Tensor]:
    """Return the fields of `RECORD_DTYPE` in order, as [B, n] device tensors for `convert_to_records`."""
    entropy = final.entropy  # computed first, since it also caches `weight_sum`
    model_candidates, token_ids = statistics.build_candidates(logits), torch.cat([tokens, statistics.top_ids], 1)
    model_surprisals, sampler_surprisals = (
        model_candidates.compute_surprisal(token_ids),
        final.compute_surprisal(token_ids),
    )
    higher_rank_count, mass = model_candidates.compute_rank_and_mass(final, tokens, statistics.top_ids)
    scalars = [
        tokens,
        model_surprisals[:, :1],
        model_candidates.entropy,
        sampler_surprisals[:, :1],
        entropy,
        higher_rank_count,
        final.count,
        mass,
        mass,
    ]
    return [
        *scalars,
        statistics.top_ids.where(statistics.top_logits > -inf, -1),
        model_surprisals[:, 1:],
        sampler_surprisals[:, 1:],
    ]


def join_columns(columns: Sequence[Tensor]) -> Tensor:
    return torch.cat([column.float() for column in columns], 1)


def convert_to_records(columns: np.ndarray, mu_values: Sequence[float | None]) -> np.ndarray:
    """Return records from the float32 columns of `compute_record_columns`, which are converted in place.

    These small operations take less time on the host than it takes to launch them on a device.
    """
    records = np.ascontiguousarray(columns).view(RECORD_DTYPE)[:, 0]
    records["entropy"] *= BITS_PER_NAT
    records["sampler_entropy"] *= BITS_PER_NAT
    records["rank"] += 1
    records["mass_kept"] = np.minimum(records["mass_kept"], 1)
    records["mu"] = [nan if mu is None else mu for mu in mu_values]
    is_token = records["top_ids"] >= 0
    for name in ("top_probs", "top_sampler_probs"):
        records[name] = np.exp2(-records[name]) * is_token
    return records
