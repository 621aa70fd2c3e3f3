"""Runs and tunings on a real Ray cluster. Starting a worker takes seconds, so each test checks several behaviours."""

import json
import os
import sys
import time
from contextlib import closing
from functools import partial
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from tiny_models import save_random_model

import samplerlab as sl
from samplerlab.analysis.runs.progress import TaskCancelledError
from samplerlab.analysis.workers.pool import create_pool
from samplerlab.cli import main
from samplerlab.samplers.custom.function_stages import load_stages
from samplerlab.samplers.stage import STAGES

pytest.importorskip("ray")

PROMPTS = [{"prompt": f"prompt {number}", "reference": f"and then {number}"} for number in range(12)]
# On Ray, this stage blocks each worker until a second one has a unit, so that no test depends on which is faster.
STAGE_FILE = """
import os, signal, sys, time
from pathlib import Path
import samplerlab as sl

SEEN = Path(__file__).parent / "seen"

def wait_for_second_worker():
    context = sys.modules["ray"].get_runtime_context()
    (SEEN / str(os.getpid())).write_text(f"{context.get_node_id()} {os.environ.get('CUDA_VISIBLE_DEVICES')}")
    while len(list(SEEN.iterdir())) < 2:
        time.sleep(0.02)

@sl.stage
def odd_up(logits, tokens, by=1.0):
    if os.getpid() != DRIVER and not (SEEN / str(os.getpid())).exists():
        wait_for_second_worker()
        try:
            (SEEN.parent / "kill-requested").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        except FileNotFoundError:
            pass
    logits[1::2] += by
"""


@pytest.fixture
def stage_file(tmp_path):
    (tmp_path / "seen").mkdir()
    (tmp_path / "my_stages.py").write_text(f"DRIVER = {os.getpid()}{STAGE_FILE}")
    with patch.dict(STAGES):
        yield tmp_path / "my_stages.py"
    sys.modules.pop("my_stages", None)


def list_observed_workers(stage_file):
    return {tuple(file.read_text().split()) for file in (stage_file.parent / "seen").iterdir()}


def cancel_after_first_part(out):
    def cancel_if_saved(progress):
        if any(out.glob("parts/*.parquet")):
            raise TaskCancelledError

    return cancel_if_saved


def list_saved_parts(out):
    return {(file.name, file.stat().st_mtime_ns) for file in out.glob("parts/*")}


def assert_same_texts(run, other):
    for name in ("generations", "references"):
        actual, expected = getattr(run, name), getattr(other, name)
        columns = ["chain", "prompt", "sample", "text", "token_ids", "finish_reason"]
        assert actual[columns].to_json() == expected[columns].to_json()
        np.testing.assert_allclose(np.concatenate(actual.surprisal), np.concatenate(expected.surprisal), atol=1e-3)


