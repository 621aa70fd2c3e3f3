"""Maps the options of `samplerlab preset convert` to a call of `export_preset`."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from samplerlab.samplers.chain import Chain
from samplerlab.samplers.presets.exporter.api import PresetExport, export_preset, get_export_forms
from samplerlab.samplers.presets.exporter.original_file import UnreadableOriginalError
from samplerlab.samplers.presets.preset import AmbiguousPresetError, Preset

if TYPE_CHECKING:
    from samplerlab.generation.model import Model


def export_for_options(source: Chain | Preset, options: Namespace, model: Model | None) -> PresetExport:
    """Export `source` as `options` specify. With --overwrite, merge into the --out file if it has the same form."""
    output_path = options.out and options.out.expanduser()
    forms = get_export_forms(options.to).values()
    model_name = options.base
    if any(form.engine == "transformers" for form in forms):
        directory = output_path.parent if output_path and (output_path.parent / "config.json").is_file() else ""
        model_name = str(model_name or (model and model.path) or options.model or directory)
    is_source = output_path and options.file and output_path.resolve() == Path(options.file).expanduser().resolve()
    export = partial(
        export_preset, source, options.to, options.form, vocab=model.vocab if model else None, model=model_name
    )
    if not (output_path and options.overwrite and output_path.is_file() and output_path.stat().st_size):
        return export()
    try:
        with report_missing_option("--out-section"):
            if is_source and isinstance(source, Preset):
                return export(original=source)
            return export(original=output_path, section=options.out_section)
    except UnreadableOriginalError as error:
        if output_path.suffix != ".txt":
            raise ValueError(
                f"--out: the other keys of {output_path} cannot be kept: {error.reason}. Fix or remove it"
            ) from None
        return export()


@contextmanager
def report_missing_option(section_option: str) -> Iterator[None]:
    """Add the option that resolves an `AmbiguousPresetError` to its message: --engine or `section_option`."""
    try:
        yield
    except AmbiguousPresetError as error:
        raise ValueError(f"{error} (with {'--engine' if error.engines else section_option})") from None
