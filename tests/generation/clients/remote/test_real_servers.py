"""The remote client against llama-server and Ollama, with a tiny model."""

import json
import math
import socket
import threading
from contextlib import ExitStack, contextmanager

import gguf
import numpy as np
import pytest
import tiny_gguf
from llama_server import run_llama_server
from ollama_server import run_ollama
from tiny_gguf import CONTEXT_LENGTH, write_tiny_gguf

import samplerlab as sl
from samplerlab.analysis.storage.document import IdentityMismatchError
from samplerlab.cli import main
from samplerlab.generation.clients.remote import retries
from samplerlab.generation.clients.remote.client import RemoteClient
from samplerlab.generation.schemas.errors import ApiKeyError, ModelChangedError, ServerError

pytestmark = pytest.mark.engine("llama-server")
TEXT = "the cat sat on the"
RUN_ARGUMENTS = (["the cat", "a cat sat", "yes no"], ["top_k(20) | temperature(0.7)", "min_p(0.1)"])
RUN_OPTIONS = {"samples": 2, "max_tokens": 8, "chat": False}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("servers")
    write_tiny_gguf(directory / "tiny.gguf")
    return directory


@pytest.fixture(scope="module")
def llama(directory):
    with run_llama_server(directory, "-m", directory / "tiny.gguf") as server:
        yield server


@pytest.fixture(scope="module")
def ollama(directory):
    with run_ollama(directory) as server:
        server.address = server.create_model("tiny", directory / "tiny.gguf", "PARAMETER top_k 1\nPARAMETER min_p 0.9")
        yield server


@pytest.fixture(scope="module", params=["llama.cpp", pytest.param("ollama", marks=pytest.mark.engine("ollama"))])
def model(request, llama):
    model = sl.load_model(
        request.getfixturevalue("ollama").address if request.param == "ollama" else f"127.0.0.1:{llama.port}"
    )
    assert (model.client.adapter.engine, model.client.logprobs_stage) == (request.param, "raw")
    return model


def tokenize_prompt(llama):
    return llama.send_request("/tokenize", {"content": TEXT, "add_special": True})[1]["tokens"]


@contextmanager
def call_before_text(number, action, monkeypatch):
    """Call `action` when the client is about to request its text `number`. Yield the list of finished replies."""
    replies, fetch_completion = [], RemoteClient.fetch_completion

    def fetch_and_count(client, *arguments, **options):
        if len(replies) == number - 1:
            action()
        replies.append(fetch_completion(client, *arguments, **options))
        return replies[-1]

    with monkeypatch.context() as patch:
        patch.setattr(RemoteClient, "fetch_completion", fetch_and_count)
        patch.setattr(retries, "MAX_DELAY_SECONDS", 0.1)
        yield replies


class RestartableLlamaServer(ExitStack):
    def __init__(self, directory):
        super().__init__()
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.directory, self.port = directory, listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    def start_process(self, path):
        self.enter_context(run_llama_server(self.directory, "-m", path, "--no-cache-prompt", port=self.port))


def test_token_figures_match_the_full_distribution(model, llama):
    logits = llama.fetch_logits(tokenize_prompt(llama)).astype(np.float64)
    probabilities = np.sort(np.exp(logits - np.logaddexp.reduce(logits)))[::-1]
    step = sl.generate(model, TEXT, "greedy", max_tokens=1, chat=False)[0].steps.iloc[0]
    assert (step["rank"], step["surprisal"]) == (1, pytest.approx(-math.log2(probabilities[0]), abs=0.02))
    assert step["unseen_mass"] == pytest.approx(probabilities[20:].sum(), abs=0.005)


def test_chain_replaces_the_servers_defaults(model):
    completions = sl.generate(model, TEXT, "top_k(3)", n=40, max_tokens=1, chat=False)
    assert {completion.records["rank"][0] for completion in completions} == {1, 2, 3}
    repeated = sl.generate(model, TEXT, "top_k(3)", n=5, max_tokens=1, chat=False)
    assert [completion.text for completion in repeated] == [completion.text for completion in completions[:5]]


def test_stop_string_and_limits(model):
    [whole] = sl.generate(model, TEXT, "greedy", max_tokens=8, chat=False)
    stop = whole.text[-4:-1]
    [stopped] = sl.generate(model, TEXT, "greedy", max_tokens=8, chat=False, stop=stop)
    assert (stopped.text, stopped.finish_reason) == (whole.text.partition(stop)[0], "stop")
    assert (whole.finish_reason, whole.usage.output_tokens, len(whole.token_ids)) == ("length", 8, 8)
    with pytest.raises(ValueError, match="context"):
        sl.generate(model, "x y " * CONTEXT_LENGTH, "greedy", chat=False)


def test_command_line_generates_and_counts_tokens(model, capsys):
    [expected] = sl.generate(model, TEXT, "greedy", max_tokens=4, chat=False)
    assert (
        main(["generate", TEXT, "--model", model.name, "--chain", "greedy", "--max-tokens", "4", "--no-chat", "--json"])
        == 0
    )
    output = capsys.readouterr()
    assert json.loads(output.out)[0]["text"] == expected.text
    assert f"runs on {model.client.adapter.title}" in output.err
    assert f"counted {expected.usage.prompt_tokens} prompt and 4 output tokens" in output.err


