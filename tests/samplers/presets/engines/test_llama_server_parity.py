"""Checks exports and imports against a real llama-server, comparing each decode step on the server's logits."""

import json
import shlex

import pytest
from llama_server import run_llama_server
from random_presets import compute_total_variation, generate_random_chains
from tiny_gguf import write_tiny_gguf

import samplerlab as sl

pytestmark = pytest.mark.engine
TEXT = "the cat sat on the cat: yes the cat sat on the cat sat on the"
YES_OR_NO = """grammar('root ::= ("yes" | "no" | [a-f]+ " ")+')"""


@pytest.fixture(scope="module")
def server_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("llama")


@pytest.fixture(scope="module")
def model(server_directory):
    return sl.load_model(write_tiny_gguf(server_directory / "tiny.gguf"), device="cpu")


@pytest.fixture(scope="module")
def server(model, server_directory):
    with run_llama_server(server_directory, "-m", model.path) as server:
        yield server


@pytest.fixture(scope="module")
def compute_distance(model, server):
    def compute_distance(chain, sampling_server=server, **body):
        """Return the maximum total variation distance between `chain` and `sampling_server` over 5 decode steps."""
        tokens = model.encode_prompt(TEXT)
        sequence, distances = sl.Chain.parse(str(chain)).start(tokens, vocab=model.vocab), []
        for token, server_probs in sampling_server.sample_tokens(tokens, **body | {"n_predict": 5, "seed": 1}):
            logits = server.fetch_logits(tokens)
            distances.append(compute_total_variation(sequence.probs(logits), server_probs))
            sequence.accept(token, logits)
            tokens = [*tokens, token]
        return max(distances)

    return compute_distance


def is_for_newer_builds(export):
    return any(note.startswith("Older builds of llama-server") for note in export.notes)


def list_lossless_exports(form, count, vocab=None):
    exports = (
        (chain, sl.export_preset(chain, "llama.cpp", form, vocab=vocab))
        for chain in generate_random_chains("llama.cpp", count)
    )
    lossless_exports = [
        (chain, export.text) for chain, export in exports if not export.losses and not is_for_newer_builds(export)
    ]
    assert len(lossless_exports) > count / 4
    return lossless_exports


def test_lossless_requests_give_the_chains_distribution(model, compute_distance):
    distances = {
        str(chain): compute_distance(chain, **json.loads(text))
        for chain, text in list_lossless_exports("json", 150, model.vocab)
    }
    assert {chain: value for chain, value in distances.items() if value > 1e-3} == {}


def test_lossless_flags_give_the_chains_distribution(model, server_directory, compute_distance):
    for chain, text in list_lossless_exports("flags", 70):
        with run_llama_server(server_directory, "-m", model.path, *shlex.split(text)) as configured_server:
            assert compute_distance(chain, configured_server) < 1e-3, chain


def test_lossless_ini_files_give_the_chains_distribution(model, server_directory, compute_distance):
    chain = "penalties(1.2, 0.3, last_n=-1) | dry(1.5) | temperature(1.4) | top_p(0.9) | min_p(0.02) | adaptive_p(0.2)"
    export = sl.export_preset(chain, "llama.cpp", "ini")
    (server_directory / "preset.ini").write_text(f"{export.text}\n[tiny]\nmodel = {model.path}\n")
    assert export.losses == []
    with run_llama_server(server_directory, "--models-preset", server_directory / "preset.ini") as router:
        assert compute_distance(chain, router, model="tiny") < 1e-3


@pytest.mark.parametrize(
    "body",
    [
        {},
        {"temperature": 0},
        {"temperature": 1.5, "top_k": -1, "typical_p": 0.8, "repeat_penalty": 1.4, "presence_penalty": 1},
        {"samplers": ["temperature", "top_p", "typical_p", "top_p"], "typical_p": 0.3, "repeat_penalty": 2},
        {"samplers": "tmk", "temperature": 2, "min_keep": 30, "min_p": 0.3},
        {"mirostat": 2, "top_k": 2, "repeat_penalty": 2, "dynatemp_range": 0.5},
        {"mirostat": 1, "mirostat_tau": 3},
        {"adaptive_target": 0.1},
        {"repeat_penalty": 3, "repeat_last_n": 0, "logit_bias": {"133": 4}, "ignore_eos": True},
    ],
    ids=json.dumps,
)
def test_an_imported_request_is_what_the_server_runs(compute_distance, body):
    assert compute_distance(sl.import_preset(json.dumps(body), "llama.cpp").chain, **body) < 1e-3


