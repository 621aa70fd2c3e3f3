"""Imports the model-written files in cases/, unchanged and with variations in line endings and whitespace."""

from pathlib import Path

import pytest

import samplerlab as sl
from samplerlab.samplers.presets.importer.api import AmbiguousPresetError

CASES = Path(__file__).parent / "cases"
STORY_CHAIN = "top_k(40) | top_p(0.95) | min_p(0.1) | temperature(0.9)"
# File name -> (required import_preset arguments, engine, chain, options).
EXPECTED = {
    "apostrophe.bat": ({}, "llama.cpp", STORY_CHAIN, {}),
    "remark.bat": ({}, "llama.cpp", STORY_CHAIN, {}),
    "variables.sh": ({}, "llama.cpp", STORY_CHAIN, {}),
    "story.service": ({}, "llama.cpp", STORY_CHAIN, {}),
    "llama-swap.yaml": ({}, "llama.cpp", STORY_CHAIN, {}),
    "two-servers.sh": (
        {"section": "code.gguf"},
        "llama.cpp",
        "top_k(10) | top_p(0.95) | min_p(0.05) | temperature(0.2)",
        {},
    ),
    "mlx.sh": ({}, "mlx-lm", "top_p(0.9) | temperature(0.7)", {}),
    "assignments.txt": (
        {"engine": "llama.cpp"},
        "llama.cpp",
        "top_k(20) | top_p(0.8) | min_p(0.05) | temperature(0.7)",
        {},
    ),
    "model-card.txt": ({"engine": "transformers"}, "transformers", "temperature(0.6) | top_k(20) | top_p(0.95)", {}),
    "call.py": ({}, "vllm", "temperature(0.7) | top_p(0.8)", {"max_tokens": 256}),
    "task.yaml": ({}, "transformers", "temperature(0.4) | top_k(50)", {"stop": ["Q:"], "max_tokens": 90}),
    "comments.json": ({}, "llama.cpp", "top_k(40) | top_p(0.95) | min_p(0.1) | temperature(0.7)", {"max_tokens": 200}),
    "random-seed.json": (
        {},
        "llama.cpp",
        "top_k(40) | top_p(0.95) | min_p(0.05) | temperature(0.7)",
        {"max_tokens": 200},
    ),
    "defaults.kcpps": ({}, "koboldcpp", "top_p(0.92) | min_p(0.1) | temperature(1.1)", {}),
    "whole.Modelfile": ({}, "ollama", "top_k(40) | top_p(0.9) | temperature(0.9)", {}),
}
VARIANTS = {
    "unchanged": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte order mark": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "trailing spaces": lambda text: text.replace("\n", " \n"),
    "no final newline": lambda text: text.rstrip("\n"),
    "blank lines": lambda text: f"\n{text}  \n\n",
    "code fence": lambda text: f"```text\n{text}```\n",
    "no-break spaces": lambda text: text if '\\"' in text else text.replace(" ", "\u00a0"),
}


def test_every_case_has_an_expected_result():
    assert {path.name for path in CASES.iterdir() if path.is_file()} == EXPECTED.keys()


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED)
def test_each_variant_gives_the_expected_preset_as_a_file_and_as_pasted_text(name, tmp_path):
    arguments, engine, chain, options = EXPECTED[name]
    for variant, convert in VARIANTS.items():
        data = convert((CASES / name).read_text(encoding="utf-8")).encode()
        (path := tmp_path / name.upper()).write_bytes(data)
        for source in (path, data):
            preset = sl.import_preset(source, **arguments)
            assert (preset.engine, str(preset.chain), preset.options) == (engine, chain, options), variant
            if arguments:
                with pytest.raises(AmbiguousPresetError):
                    sl.import_preset(source)


def test_two_commands_are_two_sections():
    with pytest.raises(AmbiguousPresetError) as raised:
        sl.import_preset(CASES / "two-servers.sh")
    assert raised.value.sections == ("story.gguf", "code.gguf")
    assert str(sl.import_preset(CASES / "two-servers.sh", section="1").chain) == STORY_CHAIN.replace("0.9)", "1.1)")


@pytest.mark.parametrize(("name", "stated"), [("assignments.txt", (0.7, 0.8, 20)), ("model-card.txt", (0.6, 0.95, 20))])
def test_every_offered_engine_runs_the_stated_values(name, stated):
    with pytest.raises(AmbiguousPresetError) as raised:
        sl.import_preset(CASES / name)
    assert {"transformers", "llama.cpp", "vllm", "sglang", "ollama"} <= set(raised.value.engines)
    expected = set(map(str.format, ("temperature({})", "top_p({})", "top_k({})"), stated))
    for engine in raised.value.engines:
        assert expected <= set(map(str, sl.import_preset(CASES / name, engine).chain.stages)), engine


def test_a_modelfile_exported_as_a_modelfile_keeps_its_other_lines():
    preset = sl.import_preset(CASES / "whole.Modelfile")
    export = sl.export_preset(preset, "ollama")
    assert export.text.startswith('FROM story.gguf\nSYSTEM """Answer as a ship\'s cook."""\nPARAMETER num_ctx 8192\n')
    assert (export.losses, export.chain, export.text.count("temperature")) == ([], preset.chain, 1)
