"""Exports that list no loss are accepted by llama-server and Ollama, and pass `check_server` there."""

import shlex

import pytest
from llama_server import run_llama_server
from ollama_server import run_ollama
from random_presets import generate_random_chains
from tiny_gguf import write_tiny_gguf

import samplerlab as sl

CHAIN = "top_k(6) | top_p(0.75) | min_p(0.35) | temperature(0.4)"


@pytest.fixture(scope="module")
def gguf_path(tmp_path_factory):
    return write_tiny_gguf(tmp_path_factory.mktemp("gguf") / "tiny.gguf")


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with run_ollama(tmp_path_factory.mktemp("ollama")) as server:
        yield server


@pytest.fixture(scope="module")
def llama_server_url(gguf_path):
    with run_llama_server(gguf_path.parent, "-m", gguf_path) as server:
        yield f"http://127.0.0.1:{server.port}"


def export_without_losses(chain, engine, form, **options):
    export = sl.export_preset(chain, engine, form, **options)
    assert not export.losses
    return export.text


@pytest.mark.engine("ollama")
def test_request_passes_on_ollama(ollama, gguf_path):
    result = sl.check_server(ollama.create_model("plain", gguf_path, "PARAMETER top_k 2"), CHAIN)
    assert result.verdict == "passed", result


@pytest.mark.engine("ollama")
def test_modelfile_passes_on_ollama_and_fails_for_another_chain(ollama, gguf_path):
    chain = "top_k(4) | temperature(0.4)"
    address = ollama.create_model(
        "tuned", modelfile=export_without_losses(chain, "ollama", "modelfile", model=str(gguf_path))
    )
    result = sl.check_server(address, chain, use_server_defaults=True)
    assert result.verdict == "passed", result
    result = sl.check_server(address, "top_k(4) | min_p(0.6) | temperature(0.4)", use_server_defaults=True)
    assert result.summary == "Failed: the server ignores min_p(0.6)."


@pytest.mark.engine("ollama")
def test_random_lossless_modelfiles_are_accepted_and_fit(ollama, gguf_path):
    exports = (
        sl.export_preset(chain, "ollama", "modelfile", model=str(gguf_path))
        for chain in generate_random_chains("ollama", 60)
    )
    lossless_exports = [export for export in exports if not export.losses][:5]
    assert len(lossless_exports) == 5
    for export in lossless_exports:
        address = ollama.create_model("random", modelfile=export.text)
        result = sl.check_server(address, export.chain, use_server_defaults=True, max_draws=48)
        assert result.verdict != "failed", result


@pytest.mark.engine
@pytest.mark.parametrize(
    "chain",
    [
        CHAIN,
        "penalties(repeat=2, last_n=64) | temperature(0.4)",
        "penalties(frequency=1.5, last_n=64)",
        "logit_bias({200: 5}) | dry(2) | top_n_sigma(1.5) | xtc(0.8, 0.1) | temperature(2)",
    ],
)
def test_request_passes_on_llama_server(llama_server_url, chain):
    result = sl.check_server(llama_server_url, chain)
    assert result.verdict == "passed", result


@pytest.mark.engine
def test_flags_pass_on_llama_server_and_fail_for_another_order(gguf_path):
    chain = "temperature(0.5) | top_p(0.7)"
    flags = shlex.split(export_without_losses(chain, "llama.cpp", "flags"))
    with run_llama_server(gguf_path.parent, "-m", gguf_path, *flags) as server:
        model = sl.load_model(f"http://127.0.0.1:{server.port}")
        assert sl.check_server(model, chain, use_server_defaults=True).verdict == "passed"
        result = sl.check_server(model, "top_p(0.7) | temperature(0.5)", use_server_defaults=True)
    assert (result.verdict, result.observed_chain) == ("failed", chain)


@pytest.mark.engine
def test_honest_server_is_accused_in_at_most_1_of_20_seeds(llama_server_url):
    model = sl.load_model(llama_server_url)
    results = [sl.check_server(model, "top_p(0.5) | temperature(0.3)", seed=seed, max_draws=48) for seed in range(20)]
    assert sum(result.verdict == "failed" for result in results) <= 1
    assert all(any(item.status != "untested" for item in result.stages) for result in results)
