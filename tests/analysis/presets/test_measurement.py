import json

import pytest
from random_presets import compute_total_variation
from tiny_gguf import write_tiny_gguf
from tiny_models import save_random_model

import samplerlab as sl
from samplerlab.analysis.presets import descriptions
from samplerlab.analysis.presets.measurement import measure_preset
from samplerlab.analysis.presets.model_defaults import import_model_preset


def test_stages_without_effect_are_reported(tiny_model):
    preset = sl.import_preset("--top-k 300 --top-p 0.99 --min-p 0.9 --temp 1")
    measurement = measure_preset(tiny_model, preset, ["one", "two"], max_tokens=4)
    assert [
        descriptions.describe_stage_activity(activity, measurement.token_count).split(";")[0]
        for activity in measurement.stages
    ] == [
        "no effect at any token",
        "active at every token, but the result is the same without it",
        "active at every token",
    ]


def test_duplicate_stages_are_ablated_separately(tiny_model):
    measurement = measure_preset(
        tiny_model, sl.import_preset("--samplers 'top_k;top_k' --top-k 3"), ["one"], max_tokens=2
    )
    assert [(activity.change_count, activity.mean_distance) for activity in measurement.stages] == [(2, 0), (0, 0)]


def test_the_distance_is_between_the_two_engines_distributions(tiny_model):
    preset = sl.import_preset("--top-k 0 --top-p 0.6 --min-p 0 --temp 3")
    distances = {
        distance.engine: distance
        for distance in measure_preset(tiny_model, preset, ["one"], max_tokens=1).engine_distances
    }
    chains = ("top_p(0.6) | temperature(3)", "temperature(3) | top_p(0.6)")
    expected = compute_total_variation(*(sl.Chain.parse(chain).probs(tiny_model.logits("one")) for chain in chains))
    assert expected > 0.1
    assert distances["transformers"].mean_distance == pytest.approx(expected, abs=1e-5)
    assert descriptions.describe_engine_distance(distances["ollama"]) == "the same"
    assert "from 0 to 2" in descriptions.describe_engine_distance(distances["vllm"])
    assert "llama.cpp" not in distances


def test_mirostat_and_beam_search_can_be_measured(tiny_model):
    mirostat = measure_preset(tiny_model, sl.import_preset("--mirostat 2 --mirostat-ent 2"), ["one"], max_tokens=6)
    assert {distance.engine for distance in mirostat.engine_distances if distance.max_distance == 0} == {"lmstudio"}
    search = measure_preset(
        tiny_model, sl.import_preset('{"num_beams": 2, "repetition_penalty": 2.0}'), ["one"], max_tokens=3
    )
    assert [activity.change_count for activity in search.stages] == [3]
    assert {distance.error for distance in search.engine_distances} == {"Beam search has no distribution to compare"}


@pytest.mark.slow
def test_import_model_preset_reads_generation_config_and_gguf_metadata(tmp_path, tiny_model):
    model = sl.load_model(save_random_model(tmp_path / "model"))
    assert "recommends no sampling settings" in import_model_preset(model).notes[0]
    (model.path / "generation_config.json").write_text(json.dumps({"do_sample": True, "top_p": 0.8}))
    assert str(import_model_preset(model).chain) == "top_k(50) | top_p(0.8)"
    gguf = sl.load_model(write_tiny_gguf(tmp_path / "a.gguf", temp=0.6, min_p=0.0))
    assert str(import_model_preset(gguf).chain) == "top_k(40) | top_p(0.95) | temperature(0.6)"
    with pytest.raises(ValueError, match="no generation_config"):
        import_model_preset(tiny_model)
