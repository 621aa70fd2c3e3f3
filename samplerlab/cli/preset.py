"""Import, convert and save the sampling presets of other inference engines."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from samplerlab.cli import preset_output, printing, shared_options

if TYPE_CHECKING:
    from samplerlab.analysis.presets.store import SavedPreset
    from samplerlab.generation.model import Model
    from samplerlab.samplers.chain import Chain
    from samplerlab.samplers.presets.preset import Preset

_ENGINE_NAMES = (
    "transformers, llama.cpp, vllm, sglang, ollama, ollama-mlx, openai, textgen, textgen-llama.cpp, koboldcpp, lmstudio"
)


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def add_action(name: str, handler: Callable[[Namespace], None], model_help: str) -> ArgumentParser:
        command = actions.add_parser(name, help=handler.__doc__, description=handler.__doc__)
        command.set_defaults(action=handler)
        command.add_argument("--model", required=handler is _save_preset, help=model_help)
        shared_options.add_json_argument(command)
        return command

    show = add_action(
        "show", _show_preset, "also measure the preset on this model; with no FILE, show the model's default settings"
    )
    _add_source_arguments(show)
    show.add_argument("--prompt", action="append", default=[], help="text to continue when measuring; repeat for more")

    convert = add_action(
        "convert", _convert_preset, "the model of --saved, which also supplies token ids for the export"
    )
    _add_source_arguments(convert, accepts_chains=True)
    convert.add_argument("--to", required=True, metavar="ENGINE", help=f"{_ENGINE_NAMES} or sillytavern")
    convert.add_argument("--form", help="flags, json or ini for llama.cpp; for sillytavern, the connected engine")
    convert.add_argument("--base", default="", metavar="NAME", help="the model in a Modelfile's FROM line")
    convert.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="write to FILE; with --overwrite, an existing file of the same form keeps its non-sampling keys",
    )
    convert.add_argument(
        "--out-section", metavar="SECTION", help="the preset of --out to replace, if it contains several"
    )
    shared_options.add_overwrite_argument(convert)
    convert.add_argument("--strict", action="store_true", help="fail if the export has a loss or a warning")

    add_action("list", _list_presets, "list only this model's presets")
    save = add_action("save", _save_preset, "the model to save the preset for")
    save.add_argument("name", metavar="NAME")
    _add_source_arguments(save, accepts_chains=True)
    save.add_argument("--note", default="", metavar="TEXT")
    save.add_argument("--overwrite", action="store_true", help="replace a preset of that name")
    add_action("remove", _remove_preset, "required if several models have a preset of that name").add_argument(
        "name", metavar="NAME"
    )


def _add_source_arguments(parser: ArgumentParser, *, accepts_chains: bool = False) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="a preset, or - for standard input")
    parser.add_argument("--engine", "--from", help=f"the engine that FILE is for, if it is ambiguous: {_ENGINE_NAMES}")
    parser.add_argument("--section", help="title or number of the preset, if FILE contains several")
    if accepts_chains:
        parser.add_argument("--chain", help="chain text, instead of FILE")
        parser.add_argument("--saved", metavar="NAME", help="a saved preset, instead of FILE")
    shared_options.add_model_arguments(parser)


def run_command(options: Namespace) -> None:
    if "stages" in options:
        shared_options.load_stage_files(options)
    options.action(options)


def _show_preset(options: Namespace) -> None:
    """Show the chain that an engine runs for a preset."""
    from samplerlab.analysis.presets.measurement import measure_preset
    from samplerlab.analysis.presets.model_defaults import import_model_preset

    if options.file is None and options.model is None:
        raise ValueError("specify a FILE, or --model for that model's default settings")
    preset = None if options.file is None else _import_file(options)
    model = _load_model(options) if options.model else None
    preset = preset or import_model_preset(model)  # type: ignore[arg-type]
    measurement = measure_preset(model, preset, options.prompt) if model else None
    if options.json:
        on_model = {"on_model": preset_output.serialize_measurement(measurement)} if measurement else {}
        printing.print_json(preset_output.serialize_preset(preset) | on_model)
        return
    lines = preset_output.format_preset(preset) + (preset_output.format_measurement(measurement) if measurement else [])
    printing.print_text("\n".join(lines))


def _convert_preset(options: Namespace) -> None:
    """Export a preset or a chain for an engine, and list the losses."""
    from samplerlab.cli.preset_export import export_for_options
    from samplerlab.samplers.presets.exporter.api import ExportWarning, needs_vocabulary

    chain, preset = _resolve_chain(options)
    export = export_for_options(preset or chain, options, None)
    if options.model and (needs_vocabulary(chain) or ExportWarning.MISSING_EOS in export.warnings):
        export = export_for_options(preset or chain, options, _load_model(options))
    if options.strict and (export.losses or export.warnings):
        raise ValueError(f"--strict: {' '.join([*export.losses, *export.warnings])}")
    if options.out:
        from samplerlab.analysis.storage.file_io import write_export

        if ExportWarning.NOT_MERGED in export.warnings and options.out.expanduser().exists():
            raise ValueError(f"--out: {options.out} cannot be edited automatically. Omit --out to print the settings")
        write_export(options.out, export.text.encode(), overwrite=options.overwrite)
    if options.json:
        source = {"source": preset_output.serialize_preset(preset)} if preset else {}
        printing.print_json(vars(export) | {"chain": str(export.chain)} | source)
        return
    if not options.out:
        printing.print_text(export.text.replace("\r\n", "\n"), end="")
    printing.print_text("\n".join(preset_output.format_export_report(export, preset)), file=sys.stderr)


def _list_presets(options: Namespace) -> None:
    """List the saved presets."""
    from samplerlab.analysis.presets import store
    from samplerlab.analysis.views.formatting import format_chain_label

    presets, errors = store.list_presets(options.model), store.list_read_errors()
    if options.json:
        printing.print_json({"presets": list(map(preset_output.serialize_saved_preset, presets)), "problems": errors})
        return
    lines = [f"{p.name}  ({p.model})\n  {format_chain_label(p.chain)}" + (p.note and f"\n  {p.note}") for p in presets]
    printing.print_text("\n".join(lines) or "No preset is saved.")
    for error in errors:
        printing.print_text(error, file=sys.stderr)


def _save_preset(options: Namespace) -> None:
    """Save a preset or a chain under a name, for a model."""
    from samplerlab.analysis.presets import store

    chain, preset = _resolve_chain(options)
    saved = store.save_preset(options.name, options.model, chain, options.note, overwrite=options.overwrite)
    for loss in preset.list_source_losses(preset.engine) if preset else ():
        printing.print_text(f"Lost: {loss}", file=sys.stderr)
    rename_note = " The requested name belongs to another preset, which is unchanged." * (
        saved.name != " ".join(options.name.split())
    )
    _print_result(options, saved, f'Saved as "{saved.name}" for {saved.model}.{rename_note}')


def _remove_preset(options: Namespace) -> None:
    """Delete a saved preset."""
    from samplerlab.analysis.presets import store

    removed = store.remove_preset(options.name, options.model)
    _print_result(options, removed, f'Removed "{removed.name}", which was: {removed.chain}')


def _print_result(options: Namespace, preset: SavedPreset, text: str) -> None:
    if options.json:
        printing.print_json(preset_output.serialize_saved_preset(preset))
    else:
        printing.print_text(text)


def _import_file(options: Namespace) -> Preset:
    from samplerlab.cli.preset_export import report_missing_option
    from samplerlab.samplers.presets.importer.api import import_preset
    from samplerlab.samplers.presets.parsers.preset_file import MAX_BYTES

    source, directory = (sys.stdin.buffer.read(MAX_BYTES + 1), ".") if options.file == "-" else (options.file, None)
    with report_missing_option("--section"):
        return import_preset(source, options.engine, section=options.section, directory=directory)


def _resolve_chain(options: Namespace) -> tuple[Chain, Preset | None]:
    from samplerlab.analysis.presets import store
    from samplerlab.samplers.chain import Chain

    if [options.file, options.chain, options.saved].count(None) != 2:
        raise ValueError("specify exactly one of FILE, --chain and --saved")
    if options.file is not None:
        preset = _import_file(options)
        return preset.chain, preset
    if options.saved is not None:
        return store.find_preset(options.saved, options.model).chain, None
    return Chain.parse(options.chain), None


def _load_model(options: Namespace) -> Model:
    from samplerlab.generation.loading.loader import load_model

    return load_model(options.model, device=options.device, dtype=options.dtype)
