"""`check_server`: tests whether a server applies each stage of a chain, and in the chain's order."""

from collections.abc import Callable, Sequence
from itertools import cycle, islice
from typing import Any

from samplerlab.analysis.server_check import findings
from samplerlab.analysis.server_check.positions import (
    CHAT_PROMPTS,
    NEUTRAL_ATTEMPT_COUNT,
    TEXT_LENGTH,
    TEXT_PROMPTS,
    PositionSampler,
    has_full_logprobs,
)
from samplerlab.analysis.server_check.predictions import ChainPredictor, is_tail_sensitive
from samplerlab.analysis.server_check.result import ServerCheck, StageCheck, StageStatus
from samplerlab.analysis.server_check.search import MAX_CONFIRMATIONS, OrderSearch
from samplerlab.analysis.server_check.variants import build_chain, split_penalties
from samplerlab.generation.clients.remote.address import is_server_address
from samplerlab.generation.clients.remote.model import RemoteModel
from samplerlab.generation.loading.loader import load_model
from samplerlab.generation.model import Model
from samplerlab.samplers.chain import Chain
from samplerlab.samplers.parsing.parameters import flag, validate_integer, validate_seed
from samplerlab.samplers.stage import Stage

DEFAULT_MAX_DRAWS, MIN_DRAWS, MAX_DRAWS = 1000, 16, 100_000
MAX_STAGE_COUNT, MAX_PROMPT_COUNT = 16, 64
_VOCABULARY_STAGES = ("logit_bias", "ban", "dry", "top_n_sigma")
_MIN_TOP_COUNT = 2
_MAX_SEARCH_ROUNDS, _OUTPUT_TEXT_COUNT = 4, 12
_NO_EXPLANATION = "The draws fit no order of the stages."


def check_server(
    server: str | Model,
    chain: str | Chain,
    *,
    use_server_defaults: bool = False,
    prompts: str | Sequence[str] = (),
    max_draws: int = DEFAULT_MAX_DRAWS,
    seed: int = 0,
    progress: Callable[[str], object] | None = None,
    **server_options: Any,
) -> ServerCheck:
    """Draw tokens from `server` where each stage of `chain` matters, and test the counts against the chain.

    `server` is an address or a model that was loaded from one; `server_options`, such as `api_key`, go to `load_model`.
    With `use_server_defaults`, requests carry no sampling settings, so the server's own configuration is tested.
    `prompts` are texts to search for positions, in addition to the built-in ones. `progress` receives a status text.
    """
    chain = chain if isinstance(chain, Chain) else Chain.parse(chain)
    chain.reject_search_stage()
    max_draws, seed = validate_integer("max_draws", max_draws, MIN_DRAWS), validate_seed(seed)
    use_server_defaults = flag().validate_value("use_server_defaults", use_server_defaults)
    prompts, stages = [prompts] if isinstance(prompts, str) else prompts, list(split_penalties(chain.active_stages))
    if not isinstance(prompts, Sequence) or not all(isinstance(prompt, str) for prompt in prompts):
        raise ValueError("prompts must be a text or a list of texts")
    limits = ("max_draws", max_draws, MAX_DRAWS), ("prompts", len(prompts), MAX_PROMPT_COUNT)
    for name, count, limit in (*limits, ("chain stages", len(stages), MAX_STAGE_COUNT)):
        if count > limit:
            raise ValueError(f"{name}: {count:,} is over the limit of {limit:,} for one check")
    model = _connect_to_server(server, server_options)
    if not use_server_defaults:
        model.client.export_settings(chain)  # raises with the losses if the engine cannot run it
    reasons = {stage: _get_omission_reason(stage, model) for stage in stages}
    tested_stages = [stage for stage in stages if not reasons[stage]]
    if use_server_defaults and (reason := next(filter(None, reasons.values()), "")):
        name = next(stage.name for stage in stages if reasons[stage])
        raise ValueError(f"chain: {name} cannot be checked with the server's defaults. {reason}")
    search = _run_search(
        model, tested_stages, use_server_defaults, prompts, max_draws, seed, progress or _ignore_status
    )

    is_explained = not search.has_misfit(search.order)
    checks = []
    for stage in stages:
        if reasons[stage]:
            checks.append(StageCheck(str(stage), StageStatus.UNTESTED, f"It was not sent. {reasons[stage]}"))
        elif is_explained:
            checks.append(findings.check_stage(search, tested_stages.index(stage)))
        else:
            checks.append(StageCheck(str(stage), StageStatus.UNTESTED, _NO_EXPLANATION))
    verdict, summary = findings.summarize_checks(search, checks, is_explained=is_explained)
    usage = model.client.usage
    return ServerCheck(
        verdict=verdict,
        summary=summary,
        server=model.format_description(),
        chain=str(chain),
        observed_chain=str(build_chain(tested_stages, search.order)) if is_explained else None,
        stages=checks,
        notes=[*(findings.describe_orders(search) if is_explained else ()), f"Used {usage.format_summary()}."],
        draw_count=search.draw_count,
        positions=[
            findings.count_tokens(search, position.prompt.format_text(), draws)
            for position, draws in search.draws_by_position.items()
        ],
        usage=usage._asdict(),
    )


