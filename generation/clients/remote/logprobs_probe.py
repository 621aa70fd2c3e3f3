"""Measures which logprobs a server gives, since flags such as vLLM's `--logprobs-mode` change them.

A *probe* is a request whose chain keeps only the most likely token, so that its logprobs can be compared with
another's.
"""

from collections.abc import Callable
from math import exp
from typing import NamedTuple

from samplerlab.generation.schemas.errors import ApiKeyError, ServerError, ServerUnavailableError
from samplerlab.generation.schemas.server import LogprobsStage, ServerReply, TokenLogprob, is_same_distribution
from samplerlab.samplers.chain import Chain

ProbeFunction = Callable[[Chain, int], ServerReply]  # receives the chain and the number of top logprobs
TOP_COUNTS = (20, 5)  # the limits that servers have
# Both chains leave only the most likely token, so every probe is at the same position.
_UNTEMPERED_CHAIN, _TEMPERED_CHAIN = "top_p(0.001)", "temperature(0.5) | top_p(0.001)"
_MAX_RATIO_ERROR = 0.3


class ProbeResult(NamedTuple):
    stage: LogprobsStage
    top_count: int = 0  # the number of top logprobs to request
    top_logprobs: tuple[TokenLogprob, ...] = ()  # at temperature 1


def probe_logprobs(request_probe: ProbeFunction) -> ProbeResult:
    """Call `request_probe` to find how many top logprobs a server returns, and at which point of its sampler.

    Halving the temperature doubles the gaps between logprobs that are computed after it, and leaves raw ones unchanged.
    """
    for top_count in TOP_COUNTS:
        if (untempered := _try_probe(request_probe, _UNTEMPERED_CHAIN, top_count)) is not None:
            break
    else:
        request_probe(Chain(), 0)  # raises if the model cannot be used at all
        return ProbeResult(LogprobsStage.ABSENT)
    if not untempered.tokens or untempered.tokens[0].logprob is None:
        return ProbeResult(LogprobsStage.ABSENT)
    first = untempered.tokens[0].top_logprobs
    if len(first) == 1 and first[0].logprob > -1e-6:
        return ProbeResult(LogprobsStage.FINAL, top_count)
    second = get_first_top_logprobs(_try_probe(request_probe, _TEMPERED_CHAIN, top_count))
    stage, last_index = LogprobsStage.UNKNOWN, min(len(first), len(second)) - 1
    if last_index > 0 and (gap := first[0].logprob - first[last_index].logprob) > 0:
        ratio = (second[0].logprob - second[last_index].logprob) / gap
        for expected_ratio, candidate in ((1, LogprobsStage.RAW), (2, LogprobsStage.TEMPERED)):
            stage = candidate if abs(ratio - expected_ratio) < _MAX_RATIO_ERROR else stage
    return ProbeResult(stage, top_count, first)


def has_same_distribution(request_probe: ProbeFunction, result: ProbeResult) -> bool:
    """Repeat the probe of `result`, and return whether the most likely tokens are about the same."""
    if not result.top_logprobs:
        return True
    current = get_first_top_logprobs(request_probe(Chain.parse(_UNTEMPERED_CHAIN), result.top_count))
    return is_same_distribution(
        *({item.piece: exp(item.logprob) for item in top} for top in (result.top_logprobs, current))
    )


def get_first_top_logprobs(reply: ServerReply | None) -> tuple[TokenLogprob, ...]:
    return reply.tokens[0].top_logprobs if reply and reply.tokens else ()


def _try_probe(request_probe: ProbeFunction, chain: str, top_count: int) -> ServerReply | None:
    try:
        return request_probe(Chain.parse(chain), top_count)
    except ServerError as error:
        if isinstance(error, ApiKeyError) or (isinstance(error, ServerUnavailableError) and error.is_outage):
            raise
        return None
