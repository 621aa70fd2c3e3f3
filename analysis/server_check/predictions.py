"""Predicts a chain's next-token distribution from a server's top logprobs.

Logprobs omit the tail of the vocabulary, and the offset of the logits, on which a repetition penalty depends. They also
vary slightly between requests. A *scenario* is one assumption about these unknowns, and has its own prediction. A
*context* is the input of one sampling step. A *category* is one of its top tokens, the *listed* tokens, or all other
tokens together.
"""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, product
from math import ceil

import numpy as np
import torch
from numpy.typing import NDArray

from samplerlab.generation.schemas.server import ServerToken, TokenLogprob
from samplerlab.samplers.chain import Chain
from samplerlab.samplers.distribution import Distribution
from samplerlab.samplers.operations.logits import as_candidates, compute_dense_probs
from samplerlab.samplers.vocabulary import Vocabulary

type FloatArray = NDArray[np.float64]

# The values tried for the largest logit. At the first quarter of each, a repetition penalty has almost no effect.
_LARGEST_LOGITS, _COARSE_LARGEST_LOGITS = (-2, 0, 2, -150, -20, -4, 4, 6, 9, 14, 22, 50), (0, 4, 9, 22)
_NOISE_SCALES = (0.95, 1.0, 1.05)  # applied to logprobs that come from another request than the draw
_TAIL_SIZE, _COARSE_TAIL_SIZE, _DEFAULT_VOCAB_SIZE = 1024, 256, 150_000
_MIN_UNSEEN_MASS = 1e-6  # the rounding error of a sum of float32 probabilities
_TIE_NATS = 1e-4
_MAX_BLOCK_VALUES = 2**22
_SPECIAL_PIECE = re.compile(r"(<.+>|\[/?[A-Z_]+\])?|.*\ufffd.*", re.DOTALL)
_TAIL_BOUNDED_STAGES = ("top_p", "top_a", "epsilon", "xtc", "penalties", "greedy")


@dataclass(frozen=True, eq=False)
class StepContext:
    """The inputs of one sampling step. A token's key is its id if the server lists ids, and otherwise its bytes."""

    top_logprobs: tuple[TokenLogprob, ...]
    prompt_keys: tuple[Hashable, ...]
    output_keys: tuple[Hashable, ...] = ()
    full_logprobs: FloatArray | None = None  # [V], from another request; it gives the shape of the tail

    @cached_property
    def special_indices(self) -> list[int]:
        return [index for index, item in enumerate(self.top_logprobs) if is_special_piece(item.piece)]


def get_token_key(token: ServerToken | TokenLogprob, *, uses_ids: bool) -> Hashable:
    return token.token_id if uses_ids else token.piece


def is_special_piece(piece: bytes) -> bool:
    """Return whether a server may omit this token from a reply, as it does with EOS and partial characters."""
    return bool(_SPECIAL_PIECE.fullmatch(piece.decode(errors="replace")))