def test_a_local_run_is_finished_on_two_nodes_though_a_worker_is_killed(
    cluster, tiny_model_directory, stage_file, tmp_path, monkeypatch, capfd
):
    (file := tmp_path / "prompts.json").write_text(json.dumps(PROMPTS[:8]))
    chains, out = ["odd_up(2) | top_k(2)", "top_k(2)"], tmp_path / "run"
    command = [
        "compare",
        "--model",
        tiny_model_directory,
        "--judge",
        tiny_model_directory,
        "--prompts",
        str(file),
        "--no-mauve",
    ]
    command += [
        "--stages",
        str(stage_file),
        *(f"--chain={chain}" for chain in chains),
        "--samples=48",
        "--max-tokens=4",
    ]
    assert main([*command, "--out", str(tmp_path / "local")]) == 0
    options = {"samples": 48, "max_tokens": 4, "judge": tiny_model_directory, "mauve": False}
    with pytest.raises(TaskCancelledError):
        sl.compare(tiny_model_directory, file, chains, out=out, progress=cancel_after_first_part(out), **options)
    initial_parts = list_saved_parts(out)
    (tmp_path / "kill-requested").touch()
    monkeypatch.setattr("samplerlab.generation.loading.loader.load_model", None)  # the driver needs no model
    capfd.readouterr()

    assert main([*command, "--out", str(out), "--ray", cluster.address, "--device", "cpu", "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["findings"]
    run, local = sl.open_run(out), sl.open_run(tmp_path / "local")
    assert (
        not (tmp_path / "kill-requested").exists()
        and len({node for node, *_ in list_observed_workers(stage_file)}) == 2
    )
    assert run.is_complete and initial_parts < list_saved_parts(out)
    assert_same_texts(run, local)
    np.testing.assert_allclose(run.generations.judge_surprisal, local.generations.judge_surprisal, atol=1e-3)
    devices = {name: record.device for name, record in run.manifest.model_records.items()}
    assert devices == {"tiny": "cpu and cpu through Ray", "judge: tiny": "cpu through Ray"}
    assert "ray" in run.manifest.versions and "ray" not in local.manifest.versions


def test_a_run_takes_a_worker_for_each_gpu_and_is_stopped_and_finished_locally(
    cluster, tiny_model_directory, stage_file, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    import_module("my_stages")
    stage_file.unlink()  # as on another machine
    monkeypatch.chdir(Path(tiny_model_directory).parent)
    compare = partial(sl.compare, "tiny", PROMPTS[:4], "odd_up(2)", samples=192, max_tokens=2, mauve=False)
    out, counts = tmp_path / "run", set()
    with pytest.raises(TaskCancelledError):
        compare(
            out=out,
            ray=cluster.address,
            progress=lambda p: (counts.add(p.ray_worker_count), cancel_after_first_part(out)(p)),
        )
    (one_node, first), (other_node, second) = sorted(list_observed_workers(stage_file))
    assert one_node == other_node and (first, second) == ("0", "1") and {0, 2} <= counts
    initial_parts = list_saved_parts(out)
    assert (
        not sl.open_run(out).is_complete and sl.open_run(out).manifest.model_records["tiny"].device == "cpu through Ray"
    )
    run = compare(out=out)
    assert (
        initial_parts < list_saved_parts(out) and run.manifest.model_records["tiny"].device == "cpu through Ray and cpu"
    )
    assert_same_texts(run, compare())


GATED_STAGE_FILE = """
import os, signal, time
from pathlib import Path
import samplerlab as sl

DIRECTORY = Path(__file__).parent

@sl.stage
def gated(logits, tokens):
    logits[0] = 4  # the EOS token, so that texts end at varying lengths
    if os.getpid() != DRIVER and len(tokens) == 23:
        (DIRECTORY / "blocked").touch()
        while not (DIRECTORY / "released").exists():
            time.sleep(0.02)
        if (DIRECTORY / "kill-requested").exists():
            (DIRECTORY / "kill-requested").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
    if os.getpid() != DRIVER:
        with (DIRECTORY / "lengths").open("a") as lengths:
            print(len(tokens), file=lengths)
"""


@pytest.mark.parametrize("event", ["ctrl-c", "worker lost"])
@patch.dict(STAGES)
def test_a_batch_continues_from_its_checkpoint_with_its_pinned_date(event, cluster, tmp_path):
    """Each prompt is rendered as 11 tokens, and the worker blocks when its texts have 12 more."""
    (tmp_path / "gated.py").write_text(f"DRIVER = {os.getpid()}{GATED_STAGE_FILE}")
    load_stages(tmp_path / "gated.py")
    model = save_random_model(tmp_path / "model")
    (tmp_path / "model" / "chat_template.jinja").write_text("{{ strftime_now('%Y-%m-%d') }}{{ messages[0].content }}")
    compare = partial(sl.compare, model, ["a", "b"], "gated", samples=16, max_tokens=20, device="cpu")
    expected, out = compare(template_date="2001-02-03"), tmp_path / "run"
    on_ray = partial(compare, out=out, ray=cluster.address, template_date="2001-02-03")
    short_count = int((expected.generations.token_ids.map(len) <= 12).sum())
    assert 0 < short_count < 32

    def stop_when_blocked(progress):
        if (tmp_path / "blocked").exists():
            raise KeyboardInterrupt

    def kill_worker_once_saved(progress):
        is_blocked = (tmp_path / "blocked").exists() and not (tmp_path / "released").exists()
        if is_blocked and set(sl.open_run(out).drafts.token_ids.map(len)) == {12}:
            (tmp_path / "lengths").unlink()
            (tmp_path / "kill-requested").touch()
            (tmp_path / "released").touch()

    if event == "worker lost":
        run = on_ray(progress=kill_worker_once_saved)
        assert min(map(int, (tmp_path / "lengths").read_text().split())) == 23  # no earlier token was sampled again
    else:
        with pytest.raises(KeyboardInterrupt):
            on_ray(progress=stop_when_blocked)
        stopped = sl.open_run(out)
        assert (len(stopped.generations), len(stopped.drafts)) == (short_count, 32 - short_count)
        run = compare(out=out)
    assert run.generations.text.equals(expected.generations.text)


def test_a_tuning_reaches_the_same_answer(cluster, tiny_model_directory, monkeypatch):
    model = sl.load_model(tiny_model_directory, device="cpu")
    options = {"goal": "references", "samples": 40, "max_tokens": 2, "budget": 3600, "families": ["top_k"]}
    local = sl.tune(model, PROMPTS, **options)
    monkeypatch.setattr(model, "client", None)  # the workers load it again from its directory
    distributed = sl.tune(model, PROMPTS, ray=cluster.address, device="cpu", **options)
    assert distributed.findings == local.findings and distributed.record.log_entropies == pytest.approx(
        local.record.log_entropies, abs=1e-4
    )
    tried = [
        [(t.chain, [item.texts for item in t.measurements]) for t in one.record.trials] for one in (distributed, local)
    ]
    assert tried[0] == tried[1]
    assert_same_texts(distributed.confirmation, local.confirmation)
    assert distributed.record.model_records["tiny"].device == "cpu through Ray"


def test_a_units_progress_arrives_and_workers_that_differ_or_fail_are_named(
    cluster, tiny_model_directory, tmp_path, monkeypatch
):
    from samplerlab.analysis.workers import ray_pool

    def assert_rejected(reason, unit=lambda worker, on_progress: time.sleep(10**4)):
        with pytest.raises(ValueError, match=reason):
            pool.run_unit(unit, lambda fraction: None)

    def wait_until_progress_arrives(worker, on_progress):
        on_progress(0.5)
        while not (tmp_path / "0.5").exists():
            time.sleep(0.02)
        return "seen"

    local_versions = ray_pool.get_software_versions()
    with closing(create_pool(cluster.address, "cpu", None)) as pool:
        assert pool.run_unit(wait_until_progress_arrives, lambda fraction: (tmp_path / str(fraction)).touch()) == "seen"
        assert_rejected("^invalid literal", lambda worker, on_progress: int("x"))
        pool.set_model("/no/such/model")
        assert_rejected("worker at 127.0.0.1 cannot be used: model '/no/such/model' cannot be loaded")
        monkeypatch.setattr(ray_pool, "get_local_revision", lambda name: "local-other")
        pool.set_model(tiny_model_directory)
        assert_rejected("and this machine has revision local-other")
        monkeypatch.undo()
        pool.set_model("lab/tiny")
        assert_rejected(r"worker at 127.0.0.1 has lab/tiny at revision (a{40}.*b{40}|b{40}.*a{40})")
        monkeypatch.setattr(ray_pool, "get_software_versions", lambda: local_versions | {"torch": "1.0"})
        pool.set_model(None)
        assert_rejected(f"cannot be used: it has torch {local_versions['torch']}, and this machine has 1.0")
        monkeypatch.undo()
        monkeypatch.setattr(ray_pool, "_MAX_ATTEMPTS", 1)
        assert_rejected("a worker was lost 1 time on the same work unit", lambda worker, on_progress: os._exit(1))
