"""Converts a server's tokens to step records. A statistic that its logprobs do not determine is NaN."""

from collections.abc import Sequence
from math import exp, nan

import numpy as np

from samplerlab.generation.schemas.records import RECORD_DTYPE, RECORD_WIDTH, TOP_TOKEN_COUNT
from samplerlab.generation.schemas.server import UNKNOWN_TOKEN_ID, LogprobsStage, ServerToken
from samplerlab.samplers.candidates import BITS_PER_NAT
from samplerlab.samplers.chain import Chain

_TRUNCATION_STAGES = ("top_k", "top_p", "min_p")


def classify_logprobs(stage: LogprobsStage, chain: Chain) -> tuple[bool, bool]:
    """Return whether logprobs from `stage` are those of the model, and whether they are those of `chain`'s output."""
    names = [item.name for item in chain.active_stages if not item.is_noop]
    truncation_count = sum(name in _TRUNCATION_STAGES for name in names)
    if stage is LogprobsStage.TEMPERED:
        return truncation_count == len(names), not truncation_count and "greedy" not in names
    return stage is LogprobsStage.RAW or not names, stage is LogprobsStage.FINAL or not names


def build_step_records(tokens: Sequence[ServerToken], stage: LogprobsStage, chain: Chain) -> np.ndarray:
    records = np.full((len(tokens), RECORD_WIDTH), nan, np.float32).view(RECORD_DTYPE)[:, 0]
    records["token_id"] = [UNKNOWN_TOKEN_ID if token.token_id is None else token.token_id for token in tokens]
    records["top_ids"] = UNKNOWN_TOKEN_ID
    if not tokens:
        return records
    is_model, is_sampler = classify_logprobs(stage, chain)
    surprisals = [nan if token.logprob is None else max(0.0, -token.logprob * BITS_PER_NAT) for token in tokens]
    if is_sampler:
        records["sampler_surprisal"] = surprisals
    if is_model:
        records["surprisal"] = surprisals
        records["rank"] = [token.rank or nan for token in tokens]
        for record, token in zip(records, tokens, strict=True):
            for index, item in enumerate(token.top_logprobs[:TOP_TOKEN_COUNT]):
                record["top_ids"][index] = UNKNOWN_TOKEN_ID if item.token_id is None else item.token_id
                record["top_probs"][index] = exp(item.logprob)
    return records
