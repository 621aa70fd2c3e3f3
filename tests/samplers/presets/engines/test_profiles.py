"""Engine-specific behavior in the profiles, each rule taken from that program's source code."""

import json

import jsonschema
import pytest

import samplerlab as sl
from samplerlab.samplers.presets.importer.api import AmbiguousPresetError

NOVELAI = {
    "order": [4, 0, 5, 3],
    "temperature": 1.2,
    "top_k": 25,
    "top_a": 0.1,
    "typical_p": 0.9,
    "tail_free_sampling": 0.95,
    "repetition_penalty": 1.5,
    "repetition_penalty_range": 2000,
    "repetition_penalty_slope": 0.3,
    "phrase_rep_pen": "light",
    "math1_quad": 0.1,
    "mirostat_tau": 4,
    "mirostat_lr": 0.2,
    "max_length": 150,
    "min_length": 1,
    "use_cache": False,
}
NOVELAI_CHAIN = "penalties(repeat=1.5, last_n=2000) | top_a(0.1) | temperature(1.2) | typical(0.9) | tail_free(0.95)"
CHAT_COMPLETION = {
    "chat_completion_source": "custom",
    "temperature": 1.1,
    "top_p": 0.9,
    "top_k": 30,
    "min_p": 0.1,
    "top_a": 0,
    "repetition_penalty": 1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "openai_max_tokens": 300,
    "custom_include_body": "",
    "seed": -1,
}


def import_json(data, engine=None):
    return sl.import_preset(json.dumps(data), engine)


def test_a_novelai_preset_runs_the_stages_in_its_order():
    preset = import_json(NOVELAI)
    assert (preset.engine, str(preset.chain)) == ("novelai", NOVELAI_CHAIN)
    assert list(preset.unmodelled) == ["repetition_penalty_slope", "phrase_rep_pen"]
    assert preset.ignored["top_k"].reason == "the order list omits it"
    with pytest.raises(ValueError, match="is for novelai"):
        import_json(NOVELAI, "transformers")


def test_novelai_runs_mirostat_and_the_unified_sampler_only_when_listed():
    preset = import_json(NOVELAI | {"order": [8, 9, 0]})
    assert str(preset.chain).endswith("temperature(1.2) | mirostat_v2(tau=4, eta=0.2)")
    assert "math1_quad" in preset.unmodelled
    assert "mirostat" not in str(import_json(NOVELAI | {"order": [8, 0], "mirostat_tau": 0}).chain)


def test_novelais_native_export_is_imported():
    names = ("top_a", "top_k", "temperature", "typical_p", "tfs")
    order = [{"id": name, "enabled": name != "top_k"} for name in names]
    assert str(import_json({"presetVersion": 3, "parameters": NOVELAI | {"order": order}}).chain) == NOVELAI_CHAIN


def test_a_chat_completion_preset_is_ambiguous_and_applies_only_the_keys_that_sillytavern_sends():
    with pytest.raises(AmbiguousPresetError) as raised:
        import_json(CHAT_COMPLETION)
    expected = {
        "openai": "temperature(1.1) | top_p(0.9)",
        "openrouter": "temperature(1.1) | min_p(0.1) | top_k(30) | top_p(0.9)",
        "vllm": "temperature(1.1) | top_p(0.9)",
        "llama.cpp": "top_k(40) | top_p(0.9) | min_p(0.05) | temperature(1.1)",
    }
    assert expected.keys() <= set(raised.value.engines)
    assert {engine: str(import_json(CHAT_COMPLETION, engine).chain) for engine in expected} == expected
    assert "does not send it" in import_json(CHAT_COMPLETION, "vllm").ignored["min_p"].reason
    custom = CHAT_COMPLETION | {"custom_include_body": "top_k: 0\nmin_p: 0.2\ntemperature: 2"}
    assert str(import_json(custom, "llama.cpp").chain) == "top_p(0.9) | min_p(0.2) | temperature(2)"


def test_a_text_completion_preset_is_ambiguous_even_with_one_order_list():
    with pytest.raises(AmbiguousPresetError) as raised:
        import_json({"temp": 1.5, "min_p": 0.1, "epsilon_cutoff": 3, "sampler_order": [6, 0, 1, 3, 4, 2, 5]})
    assert set(raised.value.engines) == {"llama.cpp", "textgen", "koboldcpp", "vllm", "ollama"}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"repetition_penalty": 1.2}, [1.2]),
        ({"rep_pen": 1.05, "repeat_penalty": 1.3, "repetition_penalty": 1.2}, [1.3]),
        ({"repetition_penalty": 1.1, "rep_pen": 1.4}, [1.4]),
        ({"rep_pen": 0.9}, []),
    ],
)
def test_koboldcpp_takes_the_largest_repetition_penalty_and_none_below_1(body, expected):
    preset = import_json(body, "koboldcpp")
    assert [stage.values["repeat"] for stage in preset.chain.stages if stage.name == "penalties"] == expected
    assert len(preset.ignored) == len(body) - len(expected)


