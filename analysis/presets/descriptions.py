"""Describes a preset and its measurements as text, for the command line and the app."""

from typing import NamedTuple

from samplerlab.analysis.presets.measurement import EngineDistance, StageActivity
from samplerlab.analysis.views.formatting import format_percent
from samplerlab.samplers.presets.engines.registry import PROFILES
from samplerlab.samplers.presets.importer.settings_reader import format_preset_value
from samplerlab.samplers.presets.preset import Preset, UnusedKey

DISTANCE_TOLERANCE = 5e-6  # a smaller total variation distance is rounding error


class DescriptionSection(NamedTuple):
    title: str
    items: list[tuple[str, str]]  # (key and value, explanation); either can be empty
    is_warning: bool = False
    is_minor: bool = False


def format_heading(preset: Preset) -> str:
    engine = PROFILES[preset.engine]
    return f"{engine.scoped_title} ({engine.forms[preset.form].title}) runs"


def describe_preset(preset: Preset) -> list[DescriptionSection]:
    """Return the non-empty sections that list the keys and defaults of `preset` that its chain does not show."""

    def list_unused_keys(keys: dict[str, UnusedKey], off: bool = False) -> list[tuple[str, str]]:
        return [(f"{key} = {unused.value}", unused.reason) for key, unused in keys.items() if unused.off == off]

    sections = [
        DescriptionSection(
            "Defaults for keys that the file omits",
            [(f"{key} = {format_preset_value(value)}", "") for key, value in preset.implied.items()],
        ),
        DescriptionSection("Ignored by the engine", list_unused_keys(preset.ignored), is_warning=True),
        DescriptionSection(
            "Used by the engine, but not in the chain", list_unused_keys(preset.unmodelled), is_warning=True
        ),
        DescriptionSection(
            "Where the engine differs from the chain", [("", text) for text in preset.differences], is_warning=True
        ),
        DescriptionSection(
            "Stop strings, length limits and seed",
            [(f"{name} = {format_preset_value(value)}", "") for name, value in preset.options.items()],
        ),
        DescriptionSection("Notes", [("", note) for note in preset.notes]),
        DescriptionSection(
            "Ignored, but already disabled",
            [(key, "") for key, _ in list_unused_keys(preset.ignored, off=True)],
            is_minor=True,
        ),
        DescriptionSection("Not sampling settings", [(key, "") for key in preset.other_keys], is_minor=True),
    ]
    return [section for section in sections if section.items]


def describe_stage_activity(activity: StageActivity, token_count: int) -> str:
    if not activity.change_count:
        return "no effect at any token"
    frequency = (
        "active at every token"
        if activity.change_count == token_count
        else f"active at {activity.change_count} of {token_count} tokens"
    )
    if activity.mean_distance is None:
        return frequency
    if activity.mean_distance < DISTANCE_TOLERANCE:
        return f"{frequency}, but the result is the same without it"
    return f"{frequency}; removing it shifts {format_percent(activity.mean_distance)} of the probability mass"


def describe_engine_distance(distance: EngineDistance) -> str:
    if distance.mean_distance is None or distance.max_distance is None:
        return distance.error
    if distance.max_distance < DISTANCE_TOLERANCE:
        return "the same"
    return f"{format_percent(distance.mean_distance)} on average, {format_percent(distance.max_distance)} at most"
