"""Functions, defaults and branches in scripts, and a proxy's filters. The scripts are model-written."""

import os
import subprocess

import pytest

import samplerlab as sl
from samplerlab.samplers.presets.importer.api import AmbiguousPresetError

EXPECTED_CHAIN = "top_k(40) | top_p(0.95) | min_p(0.1) | temperature(0.9)"
BASH_SCRIPTS = [
    'run() { llama-cli --temp "${1:-0.3}" --min-p 0.1; }\nrun 0.9',
    'run() { llama-cli --temp 0.9 "$@"; }\nrun --min-p 0.1',
    "run() { local model=$1; shift; llama-cli -m $model --temp $1 --min-p 0.1; }\nrun a.gguf 0.9",
    'main() { local t="${1:-0.9}"; llama-cli --temp $t --min-p 0.1; }\nmain "$@"',
    "T=0.3\nconfigure() { T=0.9; }\nconfigure\nllama-cli --temp $T --min-p 0.1",
    'main() { build; llama-cli "${A[@]}" --min-p 0.1; }\nbuild() { A=(--temp 0.9); }\nmain',
    'M=0.1\nllama-cli --temp 0.9 ${M:+--min-p "$M"} ${K:+--top-k $K}',
    'A=(--temp 0.9)\nllama-cli ${A[@]+"${A[@]}"} --min-p 0.1',
    'K="--top-k 3"\nunset K\nllama-cli --temp 0.9 --min-p 0.1 $K',
    'set -- --temp 0.9 "$@"\nllama-cli --min-p 0.1 "$@"',
    'T=$1\n[ -z "$T" ] && T=0.9\nif [[ -z "${M:-}" ]]\nthen\n  M=0.1\nfi\nllama-cli --temp $T --min-p $M',
    'T=0.9\nif [ -z "$T" ]; then T=0.3; fi\nllama-cli --temp $T --min-p 0.1',
    "llama-cli --temp 0.9 --min-p 0.1\n\n# llama-cli \\\n  --top-k 3\ntrue",
    "log() { local text=$1; echo $text; }\n" + "[ -f a ] && log b\n" * 300 + "llama-cli --temp 0.9 --min-p 0.1",
]
OTHER_SCRIPTS = [
    "alias story='llama-server --temp 0.9 --min-p 0.1'",
    '@echo off\nset T=%~1\nif "%T%"=="" (\n  set T=0.9\n)\nIF NOT DEFINED M SET M=.1\n@llama --temp %T% --min-p %M%',
    "@echo off\ncall :setup\nllama-cli.exe --temp 0.9 %X%\nexit /b\n:setup\nset X=--min-p 0.1\ngoto :eof",
    "@echo off\necho llama-cli ^\n --top-k 2\nllama-cli ^\n --temp 0.9 %= --top-k 3 =% ^\n --min-p 0.1",
    "$a = @('--temp', 0.9, '--min-p', 0.1)\n$process = Start-Process llama-server.exe -ArgumentList $a -PassThru",
    '$a = New-Object Collections.ArrayList\n$a.AddRange(@("--temp", "0.9"))\n& .\\llama-server.exe --min-p 0.1 @a',
    "[Service]\nExecStart=/bin/sh -c 'llama-server --temp ${T} --min-p $$M'\nEnvironment=T=0.9 M=0.1",
    "models:\n  a:\n    cmd: llama-server --temp 2\n    filters:\n      setParams: {temperature: 0.9, min_p: 0.1}",
]
LLAMA_SWAP_FILTERS = """models:
  story:
    cmd: PROGRAM
    filters:
      setParams: {top_k: 5, temperature: 0.3}
      setParamsByID:
        "${MODEL_ID}:hot": {temperature: 1.5, chat_template_kwargs: {enable_thinking: false}}
"""


@pytest.mark.parametrize("script", BASH_SCRIPTS, ids=range(len(BASH_SCRIPTS)))
def test_a_script_gives_the_flags_that_bash_passes(script, tmp_path):
    (program := tmp_path / "llama-cli").write_text('#!/bin/sh\necho "$@"\n')
    program.chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    flags = subprocess.check_output(["bash", "-c", script], env=environment, cwd=tmp_path, text=True)
    preset = sl.import_preset(script.encode(), name="start.sh")
    assert str(preset.chain) == str(sl.import_preset(flags).chain) == EXPECTED_CHAIN


@pytest.mark.parametrize("script", OTHER_SCRIPTS)
def test_other_launch_files(script):
    assert str(sl.import_preset(script.replace("\n", "\r\n").encode()).chain) == EXPECTED_CHAIN


@pytest.mark.parametrize(
    "script",
    [
        'if [ "$1" = narrow ]; then X="--top-k 3"; fi\nllama-cli --temp 0.9 $X',
        'T=0.9\nif [ ! -z "$T" ]; then T=0.3; fi\nllama-cli --temp $T',
        'run() { llama-cli --temp "$1"; }\nrun 0.3\nrun 0.9',
        "calm() { T=0.3; }\nwild() { T=2; }\nif [ -f a ]; then calm; else wild; fi\nllama-cli --temp $T",
    ],
)
def test_optional_flags_and_repeated_calls_are_separate_presets(script):
    with pytest.raises(AmbiguousPresetError) as raised:
        sl.import_preset(script.encode(), name="start.sh")
    presets = [sl.import_preset(script.encode(), name="start.sh", section=title) for title in raised.value.sections]
    assert len({str(preset.chain) for preset in presets}) == len(presets) == 2


@pytest.mark.slow
def test_exponential_function_calls_are_rejected():
    script = "".join(f"f{level}() {{ f{level + 1}; f{level + 1}; }}\n" for level in range(40)) + "f0"
    with pytest.raises(ValueError, match="functions exceed the limit"):
        sl.import_preset(script.encode(), name="start.sh")


@pytest.mark.parametrize(("program", "engine"), [("llama-server --temp 2", "llama.cpp"), ("vllm serve a", "vllm")])
@pytest.mark.parametrize(("section", "temperature"), [("story", 0.3), ("story:hot", 1.5)])
def test_llama_swap_filters_override_the_command(program, engine, section, temperature):
    preset = sl.import_preset(LLAMA_SWAP_FILTERS.replace("PROGRAM", program), section=section)
    assert preset.chain == sl.import_preset(f'{{"top_k": 5, "temperature": {temperature}}}', engine).chain


@pytest.mark.parametrize(
    ("command", "engine"),
    [
        ("python koboldcpp.py --gendefaults ", "koboldcpp"),
        ("python3 -m vllm.entrypoints.openai.api_server --override-generation-config=", "vllm"),
    ],
)
def test_a_server_that_python_starts(command, engine):
    preset = sl.import_preset(command + """'{"temperature": 0.9}'""")
    assert preset.engine == engine and "temperature(0.9)" in str(preset.chain)
