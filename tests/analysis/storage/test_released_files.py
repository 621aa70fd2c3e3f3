"""A run, a tuning and a preset that release 96c7140 wrote with gpt2 on Python 3.11. Never write the fixture again."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from stored_values import contains_stored_values

import samplerlab as sl
from samplerlab.analysis.presets import store
from samplerlab.cli import main


@pytest.fixture
def released_directory(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures" / "written-by-96c7140.zip", tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["run", "tuning/confirmation"])
def test_a_run_opens_with_every_stored_value(released_directory, name):
    directory = released_directory / name
    manifest = json.loads((directory / "run.json").read_text())
    stored = pq.read_table(directory / "parts" / "m0-p0-c0.parquet").to_pandas()
    run = sl.open_run(directory)
    assert run.is_complete and contains_stored_values(run.manifest.model_dump(mode="json"), manifest)
    assert run.generations[stored.columns].to_json() == stored.to_json()


def test_a_tuning_opens_with_every_stored_value(released_directory):
    record = json.loads((released_directory / "tuning" / "tuning.json").read_text())
    tuning = sl.open_tuning(released_directory / "tuning")
    assert contains_stored_values(tuning.record.model_dump(mode="json"), record)
    assert "top_p(0.34)" in tuning.findings[0]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "chain"), [("run", "beam(2)"), ("tuning", "top_p(0.34)")])
def test_the_report_is_written_again(released_directory, name, chain):
    assert main(["report", str(released_directory / name)]) == 0
    assert chain in (released_directory / name / "report.html").read_text()


def test_a_preset_opens(released_directory, monkeypatch):
    monkeypatch.setenv("SAMPLERLAB_HOME", str(released_directory / "home"))
    [preset] = store.list_presets()
    assert (preset.name, str(preset.chain)) == ("Tuned for balanced variety", "top_p(0.34)")
    assert preset.note.startswith("No clear winner.") and preset.saved_at == "2027-01-07T21:09:02+00:00"


def test_a_seeded_comparison_still_gives_the_stored_texts(released_directory, gpt2):
    stored = sl.open_run(released_directory / "run")
    run = sl.compare(gpt2, stored.prompts, stored.plan.chains, samples=2, max_tokens=12, seed=1, mauve=False)
    assert run.generations.text.tolist() == stored.generations.text.tolist()
