"""Downloads from a mock Hub into an empty cache."""

import errno
import json
import logging
import shutil
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
from huggingface_hub import constants, file_download, snapshot_download
from huggingface_hub.utils._xet_progress_reporting import XetDownloadProgressReporter
from mock_hub import COMMIT, TOKEN, MockRepository, compute_commit
from tiny_models import create_byte_tokenizer, create_random_network, save_random_model

import samplerlab as sl
from samplerlab.generation.loading import download

NAME, WEIGHTS, INDEX = "someone/tiny", "model.safetensors", "model.safetensors.index.json"


def read_files(directory):
    return {file.name: file.read_bytes() for file in Path(directory).iterdir()}


@pytest.fixture(scope="module")
def checkpoint_files(tiny_model_directory):
    return read_files(tiny_model_directory)


@pytest.fixture(scope="module")
def sharded_files(tmp_path_factory):
    create_random_network().save_pretrained(directory := tmp_path_factory.mktemp("sharded"), max_shard_size="50KB")
    create_byte_tokenizer().save_pretrained(directory)
    return read_files(directory)


@pytest.fixture
def hub(empty_hub, checkpoint_files):
    empty_hub.repositories[NAME] = MockRepository(dict(checkpoint_files))
    return empty_hub


def resolve_files(name=NAME, fractions=None):
    return download.resolve_model_files(
        name, lambda message, fraction: fractions is None or fractions.append(fraction), lambda size: None
    )


def get_requested_weights(hub):
    return [name for name, _ in hub.file_requests if name.endswith((".safetensors", ".bin", ".gguf"))]


def test_sharded_checkpoint_loads_with_monotonic_progress(hub, sharded_files, tiny_model):
    hub.repositories[NAME].files, fractions = sharded_files, []
    model = sl.load_model(NAME, device="cpu", progress=lambda message, fraction: fractions.append(fraction))
    assert model.path.name == COMMIT
    assert model.logits("Hi").tolist() == pytest.approx(tiny_model.logits("Hi").tolist(), abs=1e-4)
    fractions = [fraction for fraction in fractions if fraction is not None]
    assert fractions == sorted(fractions) and (fractions[0], fractions[-1]) == (0, 1) and len(set(fractions)) > 20


def test_progress_is_monotonic_with_xet_storage():
    counts = []
    tqdm_class = download._create_tqdm_class(counts.append)
    with XetDownloadProgressReporter(reconstruction_desc="", log_level=logging.INFO, tqdm_class=tqdm_class) as reporter:
        for written, received in ((0, 40), (10, 70), (100, 80)):
            rates = {"total_bytes_completion_rate": 1, "total_transfer_bytes_completion_rate": 1}
            sizes = {"total_bytes": 100, "total_bytes_completed": written, "total_transfer_bytes_completed": received}
            reporter.update_progress(SimpleNamespace(**rates, **sizes))
    assert counts == sorted(counts) and (counts[0], counts[-1]) == (40, 100)


def test_only_the_weights_that_are_read_are_fetched(hub, sharded_files):
    hub.repositories[NAME].files |= sharded_files | {"model.fp16.safetensors": b"1", "pytorch_model.bin": b"2"}
    assert download.list_weight_files(directory := resolve_files()) == [directory / WEIGHTS]
    assert get_requested_weights(hub) == [WEIGHTS]


@pytest.mark.parametrize(("access", "message"), [("gated", "Accept its terms"), ("private", "for a private model")])
def test_gated_or_private_model_requires_a_token(hub, monkeypatch, access, message):
    hub.repositories[NAME].access = access
    with pytest.raises(ValueError, match=message):
        resolve_files()
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert (resolve_files() / WEIGHTS).is_file()


@pytest.mark.parametrize(
    ("name", "error_response", "message"),
    [
        ("someone/else", None, "no such model"),
        ("not a name!", None, "Check the name"),
        (f"{NAME}@v2", None, "no branch called v2, and no such tag or commit"),
        (f"{NAME}@", None, "must follow the @"),
        (NAME, (404, "RevisionNotFound"), "no branch called main"),
        (NAME, (403, ""), "a token that may read it"),
        (NAME, (429, ""), r"HTTP 429\). Try again later"),
        (NAME, (503, ""), r"HTTP 503\). Try again later"),
    ],
)
def test_hub_error_message_includes_a_remedy(hub, name, error_response, message):
    hub.repositories[NAME].error_response = error_response
    with pytest.raises(ValueError, match=message):
        resolve_files(name)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pytorch_model.bin": {}, WEIGHTS: None}, "pickled weights are never loaded"),
        ({"config.json": {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}}, "code is never run"),
        ({"config.json": {"model_type": "future"}}, "does not know its model type, future"),
        ({INDEX: {"weight_map": {"a": "a.safetensors"}}, WEIGHTS: None}, "lacks a.safetensors"),
        ({INDEX: {"weight_map": {"a": "a.bin"}}, "a.bin": {}, WEIGHTS: None}, "not a list of safetensors"),
        ({"generation_config.json": [1]}, r"generation_config\.json is damaged"),
        ({"quantize_config.json": {"bits": 4, "group_size": 128}}, "quantised with GPTQ"),
        ({INDEX: {}, WEIGHTS: None}, "not a list of safetensors"),
    ],
)
def test_unsupported_model_is_rejected_before_its_weights_are_fetched(hub, checkpoint_files, changes, message):
    files = checkpoint_files | {name: json.dumps(value).encode() for name, value in changes.items()}
    hub.repositories[NAME].files = {name: body for name, body in files.items() if body != b"null"}
    with pytest.raises(ValueError, match=message):
        resolve_files()
    assert get_requested_weights(hub) == []