def drop_small_logit_scenarios(predictions: FloatArray) -> FloatArray:
    """Return `predictions` without the scenarios whose largest logit is near 0.

    A repetition penalty has almost no effect in those, so they cannot distinguish it from its omission.
    """
    return predictions[:, predictions.shape[1] // 4 :]


def is_tail_sensitive(chain: Chain) -> bool:
    """Return whether the result of `chain` depends on the number of unlikely tokens, and not only on their mass."""
    for stage in chain.active_stages:
        if stage.name in ("top_k", "min_p"):
            return False
        if not (stage.values["t"] <= 1 if stage.name == "temperature" else stage.name in _TAIL_BOUNDED_STAGES):
            return True
    return False


@dataclass(frozen=True)
class ChainPredictor:
    top_count: int
    vocab_size: int | None
    vocab: Vocabulary | None  # if given, every context has `full_logprobs`
    uses_ids: bool
    has_noise: bool
    is_coarse: bool = False  # fewer scenarios, which suffice to rank positions

    def predict_probabilities(self, chain: Chain, contexts: Sequence[StepContext]) -> FloatArray:
        """Return the distribution of `chain` in each of `contexts`, with shape [context, scenario, category].

        Probabilities are conditional on a token that is not special (see `is_special_piece`). A context is NaN if
        `chain` cuts between tied tokens, because engines resolve ties differently.
        """
        tail_size = _COARSE_TAIL_SIZE if self.is_coarse else _TAIL_SIZE
        if is_tail_sensitive(chain) and not self.is_coarse:
            tail_size = self.vocab_size or _DEFAULT_VOCAB_SIZE
        largest_logits: Sequence[float] = (0,)
        if any(stage.values.get("repeat", 1) != 1 for stage in chain.active_stages):
            largest_logits = _COARSE_LARGEST_LOGITS if self.is_coarse else _LARGEST_LOGITS
        scales = _NOISE_SCALES if self.has_noise and not self.is_coarse else (1.0,)
        transforms = np.array(list(product(largest_logits, scales)), np.float32)
        context_size = len(transforms) * (len(self.vocab) if self.vocab else 3 * tail_size)
        blocks = batched(contexts, max(1, _MAX_BLOCK_VALUES // context_size), strict=False)
        return np.concatenate([self._predict_block(chain, block, transforms, tail_size) for block in blocks])

    def _predict_block(
        self, chain: Chain, contexts: Sequence[StepContext], transforms: NDArray[np.float32], tail_size: int
    ) -> FloatArray:
        history_size = max(len(context.prompt_keys) + len(context.output_keys) for context in contexts)
        rows, states, listed_ids = [], [], []
        for context in contexts:
            keys = [get_token_key(item, uses_ids=self.uses_ids) for item in context.top_logprobs]
            history = [*context.prompt_keys, *context.output_keys]
            if context.full_logprobs is None:
                logprobs = self._build_tail_scenarios(context, tail_size, history_size)
                unlisted_ids = {key: self.top_count + tail_size + index for index, key in enumerate(history)}
                id_by_key = unlisted_ids | {key: index for index, key in reversed(list(enumerate(keys)))}
                history_ids, ids = [id_by_key[key] for key in history], list(range(len(keys)))
            else:
                history_ids, ids = np.array(history, np.int64).tolist(), np.array(keys, np.int64).tolist()
                logprobs = _merge_logprobs(context.full_logprobs, ids, context.top_logprobs)[None]
            state = chain.start(history_ids[: len(context.prompt_keys)], vocab=self.vocab)
            for token_id in history_ids[len(context.prompt_keys) :]:
                state.append_token(token_id, None)
            gaps = (logprobs - context.top_logprobs[0].logprob).astype(np.float32)
            rows += [gaps * scale + largest_logit for largest_logit, scale in transforms]
            states += [state] * (len(gaps) * len(transforms))
            listed_ids.append(ids)
        logits = torch.from_numpy(np.concatenate(rows))
        candidates = Distribution(states, as_candidates(logits, self.vocab)).raise_on_conflict().final_candidates
        dense = compute_dense_probs(candidates, logits.shape[1]).numpy().reshape(len(contexts), -1, logits.shape[1])
        result = np.zeros((*dense.shape[:2], self.top_count + 1))
        for index, (context, ids) in enumerate(zip(contexts, listed_ids, strict=True)):
            result[index, :, : len(ids)] = listed = dense[index][:, ids]
            result[index, :, -1] = (1 - result[index].sum(-1)).clip(0)
            is_tied = -np.diff([item.logprob for item in context.top_logprobs]) < _TIE_NATS
            if (is_tied & np.diff(listed > 0)).any():
                result[index] = np.nan
            result[index][:, context.special_indices] = 0
        totals = result.sum(-1, keepdims=True)
        return result / np.where(totals > 1e-3, totals, np.nan)

    def _build_tail_scenarios(self, context: StepContext, tail_size: int, history_size: int) -> FloatArray:
        """Return logprobs [3, width], with the unseen mass on the fewest tokens possible, on more, and on all."""
        listed = np.array([item.logprob for item in context.top_logprobs])
        unseen_mass = max(1 - np.exp(listed).sum(), _MIN_UNSEEN_MASS)
        min_count = ceil(unseen_mass / max(np.exp(listed[-1]), unseen_mass / tail_size))
        logprobs = np.full((3, self.top_count + tail_size + history_size), -np.inf)
        logprobs[:, : len(listed)] = listed
        for row, count in zip(logprobs, np.minimum([min_count, 4 * min_count, tail_size], tail_size), strict=True):
            row[self.top_count : self.top_count + count] = min(np.log(unseen_mass / count), listed[-1] - _TIE_NATS)
        return logprobs


def _merge_logprobs(full_logprobs: FloatArray, ids: list[int], top_logprobs: Sequence[TokenLogprob]) -> FloatArray:
    """Return `top_logprobs` at `ids`, and elsewhere `full_logprobs` below the last of them."""
    logprobs = np.minimum(full_logprobs, top_logprobs[-1].logprob - _TIE_NATS)
    logprobs[ids] = [item.logprob for item in top_logprobs]
    return logprobs
