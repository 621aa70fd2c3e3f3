"""Formats the results of `samplerlab preset` as text and JSON."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from samplerlab.analysis.presets.measurement import PresetMeasurement
    from samplerlab.analysis.presets.store import SavedPreset
    from samplerlab.samplers.presets.exporter.api import PresetExport
    from samplerlab.samplers.presets.preset import Preset


def format_preset(preset: Preset) -> list[str]:
    from samplerlab.analysis.presets.descriptions import describe_preset, format_heading
    from samplerlab.analysis.views.formatting import format_chain_label

    lines = [f"{format_heading(preset)}:", f"  {format_chain_label(preset.chain)}"]
    for section in describe_preset(preset):
        items = [": ".join(filter(None, item)) for item in section.items]
        lines += ["", f"{section.title}:"]
        lines += [f"  {item}" for item in ([", ".join(items)] if section.is_minor else items)]
    return lines


def format_measurement(measurement: PresetMeasurement) -> list[str]:
    from samplerlab.analysis.presets.descriptions import describe_engine_distance, describe_stage_activity
    from samplerlab.analysis.views.formatting import format_chain_label

    token_count = measurement.token_count
    lines = ["", f"Effect of each stage on {token_count} generated tokens:"] if measurement.stages else []
    for activity in measurement.stages:
        lines.append(f"  {activity.stage}: {describe_stage_activity(activity, token_count)}")
    lines += ["", "Total variation distance if the same values are used on another engine:"]
    for distance in measurement.engine_distances:
        lines.append(f"  {distance.engine}: {describe_engine_distance(distance)}")
        if not distance.error:
            lines.append(f"    {format_chain_label(distance.chain)}")
    return lines


def format_export_report(export: PresetExport, source: Preset | None) -> list[str]:
    """List the losses, warnings and notes of `export`, and the keys that its `source` preset ignores."""
    ignored = source.ignored.items() if source else ()
    lines = [
        *(f"Lost: {loss}" for loss in export.losses),
        *(f"Incomplete: {warning}" for warning in export.warnings),
        *(
            f"Ignored in the source: {key} = {unused.value}: {unused.reason}"
            for key, unused in ignored
            if not unused.off
        ),
        *(f"Note: {note}" for note in export.notes),
    ]
    if not export.losses and not export.warnings:
        lines.append(f"Nothing is lost {export.scope}".strip() + ".")
    return lines


def serialize_preset(preset: Preset) -> dict[str, Any]:
    fields = {name: value for name, value in vars(preset).items() if name not in ("raw_settings", "origin")}
    return fields | {
        "chain": str(preset.chain),
        "ignored": {key: unused._asdict() for key, unused in preset.ignored.items()},
        "unmodelled": {key: unused._asdict() for key, unused in preset.unmodelled.items()},
    }


def serialize_measurement(measurement: PresetMeasurement) -> dict[str, Any]:
    """Convert `measurement` to the `on_model` object of `--json`, whose keys are a public format."""
    return {
        "positions": measurement.token_count,
        "stages": [
            {"stage": activity.stage, "fired": activity.change_count, "mean_distance": activity.mean_distance}
            for activity in measurement.stages
        ],
        "moves": [
            {
                "engine": distance.engine,
                "chain": distance.chain,
                "mean_distance": distance.mean_distance,
                "largest_distance": distance.max_distance,
                "problem": distance.error,
            }
            for distance in measurement.engine_distances
        ],
        "texts": measurement.texts,
    }


def serialize_saved_preset(preset: SavedPreset) -> dict[str, Any]:
    return vars(preset) | {"chain": str(preset.chain)}