@pytest.mark.parametrize(
    ("settings", "label", "library"),
    [
        ({"quantization_config": {"quant_method": "awq", "bits": 4, "version": "gemm"}}, "AWQ", "gptqmodel"),
        ({"quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": 128}}, "GPTQ", "gptqmodel"),
        ({"text_config": {"quantization_config": {"quant_method": "gptq", "bits": 4}}}, "GPTQ", "gptqmodel"),
        (
            {"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": True}},
            "bitsandbytes",
            "bitsandbytes",
        ),
        ({"quantization_config": {"load_in_8bit": True}}, "bitsandbytes", "bitsandbytes"),
        ({"quantization_config": {"quant_method": "exl2", "bits": 4.25}}, "EXL2", None),
        ({"quantization": {"group_size": 64, "bits": 4}}, "MLX", None),
        ({key: {"group_size": 64, "bits": 4} for key in ("quantization", "quantization_config")}, "MLX", None),
    ],
)
def test_unsupported_quantization_is_rejected_before_the_weights_are_fetched(
    hub, checkpoint_files, settings, label, library
):
    if library and find_spec(library):
        pytest.skip(f"{library} is installed, so {label} can run")
    hub.repositories[NAME].files["config.json"] = json.dumps(
        json.loads(checkpoint_files["config.json"]) | settings
    ).encode()
    with pytest.raises(ValueError, match=f"quantised (with|for) {label}, which cannot run here.*GGUF"):
        sl.load_model(NAME)
    assert get_requested_weights(hub) == []


def test_a_format_that_transformers_dequantises_is_fetched(hub, checkpoint_files):
    settings = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
    hub.repositories[NAME].files["config.json"] = json.dumps(
        json.loads(checkpoint_files["config.json"]) | settings
    ).encode()
    assert (resolve_files() / WEIGHTS).is_file()


@pytest.mark.slow
@pytest.mark.parametrize("branch", ["v2", "refs/pr/1"])
def test_a_revision_is_pinned_by_name_or_argument_and_found_offline(hub, branch, tmp_path, monkeypatch):
    expected = sl.load_model(save_random_model(tmp_path / "other", seed=1), device="cpu")
    hub.repositories[NAME].revisions[branch] = read_files(expected.path)
    assert resolve_files().name == COMMIT
    model = sl.load_model(NAME, revision=branch, device="cpu")
    assert (model.name, model.path.name) == (f"{NAME}@{branch}", compute_commit(branch))
    assert model.logits("Hi").tolist() == expected.logits("Hi").tolist()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert (
        resolve_files(f"{NAME}@{branch}")
        == resolve_files(f"{NAME}@{compute_commit(branch)}")
        == model.path
        != resolve_files()
    )


def test_download_resumes_after_a_dropped_connection(hub, checkpoint_files):
    hub.transform_body, fractions = lambda name, body: body[:50_000], []
    assert (resolve_files(fractions=fractions) / WEIGHTS).read_bytes() == checkpoint_files[WEIGHTS]
    assert len(starts := [first for name, first in hub.file_requests if name == WEIGHTS]) == len(set(starts)) > 2
    assert fractions[1:] == sorted(fractions[1:]) and fractions[-1] == 1


def test_interrupted_download_keeps_its_finished_files(hub, sharded_files):
    hub.repositories[NAME].files = sharded_files
    last = max(name for name in sharded_files if name.endswith(".safetensors"))
    hub.transform_body = lambda name, body: b"" if name == last else body
    with pytest.raises(ValueError, match="was interrupted"):
        resolve_files()
    hub.transform_body, hub.file_requests, fractions = lambda name, body: body, [], []
    assert read_files(resolve_files(fractions=fractions)) == sharded_files
    assert hub.file_requests == [(last, 0)] and 0.5 < fractions[1] < fractions[-1] == 1


def test_model_cached_by_any_program_resolves_offline(hub, monkeypatch):
    hub.repositories["someone/other"] = MockRepository(hub.repositories[NAME].files | {"notes.txt": b"Not needed."})
    directories = [resolve_files(), Path(snapshot_download("someone/other", ignore_patterns="*.txt", endpoint=hub.url))]
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert [resolve_files(), resolve_files("someone/other")] == directories
    with pytest.raises(ValueError, match="HF_HUB_OFFLINE is set"):
        resolve_files("someone/else")


def test_unresponsive_hub_times_out(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.05)
    hub.responding_event.clear()
    with pytest.raises(ValueError, match="cannot be reached"):
        resolve_files()


def test_disk_space_is_checked_before_the_weights_are_fetched(hub, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=100_000))
    with pytest.raises(ValueError, match=r"of disk space, and 0\.1 MB is free"):
        resolve_files()
    assert get_requested_weights(hub) == []


def test_full_disk_is_not_reported_as_a_network_error(hub, monkeypatch):
    def raise_disk_full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")  # a failed write names no file

    monkeypatch.setattr(file_download, "http_get", raise_disk_full)
    with pytest.raises(ValueError, match=r"could not be saved \(No space left"):
        resolve_files()