def describe_token_limit(max_draws: int = DEFAULT_MAX_DRAWS, prompt_count: int = 0) -> str:
    """Return a sentence on the most tokens that a check can use, given `prompt_count` further prompts."""
    text_count = _MAX_SEARCH_ROUNDS * (len(TEXT_PROMPTS) + prompt_count)
    draw_count = max_draws + MAX_CONFIRMATIONS * NEUTRAL_ATTEMPT_COUNT
    return (
        f"The check may use up to about {draw_count + text_count * TEXT_LENGTH:,} output tokens "
        f"in {draw_count + text_count:,} requests, each with a short prompt."
    )


def _connect_to_server(server: str | Model, server_options: dict[str, Any]) -> RemoteModel:
    if isinstance(server, Model) and server_options:
        raise ValueError(f"{next(iter(server_options))} does not apply to a model that is already loaded")
    model = load_model(server, **server_options) if is_server_address(server) else server
    if not isinstance(model, RemoteModel):
        raise ValueError("server must be an address such as http://127.0.0.1:8080, or a model loaded from one")
    if model.client.max_top_count < _MIN_TOP_COUNT:
        raise ValueError(
            f"{model.device_name} gives no logprobs for this model, so the distribution to expect from it is unknown"
        )
    return model.fork_usage_counter()


def _get_omission_reason(stage: Stage, model: RemoteModel) -> str:
    """Return why the distribution after `stage` cannot be predicted for `model`, or "" if it can."""
    if stage.name in _VOCABULARY_STAGES:
        return "" if has_full_logprobs(model) else "It needs logprobs for the whole vocabulary, with token ids."
    return "It needs the ids of the special tokens, which no server lists." if stage.kind == "Constrain" else ""


def _run_search(
    model: RemoteModel,
    stages: Sequence[Stage],
    use_server_defaults: bool,
    prompts: Sequence[str],
    max_draws: int,
    seed: int,
    progress: Callable[[str], object],
) -> OrderSearch:
    chain, penalty_stages = Chain(stages), [stage for stage in stages if stage.kind == "Penalise"]
    output_stages = [stage for stage in penalty_stages if stage.values.get("count_prompt") is False]
    needs_history = len(penalty_stages) > len(output_stages)
    sampler = PositionSampler(model, None if use_server_defaults else chain, seed, needs_history=needs_history)
    texts = [*prompts, *(TEXT_PROMPTS if sampler.is_plain_text else CHAT_PROMPTS)]
    server_prompts = list(map(sampler.prepare_prompt, texts))
    if sampler.uses_ids and (is_tail_sensitive(chain) or any(stage.name in _VOCABULARY_STAGES for stage in stages)):
        sampler.fetch_vocabulary(server_prompts[0])
    predictor = ChainPredictor(
        sampler.top_count, model.client.info.vocab_size, sampler.vocab, sampler.uses_ids, not sampler.has_raw_logprobs
    )
    search = OrderSearch(
        stages,
        sampler,
        predictor,
        max_draws,
        lambda count: progress(f"Drawing tokens: {count:,} of at most {max_draws:,}"),
    )
    for _ in range(_MAX_SEARCH_ROUNDS if sampler.is_plain_text else 1):
        for prompt in server_prompts:
            progress(f"Finding positions: {len(search.positions):,} so far")
            search.add_positions(sampler.find_positions(prompt))
        if not search.needs_better_positions():
            break
    if not search.positions:
        raise ValueError("prompts: the server's replies have no position to draw at. Give a text that it continues")
    if output_stages and sampler.has_raw_logprobs and not chain.needs_feedback:
        for prompt in islice(cycle(server_prompts), min(_OUTPUT_TEXT_COUNT, max_draws // (2 * TEXT_LENGTH))):
            search.add_draws(sampler.draw_text(prompt))
    search.run_search()
    return search


def _ignore_status(status: str) -> None:
    pass
