"""Commands in scripts, service units, compose files and llama-swap files."""

import subprocess

import pytest
from tiny_gguf import write_tiny_gguf

import samplerlab as sl
from samplerlab.samplers.presets.importer.api import AmbiguousPresetError
from samplerlab.samplers.presets.parsers.posix_shell import parse_posix_script
from samplerlab.samplers.presets.parsers.script import expand_script

EXPECTED_CHAIN = "top_k(5) | top_p(0.95) | min_p(0.1) | temperature(0.9)"
SCRIPTS = {
    "bash": r"""#!/bin/bash
set -euo pipefail
# llama-server --temp 5
: "${K:=5}"
TEMP=${TEMP:-0.9}
ARGS=(--min-p 0.1 # it's calm
  --top-k "$K")
echo "Starting llama-server --temp 2"
pkill llama-server || true
cat <<EOF
llama-server --temp 3 don't
EOF
main() { exec "$(dirname "$0")/llama-server" -m "$MODEL" "${ARGS[@]}" "$@" > log 2>&1 --temp $TEMP; }
MODEL="$HOME/my models/a.gguf"
main
""",
    "comments in a continuation": (
        "llama-server -m a.gguf \\\n  # --mirostat 2 \\\n  --temp 0.9 \\ \n  --min-p 0.1 `# calm` \\\n  --top-k 5\n"
    ),
    "default under a condition": 'if [ -z "$T" ]; then T=0.9; fi\nllama-cli -m <model> --temp $T --min-p .1 --top-k 5',
    "docker run": """OPTS="--temp 0.9 --min-p 0.1"
docker run --rm --name llama-server -e LLAMA_ARG_TOP_K=5 -p 80:80 ghcr.io/ggml-org/llama.cpp:server -m a.gguf $OPTS""",
    "command substitution": 'TEXT="$(llama-cli -m a.gguf --temp 0.9 --min-p 0.1 --top-k 5)"',
    "nested command": 'tmux new -d -s story "llama-server -m a.gguf --temp 0.9 --min-p 0.1 --top-k 5"',
    "environment": "export LLAMA_ARG_MIN_P=0.1\nLLAMA_ARG_TEMPERATURE=2 nohup llama-server --temp 0.9 --top-k 5 &",
    "old program name": './main -m a.bin --temp 0.9 -p "try --top-k 3" --top-k 5 --min-p 0.1',
    "batch": r"""@echo off
set HEAT=0.9
set "EXTRA=--min-p 0.1 --top-k 5"
rem set HEAT=2
if not exist "C:\a b\m.gguf" (
  echo Can't find it (sorry)
  exit /b 1
)
start "My server" "%~dp0llama-server.exe" -m "C:\a b\m.gguf" --temp %heat% %EXTRA% & rem --top-k 1
pause
""",
    "windows one-liner": r".\llama-server.exe -m C:\models\new.gguf --temp 0.9 --min-p 0.1 --top-k 5 # --mirostat 2",
    "powershell": r"""<# it's not
 --temp 4 #>
param([double]$Temp = 0.9, [int]$K = 5)
$more = @(
  "--min-p", 0.1, # don't raise it
  '--top-k', $k
)
Write-Host "llama-server --temp 3"
& "$PSScriptRoot\llama-server.exe" -m .\a.gguf `
  --temp $Temp @more
""",
    "start-process": r'Start-Process .\llama-server.exe -ArgumentList "--temp 0.9 --min-p 0.1 --top-k 5" -Wait',
    "service unit": """[Unit]
Description=The cook's model
[Service]
Environment="T=0.9" LLAMA_ARG_MIN_P=0.1
ExecStartPre=/bin/true --temp 4
ExecStart=-/usr/bin/llama-server -m a.gguf \\
# --mirostat 2 \\
  --temp ${T} --top-k 5
""",
    "compose": """x-base: &base
  image: ghcr.io/ggml-org/llama.cpp:server
services:
  story:
    <<: *base
    command: >
      -m /a.gguf
      --temp ${T:-0.9} --min-p 0.1
    environment: [LLAMA_ARG_TOP_K=5]
  database:
    image: postgres
    command: postgres -c fsync=off
""",
    "kubernetes": """kind: Pod
spec:
  containers:
    - name: story
      image: ghcr.io/ggml-org/llama.cpp:server-cuda
      args: ["--temp", "0.9", "--top-k", 5]
      env: [{name: LLAMA_ARG_MIN_P, value: "0.1"}]
""",
    "llama-swap": """macros:
  llama-bin: >
    /app/llama-server --port ${PORT}
  calm: --temp 0.9 --top-k 5
models:
  "story":
    cmd: |
      ${llama-bin}
      # --mirostat 2 isn't used
      -m a.gguf ${calm} --min-p 0.1
""",
    "dockerfile": 'FROM ggml-org/llama.cpp:server\nENV LLAMA_ARG_TOP_K=5\nCMD ["--temp", "0.9", "--min-p", "0.1"]',
    "subprocess": 'subprocess.run(["llama-server", "--temp", "0.9", "--top-k", "5", "--min-p", "0.1"])',
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_command_is_found_and_comments_are_ignored(name):
    for text in (SCRIPTS[name], SCRIPTS[name].replace("\n", "\r\n")):
        preset = sl.import_preset(text.encode())
        assert (preset.engine, str(preset.chain)) == ("llama.cpp", EXPECTED_CHAIN)


@pytest.mark.parametrize(
    "script",
    [
        'case "$1" in\n a) T=1.1; K=7 ;;\n b) T=0.2; K=9 ;;\nesac\nllama-server --temp $T --top-k $K',
        'if [ "$1" ]; then\n T=1.1\n K=7\nelse\n T=0.2\n K=9\nfi\nllama-server --temp $T --top-k $K',
        "llama-server --temp 1.1 --top-k 7 & llama-server --temp 0.2 --top-k 9",
        'sh -c "llama-server --temp 1.1 --top-k 7 & llama-server --temp 0.2 --top-k 9"',
        'if "%1"=="a" (\nset T=1.1\nset K=7\n) else (\nset T=0.2\nset K=9\n)\nllama-server --temp %T% --top-k %K%',
        ":a\nset T=1.1\nset K=7\ngoto run\n:b\nset T=0.2\nset K=9\n:run\nllama-server --temp %T% --top-k %K%",
        "$T = 0.2; $K = 9\nif ($hot) {\n $T = 1.1; $K = 7\n}\n& llama-server --temp $T --top-k $K",
        "models:\n  a:\n    cmd: llama-server --temp 1.1 --top-k 7\n  b:\n    cmd: llama-server --temp 0.2 --top-k 9",
    ],
)
def test_several_commands_or_branches_are_several_presets(script):
    with pytest.raises(AmbiguousPresetError) as raised:
        sl.import_preset(script)
    presets = [sl.import_preset(script, section=title) for title in raised.value.sections]
    assert sorted((preset.raw_settings["temperature"], preset.raw_settings["top_k"]) for preset in presets) == [
        (0.2, 9),
        (1.1, 7),
    ]


@pytest.mark.parametrize(
    "script",
    [
        "llama-server --temp $HEAT",
        "HEAT=$(cat heat.txt)\nllama-server --temp $HEAT",
        'HEAT=1\nread -p "Temperature? " HEAT\nllama-server --temp "$HEAT"',
        "@echo off\nset /p HEAT=Temperature?\nllama-server.exe --temp %HEAT%",
        "$HEAT = 0.5 + 0.2\n& llama-server --temp $HEAT",
    ],
)
def test_a_value_that_is_known_only_at_run_time_is_not_replaced_by_a_default(script):
    with pytest.raises(ValueError, match=r"line \d: temp is .*(HEAT|heat).* does not set"):
        sl.import_preset(script)


@pytest.mark.parametrize(
    ("command", "engine", "chain"),
    [
        ("python -m mlx_lm generate --model a --top-k 5 --top-p 0.9", "mlx-lm", "greedy"),
        ("mlx_lm.server --temp 2 --top-k 5 --top-p 0.9", "mlx-lm", "top_p(0.9) | top_k(5) | temperature(2)"),
        ("""vllm serve a --override-generation-config '{"temperature": 0.5}'""", "vllm", "temperature(0.5)"),
        (r'koboldcpp.exe --gendefaults "{\"temperature\": 1, \"top_k\": 0}"', "koboldcpp", "top_p(0.92)"),
        ("lm_eval --model vllm --gen_kwargs temperature=0.6,top_p=0.95", "vllm", "temperature(0.6) | top_p(0.95)"),
        ("lm_eval --model hf --gen_kwargs temperature=0.6", "transformers", "temperature(0.6) | top_k(50)"),
    ],
)
def test_another_programs_flags_give_that_programs_chain(command, engine, chain):
    preset = sl.import_preset(command)
    assert (preset.engine, str(preset.chain)) == (engine, chain)


def test_an_unknown_program_is_reported_and_requires_an_engine():
    command = "python infer.py --temperature 0.7 --top_p 0.9"
    with pytest.raises(AmbiguousPresetError, match=r"for infer\.py"):
        sl.import_preset(command)
    assert str(sl.import_preset(command, "vllm").chain) == "temperature(0.7) | top_p(0.9)"
    with pytest.raises(AmbiguousPresetError):
        sl.import_preset("--temperature 0.7 --repetition-penalty 1.1")


def test_words_are_those_that_bash_passes(tmp_path):
    script = r"""A='x y'; B=(1 "2 3"); B+=(4)
printf '%s\0' a 'b c'd "e \"f\" \\ \n \$" g\ h i#j '' \
      'k
    l' m\\ "'" "$A" "<$A>" "${B[@]}" ${C:-5} $'6\t7' é # it's a comment"""
    printed = subprocess.run(["bash", "-c", script], capture_output=True, check=True, text=True)
    [command] = expand_script(parse_posix_script(script))
    assert [word.text for word in command.words[2:]] == printed.stdout.split("\0")[:-1]


def test_no_script_is_executed(tmp_path):
    marker = tmp_path / "marker"
    for text in (f"X=$(touch {marker})\nllama-server --temp 1", f"open('{marker}', 'w')\nSamplingParams(top_k=3)"):
        assert sl.import_preset(text).chain.stages
    assert not marker.exists()


def test_the_loaded_ggufs_metadata_fills_what_the_flags_omit(tmp_path):
    write_tiny_gguf(tmp_path / "a.gguf", temp=0.6, top_k=20, min_p=0.0)
    (script := tmp_path / "start.sh").write_text("llama-server -m a.gguf --top-k 7")
    (ini := tmp_path / "models.ini").write_text("[story]\nmodel = a.gguf\ntop-k = 7")
    for preset in (*map(sl.import_preset, (script, ini)), sl.import_preset(script.read_bytes(), directory=tmp_path)):
        assert str(preset.chain) == "top_k(7) | top_p(0.95) | temperature(0.6)"
        assert "general.sampling.temp = 0.6" in preset.notes[0]


def test_bytes_open_no_file_and_add_a_note_about_the_unread_gguf(tmp_path):
    path = write_tiny_gguf(tmp_path / "a.gguf", temp=0.6)
    preset = sl.import_preset(f"llama-server -m {path}".encode())
    assert (str(preset.chain.stages[-1]), preset.notes[0][:19]) == ("temperature(0.8)", "a.gguf was not read")


def test_a_bias_flag_is_in_the_chain_with_a_note_about_old_builds():
    preset = sl.import_preset("llama-server --samplers top_k -l 5+1.5 --logit-bias 7-inf")
    assert (str(preset.chain), preset.differences) == ("logit_bias({5: 1.5}) | ban([7]) | top_k(40)", ())
    assert any("b9222" in note for note in preset.notes)
