"""Computes the chain that an engine runs for a complete set of settings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

from samplerlab.samplers.chain import Chain
from samplerlab.samplers.parsing.chain_text import MAX_STAGES
from samplerlab.samplers.presets.engines.conditions import evaluate_condition, evaluate_conditions
from samplerlab.samplers.presets.engines.schema import Caveat, EngineProfile, PresetForm, SamplingMode
from samplerlab.samplers.presets.steps.definitions import STEPS, SettingValues, get_stage_kind
from samplerlab.samplers.presets.steps.rewrite_rules import join_steps
from samplerlab.samplers.presets.steps.settings import DISABLED_VALUES, SETTING_PARAMETERS
from samplerlab.samplers.stage import Stage


@dataclass(frozen=True)
class ResolvedSteps:
    active_steps: list[tuple[str, Stage]]  # (step name, stage), in execution order
    skip_reasons: dict[str, str]  # by step name, for steps that are enabled but do not run

    @property
    def chain(self) -> Chain:
        return Chain(join_steps(stage for _, stage in self.active_steps))


def get_default_settings(engine: EngineProfile, form: PresetForm | None = None) -> dict[str, Any]:
    """Return the value that `engine` uses for each setting that a preset of `form` omits."""
    sends_every_setting = form and form.front_end and not form.uses_engine_defaults
    engine_defaults = {} if sends_every_setting else engine.defaults | (form.defaults if form else {})
    return DISABLED_VALUES | {
        name: SETTING_PARAMETERS[name].validate_value(name, value) for name, value in engine_defaults.items()
    }


def interpret_value(engine: EngineProfile, setting: str, value: Any, error_label: str) -> tuple[Any, str]:
    """Validate `value` for `setting`, and apply the limits and special values of `engine`.

    Return the effective value and a note, which can be empty. `error_label` names the key in a ValueError.
    """
    note = ""
    if type(value) in (int, float):
        low, high = engine.limits.get(setting, (-inf, inf))
        if value < low or value > high:
            raise ValueError(f"{error_label} must be from {low:g} to {high:g} in {engine.title}, not {str(value)[:20]}")
        for special_value in engine.special_values:
            if special_value.setting == setting and special_value.minimum <= value <= special_value.maximum:
                value, note = special_value.interpreted_as, special_value.note
                break
    if value is None and DISABLED_VALUES[setting] is None:
        return None, note
    value = SETTING_PARAMETERS[setting].validate_value(error_label, value)
    if setting == "bias":
        limit = engine.bias_limit
        value = {token: -inf if bias <= -limit else min(bias, limit) for token, bias in value.items()}
    return value, note


def find_active_mode(engine: EngineProfile, settings: SettingValues) -> SamplingMode | None:
    return next((mode for mode in engine.modes if evaluate_condition(mode.condition, settings)), None)


def get_step_order(engine: EngineProfile, settings: SettingValues) -> list[str]:
    mode = find_active_mode(engine, settings)
    if mode and mode.steps is not None:
        return list(mode.steps)
    reorderable_steps = [step for name in _get_order_names(engine, settings) for step in engine.reorderable_steps[name]]
    unlisted_steps = set(engine.opt_in_steps) - set(settings["order"] or ())
    disabled_steps = {*unlisted_steps, *(mode.disabled_steps if mode else ())}
    return [
        step
        for step in (*engine.leading_steps, *reorderable_steps, *engine.trailing_steps)
        if step not in disabled_steps
    ]


def resolve_steps(engine: EngineProfile, settings: SettingValues) -> ResolvedSteps:
    stages = {name: stage for name in engine.step_names if (stage := STEPS[name].build_stage(settings))}
    order, mode = get_step_order(engine, settings), find_active_mode(engine, settings)
    replaced_steps = {STEPS[name].replaced_step for name in order if name in stages}
    active_steps: list[tuple[str, Stage]] = []
    skip_reasons = {}
    for name in order:
        if name not in stages or name in replaced_steps:
            continue
        if active_steps and active_steps[-1][1].kind == "Pick":
            skip_reasons[name] = f"it comes after {active_steps[-1][1].name}, which has already selected the token"
        else:
            active_steps.append((name, stages[name]))
    for name in (name for name in stages if name not in order and name != "greedy"):
        is_disabled_by_mode = mode and (mode.steps is not None or name in mode.disabled_steps)
        skip_reasons[name] = (
            f"it is not used {mode.reason}" if mode and is_disabled_by_mode else "the order list omits it"
        )
    if len(active_steps) > MAX_STAGES:
        raise ValueError(f"the order list produces {len(active_steps):,} stages; the limit is {MAX_STAGES}")
    return ResolvedSteps(active_steps, skip_reasons)


def find_caveats(
    form: PresetForm,
    engine: EngineProfile,
    stages: Sequence[Stage],
    settings: SettingValues,
    explicit_settings: SettingValues,
) -> list[Caveat]:
    """Return the caveats of `engine` and `form` that apply to `stages` and `settings`, without duplicates."""
    caveats_by_message = {
        caveat.message: caveat
        for caveat in (*engine.caveats, *form.caveats)
        if evaluate_conditions(caveat.conditions, settings)
        and caveat.omitted_setting not in explicit_settings
        and (not caveat.steps or any(_iter_caveat_matches(caveat, stages)))
    }
    return list(caveats_by_message.values())


def _get_order_names(engine: EngineProfile, settings: SettingValues) -> list[str]:
    listed = engine.reorderable_steps if settings["order"] is None else settings["order"]
    names = [
        name
        for name in (listed if engine.allows_repeats else dict.fromkeys(listed))
        if name in engine.reorderable_steps
    ]
    if settings["temperature_last"]:
        names = [name for name in names if name not in engine.temperature_last_names]
        names += engine.temperature_last_names
    if engine.unlisted_policy == "prepend":
        return [name for name in engine.reorderable_steps if name not in names] + names
    return names


def _iter_caveat_matches(caveat: Caveat, stages: Sequence[Stage]) -> Iterator[bool]:
    """Yield whether `caveat` applies at each of `stages`, and then at the final sampling step."""
    is_active = not caveat.after_steps
    for stage in stages:
        yield is_active and _match_stage(stage, caveat.steps)
        is_active = _match_stage(stage, caveat.after_steps) or (
            is_active and not _match_stage(stage, caveat.reset_by_steps)
        )
    yield is_active and "final_sample" in caveat.steps


def _match_stage(stage: Stage, patterns: Sequence[str]) -> bool:
    stage_kind = get_stage_kind(stage)
    conditions = [
        condition for kind, _, condition in (pattern.partition(" ") for pattern in patterns) if kind == stage_kind
    ]
    return any(
        not condition or evaluate_condition(condition, _get_condition_variables(stage)) for condition in conditions
    )


def _get_condition_variables(stage: Stage) -> dict[str, Any]:
    return stage.values | {
        "min_bias": min(stage.values.get("bias", {}).values(), default=0),
        "has_multichar_breaker": any(
            isinstance(breaker, str) and (len(breaker) > 1 or breaker == " ")
            for breaker in stage.values.get("breakers", ())
        ),
    }
