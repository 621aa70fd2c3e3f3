"""A run of one model in several precisions measures how far the distributions move."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import entropy
from tiny_gguf import HIDDEN_SIZE, LAYER_COUNT, quantize_gguf, write_tiny_gguf
from tiny_models import create_random_model
from transformers import AutoModelForCausalLM

import samplerlab as sl
from samplerlab.analysis.quantization.references import get_table_path
from samplerlab.cli import main

pytestmark = pytest.mark.slow
CHAINS = ["temperature(1)", "top_k(3) | temperature(0.5)", "greedy", "mirostat_v2(tau=3)"]
PROMPTS = ["the cat sat", "yes on the", "no cat"]
OPTIONS = {"samples": 1, "max_tokens": 40, "min_tokens": 40}


def get_row(run, model, metric, chain=None):
    frame = run.quantization
    [row] = frame[
        (frame.model == model) & (frame.metric == metric) & (frame.chain.fillna("") == (chain or ""))
    ].to_dict("records")
    return row


@pytest.fixture(scope="module")
def gguf_paths(tmp_path_factory):
    path = write_tiny_gguf(tmp_path_factory.mktemp("gguf") / "tiny.gguf", hidden_size=256)
    return [quantize_gguf(path, "Q4_K_M"), path, quantize_gguf(path, "Q8_0")]


@pytest.fixture(scope="module")
def run_directory(gguf_paths, tmp_path_factory):
    sl.compare(gguf_paths, PROMPTS, CHAINS, out=(directory := tmp_path_factory.mktemp("run")), **OPTIONS)
    return directory


def test_values_equal_those_from_transformers_logits(tiny_model_directory):
    models = [sl.load_model(tiny_model_directory, device="cpu", dtype=dtype) for dtype in ("bfloat16", "float32")]
    run = sl.compare(models, PROMPTS, CHAINS[:2], **OPTIONS)
    network, rows = AutoModelForCausalLM.from_pretrained(tiny_model_directory, dtype=torch.float32), []
    for text in run.generations[run.generations.model == "tiny #2"].itertuples():
        prompt, tokens = models[1].encode_prompt(text.prompt), text.token_ids.tolist()
        with torch.no_grad():
            expected = network(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
        actual = models[0].client.compute_uncached_logits(prompt, tokens[:-1], len(tokens))
        rows.append(torch.stack([expected, actual]).double())
    logits = torch.cat(rows, 1)
    probs = logits.softmax(-1).numpy()
    third_logits = logits.sort(descending=True, stable=True).values[..., 2:3]
    chain_probs = (2 * logits).where(logits >= third_logits, -torch.inf).softmax(-1).numpy()
    expected_values = {
        ("kl_divergence", None): entropy(*probs, base=2, axis=1).mean(),
        ("top_token_agreement", None): np.equal(*probs.argmax(-1)).mean(),
        ("total_variation", None): abs(probs[0] - probs[1]).sum(-1).mean() / 2,
        ("chain_total_variation", run.plan.chains[1]): abs(chain_probs[0] - chain_probs[1]).sum(-1).mean() / 2,
    }
    for key, expected_value in expected_values.items():
        row = get_row(run, "tiny #1", *key)
        assert (row["value"], row["reference"]) == (pytest.approx(expected_value, rel=0.02), "tiny #2"), key
        assert row["token_count"] == logits.shape[1]


def test_models_of_one_precision_are_not_compared(tiny_model):
    run = sl.compare([tiny_model, create_random_model(seed=1)], PROMPTS, "top_k(5)", samples=1, max_tokens=4)
    assert run.is_complete
    assert run.quantization.empty


@pytest.mark.engine
def test_another_size_with_the_same_tokenizer_is_not_a_reference(gguf_paths, tmp_path):
    models = [write_tiny_gguf(tmp_path / "smaller.gguf"), *gguf_paths[:2]]
    run = sl.compare(models, PROMPTS[:1], "greedy", samples=1, max_tokens=4)
    assert set(zip(run.quantization.model, run.quantization.reference, strict=True)) == {
        ("tiny-Q4_K_M.gguf", "tiny.gguf")
    }


@pytest.mark.engine
def test_fewer_bits_diverge_more_and_exceed_the_floor(run_directory):
    run = sl.open_run(run_directory)
    assert set(run.quantization.reference) == {"tiny.gguf"}
    coarse, fine = (get_row(run, f"tiny-{name}.gguf", "kl_divergence") for name in ("Q4_K_M", "Q8_0"))
    assert 0 < fine["high"] < coarse["low"] < coarse["value"] < coarse["high"]
    assert 0 < coarse["floor"] < coarse["low"]
    values = {
        chain: get_row(run, "tiny-Q4_K_M.gguf", "chain_total_variation", chain)["value"] for chain in run.plan.chains
    }
    assert values["temperature(1)"] == pytest.approx(get_row(run, coarse["model"], "total_variation")["value"], 1e-3)
    assert values["greedy"] == pytest.approx(1 - get_row(run, coarse["model"], "top_token_agreement")["value"])


@pytest.mark.engine
def test_archive_shows_the_values_without_a_model(run_directory, tmp_path, capsys, monkeypatch):
    run = sl.open_run(run_directory)
    archive = run.export(tmp_path / "run.zip")
    monkeypatch.setattr("samplerlab.generation.loading.loader.load_model", None)
    assert main(["report", str(archive), "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["quantization"]
    assert [row["value"] for row in rows] == run.quantization.value.tolist()
    agreement = f"{get_row(run, 'tiny-Q4_K_M.gguf', 'top_token_agreement')['value']:.1%}"
    assert f"<td>{agreement}<small>" in (tmp_path / "run.html").read_text()
    assert main(["report", str(archive), "--overwrite"]) == 0
    assert agreement in next(line for line in capsys.readouterr().out.splitlines() if "Top-token" in line)


@pytest.mark.engine
def test_damaged_table_is_reported_and_recomputed(gguf_paths, run_directory, tmp_path):
    directory = shutil.copytree(run_directory, tmp_path / "run")
    (directory / get_table_path(0)).write_bytes(b"damaged")
    damaged_run = sl.open_run(directory)
    assert (damaged_run.is_complete, damaged_run.damaged_files) == (False, [get_table_path(0)])
    resumed_run = sl.compare(gguf_paths, PROMPTS, CHAINS, out=directory, **OPTIONS)
    assert resumed_run.quantization.equals(sl.open_run(run_directory).quantization)


def test_checkpoint_and_gguf_file_state_their_shape_alike(tiny_model_directory, tmp_path):
    config = json.loads(Path(tiny_model_directory, "config.json").read_text())
    assert sl.load_model(tiny_model_directory).network_shape == (config["num_hidden_layers"], config["hidden_size"])
    assert sl.load_model(write_tiny_gguf(tmp_path / "tiny.gguf")).network_shape == (LAYER_COUNT, HIDDEN_SIZE)
