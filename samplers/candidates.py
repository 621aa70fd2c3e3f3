"""The candidate tokens of a batch of sequences, and the operations from which stages are built."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from math import inf, log

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from samplerlab.samplers import gumbel_noise
from samplerlab.samplers.operations import kernels, selection
from samplerlab.samplers.triton_support import find_static_class

BITS_PER_NAT = 1 / log(2)
_MAX_LOGIT = 1e37
WEIGHT_TOLERANCE = 3e-7  # relative error of a float32 weight; a token this close to a threshold is kept
_MAX_SORTED_TOP_K = 256
_CHUNK_LOGIT_COUNT = 400_000
_ROW_STATISTICS = ("max_logit", "weight_sum", "weighted_gap_sum", "count")


class Candidates:
    """Float32 logits [B, K] for B sequences, with -inf for removed tokens. Operations return a new object.

    Truncation drops the removed columns, so that later stages process only the remaining tokens. `token_ids` then holds
    each column's token id in ascending order, with `vocab_size` as padding. It is None while the column index equals
    the token id. Statistics of a row have the shape [B, 1].

    A token's gap is `max_logit` minus its logit, and its weight is exp(-gap), its unnormalized probability.

    On a CUDA device the constructor returns a `StaticCandidates`, which overrides the primitives with Triton kernels.
    """

    is_static = False

    def __new__(cls, logits: Tensor, token_ids: Tensor | None = None, vocab_size: int | None = None) -> Candidates:
        static_class = find_static_class(logits.device) if cls is Candidates and token_ids is None else None
        return object.__new__(static_class or cls)

    def __init__(self, logits: Tensor, token_ids: Tensor | None = None, vocab_size: int | None = None) -> None:
        self.logits = logits
        self.token_ids = token_ids
        self.vocab_size = vocab_size or logits.shape[1]

    @cached_property
    def max_logit(self) -> Tensor:
        return self.group_maxima.amax(1, keepdim=True)

    @cached_property
    def group_maxima(self) -> Tensor:
        return selection.compute_group_maxima(self.logits)

    @cached_property
    def gaps(self) -> Tensor:
        """The row's maximum logit minus each logit, in nats, [B, K]."""
        return self.max_logit - self.logits

    @cached_property
    def weights(self) -> Tensor:
        """Unnormalized probabilities [B, K]. The most probable token has weight 1."""
        if "gaps" in vars(self):
            return compute_weights(self.gaps)
        return compute_weights(gaps := self.max_logit - self.logits, out=gaps)

    @cached_property
    def weight_sum(self) -> Tensor:
        return _concatenate_chunks([_sum_rows(chunk.weights) for chunk in self.iter_chunks()])

    @cached_property
    def weighted_gap_sum(self) -> Tensor:
        """The sum of weight times gap. It caches `weight_sum` too, so read it first when both are needed."""
        sums = []
        for chunk in self.iter_chunks():
            gaps, weights = chunk.gaps, chunk.weights
            sums.append((_sum_rows(weights), _sum_weighted_gaps(weights, gaps)))
        weight_sum, weighted_gap_sum = map(_concatenate_chunks, zip(*sums, strict=True))
        vars(self).setdefault("weight_sum", weight_sum)
        return weighted_gap_sum

    @cached_property
    def min_surprisal(self) -> Tensor:
        """-ln p of the most probable token."""
        return self.weight_sum.log().float()

    @cached_property
    def mean_gap(self) -> Tensor:
        """The expected gap under the row's distribution."""
        return (self.weighted_gap_sum / self.weight_sum).float()

    @cached_property
    def kept_mask(self) -> Tensor:
        return kernels.is_at_least(self.logits, self.logits.new_full((), selection.FLOAT32_MIN))

    @cached_property
    def count(self) -> Tensor:
        """The number of tokens that have not been removed, [B, 1]."""
        return kernels.count_true(self.kept_mask)

    @property
    def entropy(self) -> Tensor:
        """The entropy of each row in nats."""
        return self.mean_gap + self.min_surprisal

    @property
    def probs(self) -> Tensor:
        return self.weights / self.weight_sum.float()

    def to_tensor(self, values: ArrayLike, dtype: torch.dtype = torch.float32) -> Tensor:
        """Copy `values` to the logits' device."""
        return kernels.copy_to_device(values, self.logits.device, dtype)

    def to_column(self, values: Sequence[float], dtype: torch.dtype = torch.float32) -> Tensor:
        """Return `values`, one for each row, as a [B, 1] tensor on the logits' device."""
        return self.to_tensor(values, dtype).unsqueeze(1)

    def can_be_true(self, compute_condition: Callable[[], Tensor]) -> bool:
        """Return whether any element of `compute_condition()` may be true, so that a rare case can be skipped.

        With static shapes it returns True without calling it, since reading the result would synchronize with the
        device.
        """
        return self.is_static or bool(compute_condition().any())

    def with_statistics(self, **statistics: Tensor) -> Candidates:
        """Set cached properties, by name, from `statistics` that the caller computed for these logits. Return self."""
        vars(self).update(statistics)
        return self

    def select_rows(self, rows: Tensor) -> Candidates:
        """Return the rows at the indices `rows`, with the row statistics that are already computed."""
        token_ids = None if self.token_ids is None else self.token_ids.index_select(0, rows)
        statistics = {name: vars(self)[name].index_select(0, rows) for name in _ROW_STATISTICS if name in vars(self)}
        return Candidates(self.logits.index_select(0, rows), token_ids, self.vocab_size).with_statistics(**statistics)

    def iter_chunks(self) -> Iterator[Candidates]:
        """Yield consecutive chunks of rows whose temporaries fit in the CPU cache. Other devices get one chunk."""
        chunk_row_count = max(1, _CHUNK_LOGIT_COUNT // self.logits.shape[1])
        if chunk_row_count >= len(self.logits) or not self.logits.is_cpu:
            yield self
            return
        for start in range(0, len(self.logits), chunk_row_count):
            rows = slice(start, start + chunk_row_count)
            token_ids = None if self.token_ids is None else self.token_ids[rows]
            chunk = Candidates(self.logits[rows], token_ids, self.vocab_size)
            yield chunk.with_statistics(max_logit=self.max_logit[rows])

    def iter_rows(self) -> Iterator[Candidates]:
        """Yield each row as a batch of one, computing all normalizers in one pass. `token_ids` must be None."""
        rows = zip(self.logits.split(1), self.max_logit.split(1), self.min_surprisal.split(1), strict=True)
        return (
            Candidates(logits).with_statistics(max_logit=max_logit, min_surprisal=min_surprisal)
            for logits, max_logit, min_surprisal in rows
        )

    # Conversion between columns and token ids

    def get_token_ids(self, columns: Tensor) -> Tensor:
        """Return the token ids at `columns` [B, n]."""
        return columns if self.token_ids is None else self.token_ids.gather(1, columns)

    def scatter_to_vocab(self, values: Tensor, fill: float) -> Tensor:
        """Expand per-column `values` [B, K] to [B, V], with `fill` for the tokens that have no column."""
        if self.token_ids is None:
            return values
        dense_values = values.new_full((len(values), self.vocab_size + 1), fill)  # the last column takes the padding
        return dense_values.scatter_(1, self.token_ids, values)[:, :-1].contiguous()

    def gather_from_vocab(self, values: Tensor) -> Tensor:
        """Select the columns' entries [B, K] from `values` [B, V] or [V]. Padding gets an arbitrary value."""
        values = values.expand(len(self.logits), -1)
        return values if self.token_ids is None else values.gather(1, self.token_ids.clamp(max=self.vocab_size - 1))

    def gather_logits(self, tokens: Tensor) -> Tensor:
        """Return the logits of the token ids `tokens` [B, n], with -inf for a removed token."""
        if self.token_ids is None:
            return self.logits.gather(1, tokens)
        columns = torch.searchsorted(self.token_ids, tokens.contiguous()).clamp_(max=self.token_ids.shape[1] - 1)
        return self.logits.gather(1, columns).masked_fill_(self.get_token_ids(columns) != tokens, -inf)

    def compute_surprisal(self, tokens: Tensor) -> Tensor:
        """Return -log2 p of the token ids `tokens` [B, n], with inf for a removed token."""
        return (self.max_logit - self.gather_logits(tokens) + self.min_surprisal) * BITS_PER_NAT

    def find_top_k(self, k: int) -> tuple[Tensor, Tensor]:
        """Return the logits and token ids of up to `k` most probable tokens, descending and padded with -inf."""
        logits, columns = selection.find_top_k(self.logits, k, self.group_maxima)
        return logits, self.get_token_ids(columns)

    def find_best_column(self) -> Tensor:
        return kernels.find_first_argmax(self.logits)

    def find_positions(self, token_ids: Sequence[NDArray[np.int64]]) -> Tensor:
        """Return the indices of each row's `token_ids` in the flattened [B, V] logits."""
        check_token_range(flat_token_ids := np.concatenate(token_ids), self.vocab_size)
        offsets = np.arange(0, len(token_ids) * self.vocab_size, self.vocab_size).repeat(list(map(len, token_ids)))
        return self.to_tensor(offsets + flat_token_ids, torch.int64)

    def draw_tokens(self, keys: Sequence[gumbel_noise.NoiseKey]) -> Tensor:
        """Return one token id for each row, [B, 1], sampled with that row's entry of `keys`."""
        key_iterator, columns = iter(keys), []
        for chunk in self.iter_chunks():
            chunk_keys = list(islice(key_iterator, len(chunk.logits)))
            columns.append(gumbel_noise.sample_gumbel_max(chunk_keys, chunk.weights, chunk.token_ids))
        return self.get_token_ids(torch.cat(columns))

    def compute_rank_and_mass(self, kept: Candidates, tokens: Tensor, top_token_ids: Tensor) -> tuple[Tensor, Tensor]:
        """Return the zero-based rank of `tokens` [B, 1], and the total probability of the tokens that `kept` retains.

        Both refer to these candidates, which must hold the whole vocabulary. `top_token_ids` are each row's first few
        token ids in rank order.
        """
        if kept.token_ids is None and not kept.can_be_true(lambda: kept.count < kept.vocab_size):
            kept_mass = torch.ones_like(self.max_logit)
        else:
            gaps = (self.max_logit - kept.gather_from_vocab(self.logits)).add_(self.min_surprisal)
            kept_mass = compute_weights(gaps, out=gaps).mul_(kept.kept_mask).sum(1, keepdim=True)
        return kernels.count_higher_ranked(self.logits, tokens, top_token_ids), kept_mass

    # Logit transformations

    def replace_logits(self, logits: Tensor) -> Candidates:
        """Return candidates with new `logits` for the same columns. Removed tokens stay removed."""
        logits = logits.clamp(max=_MAX_LOGIT)
        if self.can_be_true(lambda: self.logits.amin() == -inf):
            logits.masked_fill_(~self.kept_mask, -inf)
        return Candidates(logits, self.token_ids, self.vocab_size)

    def apply_temperature(self, temperature: Tensor) -> Candidates:
        """Divide the logits by `temperature` [B, 1], which must be positive."""
        temperature = temperature.clamp(1e-30, 1e30)
        # Penalties depend on a logit's sign, so logits are shifted only where division would lose precision.
        shift = self.max_logit.where(self.max_logit.abs() > 1e4 * temperature, 0)
        return Candidates((self.logits - shift).div_(temperature), self.token_ids, self.vocab_size)

    def update_logits(
        self, token_ids: Sequence[NDArray[np.int64]], transform: Callable[[Tensor], Tensor], *, can_remove: bool = False
    ) -> Candidates:
        """Apply `transform` to the logits of `token_ids`, which lists distinct ids for each row.

        `transform` receives those logits as one flat tensor, row after row. Unless `can_remove` is true, its results
        are clamped to finite values, so that an overflow cannot leave a row empty.
        """
        if not any(map(len, token_ids)):
            return self
        flat_indices = self.find_positions(token_ids)
        logits = (self.logits.clone() if self.token_ids is None else self.scatter_to_vocab(self.logits, -inf)).flatten()
        old_logits = logits.index_select(0, flat_indices)
        min_logit = -inf if can_remove else -_MAX_LOGIT
        new_logits = transform(old_logits).clamp(min_logit, _MAX_LOGIT).where(old_logits > -inf, -inf)
        return Candidates(logits.index_copy_(0, flat_indices, new_logits).view(len(token_ids), -1))

    def remove_tokens(self, token_ids: Sequence[NDArray[np.int64]]) -> Candidates:
        """Set the logits of `token_ids`, which lists distinct ids for each row, to -inf."""
        result = self.update_logits(token_ids, lambda logits: logits - inf, can_remove=True)
        # Fast path for EOS suppression: if all rows lose the same few tokens, update the cached statistics.
        if "weighted_gap_sum" not in vars(self) or not 0 < len(token_ids[0]) <= 8:
            return result
        shared_ids = token_ids[0].tolist()
        if any(row.tolist() != shared_ids for row in token_ids):
            return result
        removed_ids = torch.as_tensor(token_ids[0], device=self.logits.device).expand(len(token_ids), -1)
        removed_logits = self.gather_logits(removed_ids)
        if float((gaps := self.max_logit - removed_logits).min()) == 0:  # a row's maximum is removed
            return result
        weights = compute_weights(gaps)
        return result.with_statistics(
            max_logit=self.max_logit,
            weight_sum=self.weight_sum - _sum_rows(weights),
            weighted_gap_sum=self.weighted_gap_sum - _sum_weighted_gaps(weights, gaps),
        )

    # Truncation

    def apply_mask(self, mask: Tensor) -> Candidates:
        """Keep the tokens where `mask` [B, K] is true. Removed columns are dropped if every row keeps at most half."""
        if int(kernels.count_true(mask).max()) > mask.shape[1] // 2:
            return Candidates(self.logits.where(mask, -inf), self.token_ids, self.vocab_size)
        return self.select_entries(kernels.find_true_indices(mask))

    def select_entries(self, flat_indices: Tensor) -> Candidates:
        """Keep only the tokens at the ascending `flat_indices` of the flattened logits."""
        kept = selection.RaggedRows(flat_indices, *self.logits.shape)
        token_ids = kept.columns if self.token_ids is None else kept.gather_entries(self.token_ids)
        logits = kept.pad_entries(kept.gather_entries(self.logits), -inf)
        return Candidates(logits, kept.pad_entries(token_ids, self.vocab_size), self.vocab_size)

    def compute_top_k_mask(self, k: int | Tensor) -> Tensor:
        """Return the mask [B, K] of the `k` most probable tokens. `k` is an integer or a [B, 1] tensor."""
        if (columns := self._find_top_k_columns(k)) is None:
            return self.compute_nearest_mask(self.gaps, k, self.logits)
        mask = self.logits.new_zeros(len(columns), self.logits.shape[1] + 1, dtype=torch.bool)
        return mask.scatter_(1, columns, True)[:, :-1].contiguous()

    def keep_best(self, k: int | Tensor) -> Candidates:
        """Keep the `k` most probable tokens, preferring lower ids in a tie. `k` is an integer or a [B, 1] tensor."""
        if isinstance(k, int) and k == 1:
            columns = self.find_best_column()
            return Candidates(self.logits.gather(1, columns), self.get_token_ids(columns), self.vocab_size)
        if (top_columns := self._find_top_k_columns(k)) is None:
            return self.apply_mask(self.compute_nearest_mask(self.gaps, k, self.logits))
        padding = (columns := top_columns.sort().values) == self.logits.shape[1]
        logits = self.logits.gather(1, columns.masked_fill_(padding, 0)).masked_fill_(padding, -inf)
        return Candidates(logits, self.get_token_ids(columns).masked_fill(padding, self.vocab_size), self.vocab_size)

    def _find_top_k_columns(self, k: int | Tensor) -> Tensor | None:
        """Return the top-`k` columns, padded with K, or None if `k` exceeds `_MAX_SORTED_TOP_K`."""
        if (max_k := k if isinstance(k, int) else int(k.max())) > _MAX_SORTED_TOP_K:
            return None
        logits, columns = selection.find_top_k(self.logits, max(max_k, 1), self.group_maxima)
        is_selected = (logits > -inf) & (torch.arange(logits.shape[1], device=logits.device) < k)
        return columns.where(is_selected, self.logits.shape[1])

    def compute_gap_mask(self, max_gap: Tensor | float) -> Tensor:
        """Return the mask [B, K] of the tokens whose gap is at most `max_gap`."""
        return kernels.is_at_least(self.logits, self._to_threshold(max_gap))

    def find_within_gap(self, max_gap: Tensor | float) -> Tensor:
        """Return the ascending indices, in the flattened logits, of the tokens whose gap is at most `max_gap`."""
        return selection.find_at_least(self.logits, self._to_threshold(max_gap), self.group_maxima)

    def _to_threshold(self, max_gap: Tensor | float) -> Tensor:
        return (self.max_logit - max_gap * (1 + 2 * WEIGHT_TOLERANCE)).clamp_(min=selection.FLOAT32_MIN)

    def to_gap(self, log_probability: Tensor | float) -> Tensor:
        """Return the gap at which a token has `log_probability`, widened by `WEIGHT_TOLERANCE`."""
        return -(self.min_surprisal + log_probability) + WEIGHT_TOLERANCE

    def keep_within_gap(self, max_gap: Tensor | float, min_keep: int) -> Candidates:
        """Keep the tokens whose gap is at most `max_gap`, and at least the max(`min_keep`, 1) most probable."""
        can_be_empty = isinstance(max_gap, Tensor) and self.can_be_true(lambda: max_gap < 0)
        if min_keep <= 1 and not can_be_empty and not self.is_static and self._is_sparse_within(max_gap):
            return self.select_entries(self.find_within_gap(max_gap))
        mask = self.compute_gap_mask(max_gap)
        if min_keep > 1:
            mask |= self.compute_top_k_mask(min_keep)
        elif can_be_empty:
            mask.scatter_(1, self.find_best_column(), True)
        return self.apply_mask(mask)

    def _is_sparse_within(self, max_gap: Tensor | float) -> bool:
        """Return whether, in every row, fewer than half of the column groups have a token within `max_gap`.

        See `compute_group_maxima` for the groups.
        """
        has_token = kernels.is_at_least(self.group_maxima, self._to_threshold(max_gap))
        return int(kernels.count_true(has_token).max()) < has_token.shape[1] // 2

    def compute_nearest_mask(self, distance: Tensor, k: int | Tensor, scores: Tensor | None = None) -> Tensor:
        """Return the mask of the `k` tokens with the smallest `distance`. See `select_prefix` for `scores`."""
        ones = kernels.to_accumulator_dtype(self.kept_mask)
        target_count = (ones.new_zeros(len(ones), 1) + k).clamp_(max=ones.shape[1])
        return selection.select_prefix(distance, ones, target_count, scores=scores)


def _sum_rows(terms: Tensor) -> Tensor:
    return kernels.to_accumulator_dtype(terms).sum(1, keepdim=True)


def _sum_weighted_gaps(weights: Tensor, gaps: Tensor) -> Tensor:
    return _sum_rows((weights * gaps).nan_to_num_(0))  # a removed token gives 0 * inf


def _concatenate_chunks(chunks: Sequence[Tensor]) -> Tensor:
    return chunks[0] if len(chunks) == 1 else torch.cat(list(chunks))


def compute_weights(gaps: Tensor, out: Tensor | None = None) -> Tensor:
    """Return exp(-`gaps`). It uses exp2, since on a CPU exp is many times slower wherever it underflows."""
    return torch.mul(gaps, -BITS_PER_NAT, out=out).exp2_()


def check_token_range(token_ids: NDArray[np.int64], vocab_size: int) -> None:
    if len(token_ids) and token_ids.max() >= vocab_size:
        raise ValueError(
            f"token id {token_ids.max()} is outside the vocabulary, whose ids run from 0 to {vocab_size - 1}"
        )