def test_vllm_ignores_guided_json():
    preset = import_json({"messages": [], "temperature": 0.5, "guided_json": {"type": "integer"}})
    assert (preset.engine, str(preset.chain)) == ("vllm", "temperature(0.5)")
    assert "structured_outputs.json" in preset.ignored["guided_json"].reason


def test_sglang_has_its_own_order_and_penalizes_only_the_output():
    body = {"temperature": 0.5, "top_k": 4, "top_p": 0.9, "min_p": 0.1, "repetition_penalty": 1.1}
    chain = "penalties(1.1, count_prompt=false) | temperature(0.5) | top_p(0.9) | top_k(4) | min_p(0.1)"
    assert import_json({"text": "a", "sampling_params": body}).chain == sl.Chain.parse(chain)
    assert [bool(sl.export_preset(chain, engine).losses) for engine in ("sglang", "vllm")] == [False, True]
    assert json.loads(sl.export_preset("", "sglang").text)["top_k"] == -1  # SGLang rejects 0


@pytest.mark.parametrize("engine", ["ollama", "ollama-mlx"])
@pytest.mark.parametrize("form", ["modelfile", "json"])
def test_no_ollama_export_has_typical_p(engine, form):
    exports = [sl.export_preset(chain, engine, form) for chain in ("top_k(5)", "typical(0.5)")]
    assert [("typical" in export.text, len(export.losses)) for export in exports] == [(False, 0), (False, 1)]


def test_ollamas_mlx_runner_applies_the_temperature_before_top_p():
    gguf_order, mlx_order = "top_p(0.9) | temperature(2)", "temperature(2) | top_p(0.9)"
    assert [bool(sl.export_preset(chain, "ollama-mlx").losses) for chain in (gguf_order, mlx_order)] == [True, False]
    export = sl.export_preset(gguf_order, "ollama")
    assert any(mlx_order in note and "MLX" in note for note in export.notes)
    assert str(sl.import_preset(export.text, "ollama-mlx").chain) == mlx_order


@pytest.mark.parametrize(
    "chain", ["greedy", "penalties(1.2) | greedy", "penalties(1.2, last_n=-1) | dry(1, last_n=-1)"]
)
def test_a_textgen_export_gives_the_same_chain_on_both_loaders(chain):
    export = sl.export_preset(chain, "textgen")
    for engine in ("textgen", "textgen-llama.cpp"):
        assert sl.import_preset(export.text, engine).chain == sl.Chain.parse(
            chain.replace("greedy", "greedy" if engine == "textgen" else "top_k(1)")
        )


@pytest.mark.parametrize(
    "stage", ["tail_free(0.9)", "top_a(0.2)", "smoothing(0.3)", "epsilon(0.001)", "eta(0.001)", "no_repeat_ngram(3)"]
)
def test_a_stage_that_textgens_llama_cpp_loader_drops_is_a_loss(stage):
    export = sl.export_preset(stage, "textgen")
    assert export.chain == sl.Chain.parse(stage)
    assert ["is omitted" in loss and "llama.cpp loader" in loss for loss in export.losses] == [True]


def test_textgens_llama_cpp_loader_reads_neither_do_sample_nor_a_window_of_0():
    text = "do_sample: false\nrepetition_penalty: 1.2\nrepetition_penalty_range: 0\ntop_p: 0.9"
    assert str(sl.import_preset(text, "textgen-llama.cpp").chain) == "top_p(0.9)"
    assert any("llama.cpp loader" in note for note in sl.import_preset(text).notes)


def test_an_openai_schema_is_strict():
    inner = {"type": "object", "properties": {"b": {"type": "integer"}}}
    schema = {"type": "object", "properties": {"a": {"type": "array", "items": inner}}}
    export = sl.export_preset(f"json_schema({json.dumps(schema)})", "openai")
    written = json.loads(export.text)["response_format"]["json_schema"]
    validator = jsonschema.Draft202012Validator(written["schema"])
    instances = [{"a": [{"b": 1}]}, {}, {"a": [{}]}, {"a": [{"b": 1, "c": 2}]}]
    assert (written["strict"], list(map(validator.is_valid, instances))) == (True, [True, False, False, False])
    assert any("every property is required" in loss for loss in export.losses)
    assert len(sl.export_preset(f"json_schema({json.dumps(written['schema'])})", "openai").losses) == 1


def test_a_schema_that_openai_would_reject_or_not_enforce_is_reported():
    export = sl.export_preset('json_schema({"type": "integer"})', "openai")
    assert "response_format" not in export.text and "is omitted" in export.losses[0]
    preset = import_json({"response_format": {"type": "json_schema", "json_schema": {"schema": {}}}}, "openai")
    assert "strict" in preset.ignored["response_format/json_schema/schema"].reason
