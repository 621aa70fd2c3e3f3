"""After a kill, a full disk or a corrupt file, a command keeps finished results, and resumes or prints one error."""

import errno
import json
import os
import random
import shutil
import signal
from itertools import count
from types import SimpleNamespace

import fault_injection
import pytest
from fault_injection import FORKSERVER
from word_model import PROMPTS, WORDS, create_word_model

import samplerlab as sl
from samplerlab.analysis.tuning.record import TuningRecord
from samplerlab.cli import main

pytestmark = pytest.mark.slow

COMMANDS = {
    "run": "compare --first 4 --chain top_p([0.5,0.9]) --samples 48 --max-tokens 2 --judge . --no-mauve",
    "tuning": "tune --max-tokens 8 --budget 1500 --family temperature --current greedy --no-save",
}
MAX_KILL_COUNTS = {
    "run": {"steps": 20, "lines": 240},
    "tuning": {"steps": 500, "lines": 360},
}  # most commands run longer


@pytest.fixture(scope="module", params=COMMANDS)
def scenario(request, tmp_path_factory):
    """A command, and its output directory and result when it runs without faults."""
    directory, model = tmp_path_factory.mktemp(request.param), create_word_model()
    rows = [{"prompt": prompt, "reference": "".join(WORDS[:3])} for prompt in PROMPTS[:12]]
    (directory / "prompts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def build_command(out):
        return [*COMMANDS[request.param].split(), "--prompts", str(directory / "prompts.jsonl"), "--out", str(out)]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("samplerlab.generation.loading.loader.load_model", lambda name, **options: model)
        assert main(build_command(directory / "whole")) == 0
        yield SimpleNamespace(
            kind=request.param,
            command=build_command,
            output_directory=directory / "whole",
            expected=read_result(directory / "whole"),
        )


@pytest.fixture
def output_copy(scenario, tmp_path):
    return shutil.copytree(scenario.output_directory, tmp_path / "copy")


def list_files(out):
    return sorted(file.relative_to(out) for file in out.rglob("*") if file.is_file() and file.name != ".lock")


def read_result(out):
    tuning = sl.open_tuning(out) if TuningRecord.is_stored_in(out) else None
    run = tuning.confirmation if tuning else sl.open_run(out)
    assert run.is_complete and (out / "report.html").read_text().rstrip().endswith("</html>")
    tuning_result = tuning and (tuning.verdict, tuning.record.trials)
    return list_files(out), run.generations.to_json(), run.references.to_json(), tuning_result


def list_saved_results(out):
    """Return identifiers of the saved results. A regenerated part has a new inode or modification time."""
    parts = {(file, file.stat().st_ino, file.stat().st_mtime_ns) for file in out.rglob("parts/*.parquet")}
    trials = TuningRecord.read_from(out).trials if TuningRecord.is_stored_in(out) else []
    return parts | {
        (trial.chain, item.round_index, item.prompt_index) for trial in trials for item in trial.measurements
    }


def run_and_get_error(arguments, capsys):
    """Run the command, and return its error line, or None if it succeeds."""
    capsys.readouterr()
    if main(arguments) == 0:
        return None
    line = capsys.readouterr().err.strip().splitlines()[-1]
    assert line.startswith("samplerlab: ")
    return line


def test_command_resumes_after_twenty_random_kills(scenario, tmp_path):
    rng, kill_count, directory_numbers, result_counts = random.Random(8), 0, count(), set()
    out = tmp_path / str(next(directory_numbers))
    while kill_count < 20:
        event_type, kept = rng.choice(["steps", "lines"]), list_saved_results(out)
        event_index = rng.randrange(MAX_KILL_COUNTS[scenario.kind][event_type])
        (
            process := FORKSERVER.Process(
                target=fault_injection.run_until_killed, args=(scenario.command(out), event_type, event_index)
            )
        ).start()
        process.join()
        assert kept <= list_saved_results(out)
        if process.exitcode == -signal.SIGKILL:
            kill_count += 1
            result_counts.add(len(list_saved_results(out)))
        else:
            assert process.exitcode == 0 and read_result(out) == scenario.expected
            out = tmp_path / str(next(directory_numbers))
    assert main(scenario.command(out)) == 0 and read_result(out) == scenario.expected
    assert len(result_counts) >= 4  # the kills did not all come at the start


def test_full_disk_at_each_write_keeps_saved_results(scenario, tmp_path, monkeypatch, capsys):
    def sync_until_full(file):
        if next(remaining_writes, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", sync_until_full)
    for write_count in range(40):
        remaining_writes, kept = iter(range(write_count)), list_saved_results(tmp_path)
        line = run_and_get_error(scenario.command(tmp_path), capsys)
        assert kept <= list_saved_results(tmp_path) and not any(tmp_path.rglob("*.unfinished"))
        if line is None:
            break
        assert "No space left" in line and "are kept" in line
    assert write_count > 5 and read_result(tmp_path) == scenario.expected


def test_command_recovers_from_each_truncated_file(scenario, output_copy, capsys):
    for number, name in enumerate(list_files(output_copy)):
        data, scores = (output_copy / name).read_bytes(), (output_copy / name).with_suffix(".judge.parquet")
        kept = {item for item in list_saved_results(output_copy) if item[0] not in (output_copy / name, scores)}
        (output_copy / name).write_bytes(data[: [len(data) // 2, 0, len(data) - 3][number % 3]])
        line = run_and_get_error(
            ["report", str(output_copy), "--overwrite", "--export", str(output_copy.parent / "texts.jsonl")], capsys
        )
        if name.suffix in (".jsonl", ".parquet"):
            assert "command that" in (line or capsys.readouterr().err), name
        else:
            assert line is None and not capsys.readouterr().err, name
        assert main(scenario.command(output_copy)) == 0
        assert read_result(output_copy) == scenario.expected and kept <= list_saved_results(output_copy), name


def test_truncated_manifest_and_backup_are_rejected(scenario, output_copy, capsys):
    for file in output_copy.glob("*.json"):
        file.write_bytes(file.read_bytes()[:100])
    before = {name: (output_copy / name).read_bytes() for name in list_files(output_copy)}
    for command in (scenario.command(output_copy), ["report", str(output_copy)]):
        assert f"its {scenario.kind}.json is damaged" in run_and_get_error(command, capsys)
    assert before == {name: (output_copy / name).read_bytes() for name in list_files(output_copy)}


def test_newer_format_is_rejected_without_falling_back_to_the_backup(scenario, output_copy, capsys):
    (output_copy / f"{scenario.kind}.json").write_text('{"format": 2, "plan": "something new"}')
    before = {name: (output_copy / name).read_bytes() for name in list_files(output_copy)}
    for command in (scenario.command(output_copy), ["report", str(output_copy)]):
        assert "it has format 2, and this version reads up to 1. Upgrade" in run_and_get_error(command, capsys)
    assert before == {name: (output_copy / name).read_bytes() for name in list_files(output_copy)}


def test_a_second_command_is_refused_before_it_loads_a_model_and_the_first_finishes(
    scenario, tmp_path, monkeypatch, capsys
):
    started, resumed = FORKSERVER.Event(), FORKSERVER.Event()
    (
        first := FORKSERVER.Process(
            target=fault_injection.run_paused, args=(scenario.command(tmp_path), started, resumed)
        )
    ).start()
    try:
        while not started.wait(0.1):
            assert first.is_alive()
        monkeypatch.setattr("samplerlab.generation.loading.loader.load_model", None)
        assert "another command is writing" in run_and_get_error(scenario.command(tmp_path), capsys)
    finally:
        resumed.set()
        first.join()
    assert first.exitcode == 0 and read_result(tmp_path) == scenario.expected