def test_imported_flags_and_gguf_metadata_are_what_the_server_runs(server_directory, model, compute_distance):
    flags = "--samplers 'temp;nucleus;min-p' --temp 1.7 --top_p 0.8 --top-k 2"
    with run_llama_server(server_directory, "-m", model.path, *shlex.split(flags)) as configured_server:
        assert compute_distance(sl.import_preset(flags).chain, configured_server) < 1e-3
    metadata = {"temp": 1.3, "top_k": 25, "penalty_repeat": 1.5, "sequence": "penalties;temperature;top_k;top_p"}
    path = write_tiny_gguf(server_directory / "recommends.gguf", **metadata)
    with run_llama_server(server_directory, "-m", path) as configured_server:
        assert compute_distance(sl.import_preset(path).chain, configured_server) < 1e-3
    for flags in ("--top-k 9 --sampler-seq kt", "--temp 0.6 --samplers 'temperature;top_k'"):
        with run_llama_server(server_directory, "-m", path, *shlex.split(flags)) as configured_server:
            assert compute_distance(sl.import_preset(f"llama-server -m {path} {flags}").chain, configured_server) < 1e-3


@pytest.mark.parametrize(
    "chain",
    [
        "top_n_sigma(1) | typical(0.5)",
        "ban([5]) | typical(0.5)",
        "temperature(0.05) | typical(0.2) | dynamic_temperature(20, 1)",
        "top_n_sigma(1) | dynamic_temperature(1, 0.9)",
        'logit_bias({"cat": 5})',
        'dry(2, allowed=1, breakers=[" on"]) | top_n_sigma(1)',
        f"{YES_OR_NO} | top_k(300) | typical(0.5)",
    ],
)
def test_the_defects_that_are_listed_as_losses_are_real(compute_distance, chain):
    export = sl.export_preset(chain, "llama.cpp", "json")
    assert export.losses
    assert compute_distance(chain, **json.loads(export.text)) > 0.01


@pytest.mark.parametrize("chain", ["logit_bias({133: 5})", 'dry(3, allowed=1, breakers=["at"]) | temperature(3)'])
def test_the_flags_that_old_builds_ignore_have_a_note(model, server_directory, compute_distance, chain):
    export = sl.export_preset(chain, "llama.cpp", "flags")
    assert is_for_newer_builds(export) and not any("ignore" in loss for loss in export.losses)
    with run_llama_server(server_directory, "-m", model.path, *shlex.split(export.text)) as configured_server:
        if configured_server.send_request("/props")[1]["build_info"].startswith("b9222"):
            assert compute_distance(chain, configured_server) > 1e-3


@pytest.mark.parametrize(
    "chain",
    [
        "top_a(0.9)",
        "top_k(3) | mirostat_v2(9, 0.1)",
        "top_p(0.9) | top_p(0.5)",
        "penalties(frequency=3, count_prompt=false)",
        "top_k(4) | logit_bias({133: 9})",
    ],
)
def test_a_lossy_export_runs_its_reported_chain_instead(compute_distance, chain):
    export = sl.export_preset(chain, "llama.cpp", "json")
    assert len(export.losses) == 1
    assert (
        compute_distance(export.chain, **json.loads(export.text))
        < 1e-3
        < compute_distance(chain, **json.loads(export.text))
    )


def test_a_grammar_is_exact_without_truncation_and_lossy_with_it(model, server):
    """The server reports the unconstrained distribution if the grammar accepts its sample, else the constrained one."""
    tokens = model.encode_prompt(TEXT)
    logits = server.fetch_logits(tokens)

    def compare_export(chain):
        export = sl.export_preset(chain, "llama.cpp", "json")
        body = json.loads(export.text)
        allowed = sl.Chain.parse(YES_OR_NO).probs(logits, vocab=model.vocab) > 0
        [(_, unconstrained_probs)] = server.sample_tokens(tokens, **body | {"grammar": "", "n_predict": 1})
        attempts = (server.sample_tokens(tokens, **body, n_predict=1, seed=seed)[0][1] for seed in range(50))
        constrained_probs = next(probs for probs in attempts if not probs[~allowed].any())
        server_probs = unconstrained_probs * allowed + (1 - unconstrained_probs[allowed].sum()) * constrained_probs
        chain_probs = sl.Chain.parse(chain).start(tokens, vocab=model.vocab).probs(logits)
        return bool(export.losses), compute_total_variation(chain_probs, server_probs) > 1e-3

    assert compare_export(f"{YES_OR_NO} | penalties(1.3) | temperature(1.5)") == (False, False)
    assert compare_export(f"{YES_OR_NO} | top_k(60) | top_p(0.9) | temperature(3)") == (True, True)
