import json
import re
import subprocess
import sys
import time

import pytest

import samplerlab as sl
from samplerlab.cli import main
from samplerlab.cli.printing import print_text


def parse_strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_generate_prints_the_python_result_as_strict_json(tiny_model_directory, tiny_model, capsys):
    options = ["--chain", "top_k([1, 5])", "-n", "2", "--max-tokens", "4", "--json"]
    assert main(["generate", "--model", tiny_model_directory, *options, "ab"]) == 0
    printed = parse_strict_json(capsys.readouterr().out)
    assert [text["text"] for text in printed] == [
        t.text for t in sl.generate(tiny_model, "ab", "top_k([1, 5])", n=2, max_tokens=4)
    ]
    assert (printed[0]["steps"][0]["mu"], printed[0]["steps"][0]["top_sampler_probs"]) == (None, [1, 0, 0, 0, 0])


def test_generate_streams_one_completion_with_a_custom_stage(tiny_model_directory, tmp_path, capsys):
    stage = "import samplerlab as sl\n@sl.token_filter\ndef only_z(token, vocab): return vocab.pieces[token] == b'z'"
    (tmp_path / "mine.py").write_text(stage)
    options = ["--stages", str(tmp_path / "mine.py"), "--chain", "only_z", "--max-tokens", "3"]
    main(["generate", "--model", tiny_model_directory, *options, "a"])
    assert capsys.readouterr().out == "zzz\n"


@pytest.mark.parametrize(
    "arguments, expected_message",
    [
        (["generate", "--chain", "top_p(2)", "a"], "top_p: p"),
        (["generate", "--chain", "greedy", "--max-tokens", "0", "a"], "max_tokens"),
        (["generate", "--chain", "greedy", "--model", "./none", "a"], "no such directory"),
        (["generate", "--chain", "greedy", "--stages", "none.py", "a"], "none.py"),
        (["compare", "--chain", "greedy", "--prompts", "none.csv", "--out", "none"], "none.csv"),
        (["report", "none"], "run.json"),
        (["metrics", "none.txt"], "none.txt"),
    ],
)
def test_invalid_input_prints_one_line_and_exits_with_status_1(arguments, expected_message, capsys):
    assert main(arguments) == 1
    output = capsys.readouterr()
    assert not output.out and expected_message in output.err and output.err.count("\n") == 1


def test_output_escapes_terminal_control_characters(capsys):
    print_text("a\x1b[2J\r\x9b é\n\tb")
    assert capsys.readouterr().out == "a\\x1b[2J\\r\\x9b é\n\tb\n"


@pytest.mark.slow
def test_help_imports_no_heavy_library():
    script = "import sys\nfrom samplerlab.cli import main\ntry: main(['--help'])\nfinally: print(*sys.modules)"
    assert not {"torch", "pandas", "streamlit"} & set(
        subprocess.check_output([sys.executable, "-c", script], text=True).split()
    )


@pytest.mark.slow
def test_compare_resumes_after_a_kill_and_report_and_metrics_read_its_results(tiny_model_directory, tmp_path, capsys):
    (tmp_path / "p.txt").write_text("\n".join(f"prompt {number}" for number in range(8)))
    request = [
        "compare",
        "--model",
        tiny_model_directory,
        "--prompts",
        str(tmp_path / "p.txt"),
        "--chain",
        "top_p([0.3, 0.9])",
    ]
    request += ["--samples", "60", "--max-tokens", "24", "--json", "--out"]
    with subprocess.Popen([sys.executable, "-m", "samplerlab", *request, tmp_path / "killed"]) as process:
        while process.poll() is None and not any(tmp_path.glob("killed/parts/*.parquet")):
            time.sleep(0.005)
        process.kill()
    assert not sl.open_run(tmp_path / "killed").is_complete
    results = [
        main([*request, str(tmp_path / name)]) or parse_strict_json(capsys.readouterr().out)
        for name in ("killed", "uninterrupted")
    ]
    assert results[0]["table"] == results[1]["table"]
    resumed, uninterrupted = (sl.open_run(tmp_path / name).generations for name in ("killed", "uninterrupted"))
    assert resumed.text.equals(uninterrupted.text)

    report = tmp_path / "killed" / "report.html"
    before = report.read_bytes()
    report.unlink()
    assert main(["report", str(tmp_path / "killed")]) == 0 and report.read_bytes() == before
    main(["report", str(tmp_path / "killed"), "--export", str(tmp_path / "texts.jsonl")])
    capsys.readouterr()
    main(["metrics", str(tmp_path / "texts.jsonl"), "--json"])
    measured = parse_strict_json(capsys.readouterr().out)["settings"]["top_p(0.9)"]
    assert measured["distinct_1"] == sl.text_metrics(uninterrupted.text[480:])["distinct_1"]


@pytest.mark.parametrize("extra_arguments", [[], ["--json"], ["--chain", "greedy"]])
def test_a_conflict_exits_with_status_1_in_every_output_format(tiny_model_directory, extra_arguments, capsys):
    assert (
        main(
            [
                "generate",
                "--model",
                tiny_model_directory,
                "--max-tokens",
                "2",
                "--chain",
                "allow([])",
                *extra_arguments,
                "a",
            ]
        )
        == 1
    )
    printed, error = capsys.readouterr()
    assert "allow leaves no token" in error and "nan" not in printed


def test_metrics_compares_texts_with_references_and_answers(tmp_path, capsys):
    (tmp_path / "t.csv").write_text("prompt,text,reference,answer\na,It is 4,Four it is,4\nb,It is 5,Six it is,6\n")
    assert main(["metrics", str(tmp_path / "t.csv")]) == 0
    printed = capsys.readouterr().out
    assert "Human" in printed and re.search(r"Accuracy ↑ +50.0%", printed)


@pytest.mark.slow
def test_a_command_in_a_subprocess_prints_only_its_result(tiny_model_directory):
    arguments = ["generate", "--model", tiny_model_directory, "--chain", "greedy", "--max-tokens", "2", "--json", "a"]
    result = subprocess.run([sys.executable, "-m", "samplerlab", *arguments], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "") and json.loads(result.stdout)