def test_llama_server_gives_token_ids_and_the_whole_vocabulary(llama):
    model = sl.load_model(f"http://127.0.0.1:{llama.port}/v1")
    assert not model.has_chat_template  # the server reports its ChatML fallback
    assert model.encode_prompt(TEXT) == model.encode_prompt("<s>" + TEXT) == tokenize_prompt(llama)
    [completion] = sl.generate(model, TEXT, 'logit_bias({"cat": 50})', max_tokens=2)
    assert completion.token_ids == [tiny_gguf.PIECES.index("▁cat")] * 2
    assert model.fetch_next_token(TEXT, len(tiny_gguf.PIECES)).unseen_mass < 1e-5


def test_llama_server_router_serves_the_named_model(llama, directory, tmp_path):
    for name in ("first", "second"):
        write_tiny_gguf(tmp_path / f"{name}.gguf")
    [expected] = sl.generate(sl.load_model(f"127.0.0.1:{llama.port}"), TEXT, "greedy", max_tokens=3)
    with run_llama_server(directory, "--models-dir", tmp_path) as router:
        model = sl.load_model(f"127.0.0.1:{router.port}#second")
        assert sl.generate(model, TEXT, "greedy", max_tokens=3)[0].token_ids == expected.token_ids
    assert (model.client.adapter.engine, model.client.adapter.model_ids) == ("llama.cpp", ("first", "second"))


def test_output_that_is_not_utf8_is_kept(tmp_path, monkeypatch):
    token_id = tiny_gguf.PIECES.index("<0x01>")
    monkeypatch.setattr(tiny_gguf, "PIECES", [piece.replace("<0x01>", "<0xA1>") for piece in tiny_gguf.PIECES])
    with run_llama_server(tmp_path, "-m", write_tiny_gguf(tmp_path / "bytes.gguf"), "--api-key", "secret") as server:
        with pytest.raises(ApiKeyError):
            sl.load_model(f"127.0.0.1:{server.port}")
        model = sl.load_model(f"127.0.0.1:{server.port}", api_key="secret")
        [completion] = sl.generate(model, TEXT, f"logit_bias({{{token_id}: 50}})", max_tokens=2)
    assert (completion.text, completion.token_ids) == ("\ufffd\ufffd", [token_id] * 2)


def test_run_outlives_a_killed_llama_server(directory, tmp_path, monkeypatch):
    with RestartableLlamaServer(tmp_path) as server:
        server.start_process(directory / "tiny.gguf")
        expected = sl.compare(server.url, *RUN_ARGUMENTS, **RUN_OPTIONS)
        restart = threading.Timer(0.3, server.start_process, [directory / "tiny.gguf"])
        with call_before_text(6, lambda: (server.close(), restart.start()), monkeypatch) as replies:
            run = sl.compare(server.url, *RUN_ARGUMENTS, **RUN_OPTIONS)
        restart.join()
    assert len(replies) == 12
    assert run.generations["text"].tolist() == expected.generations["text"].tolist()


def test_run_stops_for_another_model_and_resumes_with_its_own(directory, tmp_path, monkeypatch):
    other_path = write_tiny_gguf(tmp_path / "tiny.gguf")  # of the same name and size
    for tensor in gguf.GGUFReader(other_path, "r+").tensors:
        if tensor.name == "output.weight":
            tensor.data[:] = -tensor.data
    options = RUN_OPTIONS | {"out": tmp_path / "run"}
    with RestartableLlamaServer(tmp_path) as server:
        server.start_process(directory / "tiny.gguf")
        restart = threading.Timer(0.3, server.start_process, [other_path])
        with (
            call_before_text(6, lambda: (server.close(), restart.start()), monkeypatch),
            pytest.raises(ModelChangedError),
        ):
            sl.compare(server.url, *RUN_ARGUMENTS, **options)
        restart.join()
        with pytest.raises(IdentityMismatchError, match="another model"):
            sl.compare(server.url, *RUN_ARGUMENTS, **options)
        server.close()
        server.start_process(directory / "tiny.gguf")
        with call_before_text(0, None, monkeypatch) as replies:
            assert sl.compare(server.url, *RUN_ARGUMENTS, **options).is_complete
    assert len(replies) == 12 - 5


@pytest.mark.engine("ollama")
def test_run_outlives_a_killed_ollama_and_stops_for_a_replaced_model(ollama, directory, monkeypatch):
    model = sl.load_model(ollama.create_model("replaced", directory / "tiny.gguf"), concurrency=1)
    restart = threading.Timer(0.3, ollama.start_process)
    with call_before_text(6, lambda: (ollama.stop_process(), restart.start()), monkeypatch) as replies:
        assert sl.compare(model, *RUN_ARGUMENTS, **RUN_OPTIONS).is_complete
    restart.join()
    assert len(replies) == 12
    ollama.create_model("replaced", directory / "tiny.gguf", "SYSTEM other")
    with pytest.raises(ModelChangedError):
        sl.generate(model, TEXT, "greedy")
    with pytest.raises(ServerError, match="has 2 models"):
        sl.load_model(ollama.url)
