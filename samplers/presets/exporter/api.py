"""`export_preset`, which serializes a chain for an engine and lists the losses.

The exported text is imported again and compared with the chain, so that unanticipated losses are also found.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from samplerlab.samplers.chain import Chain
from samplerlab.samplers.presets.engines.registry import PROFILES, find_export_profile, list_forms
from samplerlab.samplers.presets.engines.schema import PresetForm
from samplerlab.samplers.presets.exporter.merge import describe_removed_keys, merge_export
from samplerlab.samplers.presets.exporter.model_files import find_eos_token_id, find_model_file
from samplerlab.samplers.presets.exporter.original_file import find_origin, is_replaceable, verify_merge
from samplerlab.samplers.presets.exporter.plan import ExportPlan
from samplerlab.samplers.presets.exporter.serializers import format_json, serialize_settings
from samplerlab.samplers.presets.importer.api import describe_variants, read_variants
from samplerlab.samplers.presets.importer.preset_builder import build_preset
from samplerlab.samplers.presets.importer.settings_reader import format_preset_value, read_settings
from samplerlab.samplers.presets.parsers.document import PresetDocument
from samplerlab.samplers.presets.parsers.json_text import load_json
from samplerlab.samplers.presets.parsers.preset_file import PresetSource, read_preset_file
from samplerlab.samplers.presets.preset import Preset, PresetOrigin
from samplerlab.samplers.presets.steps.comparison import describe_differences
from samplerlab.samplers.presets.steps.definitions import get_stage_kind
from samplerlab.samplers.presets.steps.rewrite_rules import split_into_steps
from samplerlab.samplers.presets.steps.settings import GENERATION_OPTIONS
from samplerlab.samplers.stage import Stage
from samplerlab.samplers.vocabulary import Vocabulary

_STAGES_WITH_TEXT_TOKENS = ("logit_bias", "allow")


class ExportWarning(StrEnum):
    """A reason why an exported text cannot replace a file as it is. The value is the message."""

    MISSING_EOS = (
        "The text has no eos_token_id, so a model that loads it as its generation_config.json never stops. "
        "Specify the model, or export over the model's own file."
    )
    NOT_MERGED = "The original file cannot be edited automatically, so the text contains only the settings to insert."

    def __repr__(self) -> str:
        return repr(self.value)  # `warnings` prints as a list of messages, like `losses`


@dataclass(frozen=True)
class PresetExport:
    text: str
    losses: list[str]  # empty if the engine samples from the same distribution as the chain
    notes: list[str]  # exact conversions and unconfirmed assumptions
    chain: Chain  # the chain that the engine runs for `text`
    engine: str
    form: str
    filename: str
    warnings: list[ExportWarning] = field(default_factory=list)
    scope: str = ""  # the condition under which `losses` is complete, such as "with a GGUF model"


def export_preset(
    chain: Chain | str | Preset,
    engine: str,
    form: str | None = None,
    *,
    options: Mapping[str, Any] | None = None,
    vocab: Vocabulary | None = None,
    model: str = "",
    original: PresetSource | Preset | None = None,
    section: str | None = None,
) -> PresetExport:
    """Export `chain`, or an imported preset, for `engine`, with an explicit value for every sampling setting.

    `form` selects one of the engine's forms, such as flags, json or ini for llama.cpp; for sillytavern it is the
    connected engine. `options` are stop strings and length limits, as arguments of `generate`. With `vocab`, biases on
    text are converted to token ids. `model` is the FROM line of a Modelfile, or the model whose EOS token ids go into a
    generation_config.json.

    If `original` is a file of the same form, the result is that file with its sampling keys replaced, in `section` if
    it has several. `original` defaults to the file that `chain` was imported from.
    """
    source = chain if isinstance(chain, Preset) else None
    chain = chain.chain if isinstance(chain, Preset) else chain if isinstance(chain, Chain) else Chain.parse(chain)
    target, origin = _select_target(engine, form, [original, source], section, model)
    profile = PROFILES[target.engine]
    requested_options = _check_options((source.options if source else {}) if options is None else options)
    plan, losses = _create_plan(split_into_steps(chain.stages, vocab), target)
    text, warnings = serialize_settings(profile, target, plan.settings | requested_options, model), []
    document, merge_notes = _parse_exported_text(text), []
    if origin and (merged := _merge_into_origin(origin, target, plan, requested_options, source, model, document)):
        text, document = merged
        merge_notes = describe_removed_keys(origin.document, document, target)
    elif origin or (original is not None and not is_replaceable(original, target)):
        warnings.append(ExportWarning.NOT_MERGED)
    filename = origin.filename if origin and origin.filename and not warnings else target.filename
    if profile.name == "transformers":
        text = _add_eos_token_id(text, model, vocab)
        warnings += [ExportWarning.MISSING_EOS] * (load_json(text).get("eos_token_id") is None)
    result = _read_as_preset(document, target)
    losses += _list_losses(split_into_steps(plan.stages), result, document, target, requested_options)
    losses = [
        *(source.list_source_losses(profile.name, preserved_keys=result.unmodelled) if source else ()),
        *dict.fromkeys(losses),
    ]
    covers_variants = _is_checking_variants(target)
    variants = [] if covers_variants else describe_variants(document.entries, target, result.chain)
    notes = [*plan.conversions, *variants, *result.notes, *merge_notes, *_describe_dropped_keys(source, result)]
    scope = "" if covers_variants else profile.scope
    return PresetExport(text, losses, notes, result.chain, profile.name, target.name, filename, warnings, scope)


def get_export_forms(engine: str) -> dict[str, PresetForm]:
    """Return the exportable forms of `engine`, keyed by the `form` argument of `export_preset`."""
    forms = [form for form in list_forms(engine) if form.serializer]
    has_several_engines = len({form.engine for form in forms}) > 1
    return {form.engine if has_several_engines else form.name: form for form in forms}


def needs_vocabulary(chain: Chain) -> bool:
    """Return whether `chain` specifies tokens as text, which a vocabulary would convert to exact token ids."""
    token_lists = (
        stage.values.get("bias") or stage.values["tokens"]
        for stage in chain.active_stages
        if stage.name in _STAGES_WITH_TEXT_TOKENS
    )
    return any(isinstance(token, str) for tokens in token_lists for token in tokens)


def _select_target(
    engine: str, form_name: str | None, originals: list[PresetSource | Preset | None], section: str | None, model: str
) -> tuple[PresetForm, PresetOrigin | None]:
    """Return the form to export and the first of `originals` in that form.

    Only `originals[0]` can change the default form.
    """
    if engine == "gguf":
        raise ValueError("engine: GGUF metadata is import-only. Export for llama.cpp")
    if not (forms := get_export_forms(engine)):
        find_export_profile(engine)
    if form_name is not None and form_name not in list(forms):
        raise ValueError(f"form must be {' or '.join(forms)} for {engine}, not {str(form_name)[:50]!r}")
    default_form = forms[form_name or next(iter(forms))]
    if default_form.engine == "transformers":
        originals = [*originals, find_model_file(model, default_form.filename)]
    for index, original in enumerate(originals):
        candidates = list(forms.values()) if form_name is None and index == 0 else [default_form]
        if original is not None and (match := find_origin(original, candidates, section if index == 0 else None)):
            return match
    return default_form, None


def _create_plan(stages: list[Stage], form: PresetForm) -> tuple[ExportPlan, list[str]]:
    """Return the export plan for `stages` and its losses.

    Stages that `form` cannot express are dropped first, so that they cause no further losses.
    """
    profile = PROFILES[form.engine]
    plan = ExportPlan(profile, stages)
    exported_stages = split_into_steps(
        _read_as_preset(_parse_exported_text(serialize_settings(profile, form, plan.settings, "")), form).chain.stages
    )
    missing_kinds = set(map(get_stage_kind, split_into_steps(plan.stages))) - set(map(get_stage_kind, exported_stages))
    if not (dropped := [stage for stage in stages if get_stage_kind(stage) in missing_kinds]):
        return plan, list(plan.losses)
    plan = ExportPlan(profile, [stage for stage in stages if get_stage_kind(stage) not in missing_kinds])
    return plan, [*describe_differences(dropped, [], _describe_form(form)), *plan.losses]


def _merge_into_origin(
    origin: PresetOrigin,
    form: PresetForm,
    plan: ExportPlan,
    options: Mapping[str, Any],
    source: Preset | None,
    model: str,
    exported_document: PresetDocument,
) -> tuple[str, PresetDocument] | None:
    """Merge the settings of `plan` and `options` into `origin`, and return the new text and section.

    Return None unless the result gives the same chain as `exported_document`. If `source` was imported from `origin`,
    its unchanged options and its unmodelled keys are left as they are.
    """
    preserved_keys: Collection[str] = ()
    if source and origin is source.origin:
        options = {name: value for name, value in options.items() if _to_list(value) != source.options.get(name)}
        preserved_keys = source.unmodelled
    settings_text = serialize_settings(plan.engine, form, {**plan.settings, **options}, model)
    if not (text := merge_export(settings_text, form, origin, options, preserved_keys)):
        return None
    document = verify_merge(text, origin, form, _read_as_preset(exported_document, form).chain)
    return (text, document) if document else None


def _parse_exported_text(text: str) -> PresetDocument:
    [document] = read_preset_file(text.encode()).sections.values()
    return document


def _read_as_preset(document: PresetDocument, form: PresetForm) -> Preset:
    return build_preset(read_settings(document.entries, form))


def _add_eos_token_id(text: str, model: str, vocab: Vocabulary | None) -> str:
    if (config := load_json(text)).get("eos_token_id") is not None:
        return text
    if (eos := find_eos_token_id(model)) is None and vocab is not None and vocab.eos_token_ids:
        eos = sorted(vocab.eos_token_ids)
    return text if eos is None else format_json(config | {"eos_token_id": eos})


def _is_checking_variants(form: PresetForm) -> bool:
    """Return whether the losses for `form` also cover the engine's variants.

    Otherwise the notes list their differences.
    """
    return PROFILES[form.engine].checks_variants and not form.front_end


def _describe_form(form: PresetForm) -> str:
    title = PROFILES[form.engine].title
    return f"{form.front_end_title} with {title}" if form.front_end else f"{title}'s {form.title}"


def _check_options(options: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := [name for name in options if name not in GENERATION_OPTIONS]:
        raise ValueError(f"options must have keys from {', '.join(GENERATION_OPTIONS)}, not {unknown[0]!r}")
    normalized = {
        name: [value] if name == "stop" and isinstance(value, str) else value for name, value in options.items()
    }
    nonempty = {name: value for name, value in normalized.items() if value or (name == "seed" and value is not None)}
    return {name: GENERATION_OPTIONS[name].validate_value(name, value) for name, value in nonempty.items()}


def _list_losses(
    planned: list[Stage], result: Preset, document: PresetDocument, form: PresetForm, options: Mapping[str, Any]
) -> Iterator[str]:
    actual, target = split_into_steps(result.chain.stages), _describe_form(form)
    yield from describe_differences(planned, actual, target)
    yield from result.differences
    for name, value in options.items():
        if result.options.get(name) != _to_list(value):
            yield f"{name} = {format_preset_value(value)} cannot be expressed in {target}."
    for variant in read_variants(document.entries, form) if _is_checking_variants(form) else ():
        title = PROFILES[variant.engine].title
        yield from describe_differences(actual, split_into_steps(variant.chain.stages), title)
        yield from (f"With {title}: {text}" for text in variant.differences)


def _describe_dropped_keys(source: Preset | None, result: Preset) -> list[str]:
    dropped = [key for key in source.other_keys if key not in result.other_keys] if source else []
    names = ", ".join(key[:40] for key in dropped[:8]) + ", …" * (len(dropped) > 8)
    return [f"These keys are not sampling settings, and this form omits them: {names}."] if dropped else []


def _to_list(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value
