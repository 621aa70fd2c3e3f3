"""The ways to name a GGUF model, and the errors of loading one."""

import json
import shutil

import pytest
from mock_hub import MockRepository
from ollama_server import run_ollama
from tiny_gguf import write_tiny_gguf

import samplerlab as sl
from samplerlab.analysis.runs.identity import get_local_revision, get_public_name
from samplerlab.generation.backends import llama_cpp_loader
from samplerlab.generation.loading.gguf_files import is_gguf_name, resolve_gguf_file
from samplerlab.pages.state import model_list

NAME = "someone/tiny-GGUF"
SPLIT_NAMES = [f"Q8_0/tiny-Q8_0-0000{index}-of-00002.gguf" for index in (1, 2)]
FILE_NAMES = [
    *SPLIT_NAMES,
    *(f"tiny-{tag}.gguf" for tag in ("Q4_K_M", "Q4_K_S", "UD-Q4_K_M", "BF16", "Q2_K", "Q2_K_L")),
    "tiny.f16.gguf",
    "mmproj-F16.gguf",
]
requires_llama_cpp = pytest.mark.skipif(not llama_cpp_loader.find_spec("cyllama"), reason="needs the gguf extra")


@pytest.fixture
def hub(empty_hub):
    files = {name: b"GGUF" + name.encode() for name in FILE_NAMES}
    empty_hub.repositories[NAME] = MockRepository(files, revisions={"v1": {"tiny-Q4_K_M.gguf": b"GGUFold"}})
    return empty_hub


@pytest.fixture(autouse=True)
def ollama_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "models"))
    return tmp_path / "models"


def read_content(name):
    assert is_gguf_name(name)
    return resolve_gguf_file(name, None).read_bytes().removeprefix(b"GGUF").decode()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (f"{NAME}:Q4_K_M", ["tiny-Q4_K_M.gguf"]),
        (f"hf.co/{NAME}:ud-q4_k_m", ["tiny-UD-Q4_K_M.gguf"]),
        (f"{NAME}:F16", ["tiny.f16.gguf"]),
        (f"{NAME}:Q2_K", ["tiny-Q2_K.gguf"]),
        (f"{NAME}:Q8_0", SPLIT_NAMES),
        (f"{NAME}/{SPLIT_NAMES[1]}", SPLIT_NAMES),
        (f"https://huggingface.co/{NAME}/blob/main/tiny-BF16.gguf", ["tiny-BF16.gguf"]),
    ],
)
def test_only_the_named_files_are_downloaded_and_then_found_offline(hub, name, expected):
    assert read_content(name) == expected[0]
    hub.repositories.clear()
    assert read_content(name) == expected[0]
    assert [file_name for file_name, _ in hub.file_requests] == expected


def test_a_cached_file_with_a_longer_tag_is_not_taken_for_another(hub):
    read_content(f"{NAME}:UD-Q4_K_M")
    assert read_content(f"{NAME}:Q4_K_M") == "tiny-Q4_K_M.gguf"


def test_a_revision_pins_the_file(hub):
    for name in (f"{NAME}:Q4_K_M@v1", f"{NAME}/tiny-Q4_K_M.gguf@v1", f"{NAME}@v1/tiny-Q4_K_M.gguf"):
        assert read_content(name) == "old"


def test_a_missing_quantization_lists_the_files(hub):
    with pytest.raises(ValueError, match=r"no file Q4_K\. .*tiny-Q4_K_M\.gguf, tiny-Q4_K_S\.gguf"):
        read_content(f"{NAME}:Q4_K")
    with pytest.raises(ValueError, match=f"such as {NAME}/tiny-Q4_K_M.gguf"):
        sl.load_model(NAME)
    assert not hub.file_requests


@pytest.mark.parametrize("name", ["gpt2", "owner/model@v1", "http://127.0.0.1:8080/v1#a.gguf", "localhost:8080", ""])
def test_other_names_are_left_to_other_loaders(name):
    assert not is_gguf_name(name)


def test_ollama_names_are_matched_as_ollama_does(ollama_directory):
    for index, manifest in enumerate(["registry.ollama.ai/library/tiny/latest", "hf.co/someone/tiny-GGUF/Q4_K_M"]):
        layer = {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{str(index) * 64}"}
        files = {
            f"manifests/{manifest}": json.dumps({"layers": [layer]}),
            f"blobs/sha256-{str(index) * 64}": f"GGUF{index}",
        }
        for name, content in files.items():
            (ollama_directory / name).parent.mkdir(parents=True, exist_ok=True)
            (ollama_directory / name).write_text(content)
    (ollama_directory / "manifests/registry.ollama.ai/library/tiny/damaged").write_text("{")
    names = ["ollama://tiny", "ollama:Tiny", "tiny:latest", f"hf.co/{NAME}:Q4_K_M"]
    assert list(map(read_content, names)) == ["0", "0", "0", "1"]
    assert "ollama://tiny:latest" in model_list.list_suggested_names()
    with pytest.raises(ValueError, match=r"ollama pull tiny:8b`\. It has .*tiny:latest"):
        read_content("tiny:8b")


@requires_llama_cpp
@pytest.mark.engine("ollama")
def test_a_run_on_an_ollama_model_resumes_only_with_the_same_weights(tmp_path):
    def run_comparison():
        return sl.compare("ollama://tiny", ["the cat"], ["greedy"], samples=1, max_tokens=4, out=tmp_path / "run")

    path = write_tiny_gguf(tmp_path / "tiny.gguf")
    with run_ollama(tmp_path) as ollama:
        ollama.create_model("tiny", path)
        [expected] = sl.generate(sl.load_model(path), "the cat", "greedy", max_tokens=4)
        assert [run_comparison().generations.text.tolist() for _ in range(2)] == [[expected.text]] * 2
        ollama.create_model("tiny", write_tiny_gguf(tmp_path / "other.gguf", "linear_rope"))
    with pytest.raises(ValueError, match="sha256-"):
        run_comparison()


@requires_llama_cpp
@pytest.mark.slow
def test_split_files_load_as_one_model_and_all_identify_it(tmp_path):
    (directory := tmp_path / "split").mkdir()
    write_tiny_gguf(directory / "tiny.gguf", split_max_tensors=8)
    first, second, last = sorted(directory.iterdir())
    expected = sl.load_model(write_tiny_gguf(tmp_path / "whole.gguf")).logits("the cat")
    assert sl.load_model(second).logits("the cat").equal(expected)
    assert resolve_gguf_file(str(directory), None) == first
    revision = get_local_revision(first)
    assert get_local_revision(directory) == revision
    last.write_bytes(last.read_bytes()[:-8] + bytes(8))
    assert get_local_revision(first) != revision
    last.unlink()
    with pytest.raises(ValueError, match=f"{last.name} is missing"):
        sl.load_model(first)


@requires_llama_cpp
@pytest.mark.slow
@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda content: b"<html>", "not in GGUF format"),
        (lambda content: content[:100], r"llama\.cpp reports: .*read"),
        (lambda content: content[:30_000], "corrupted or incomplete"),
        (lambda content: content.replace(b"llama", b"other", 1), "unknown model architecture: 'other'"),
    ],
)
def test_a_damaged_file_is_rejected_with_the_reason(tmp_path, transform, message):
    path = write_tiny_gguf(tmp_path / "tiny.gguf")
    path.write_bytes(transform(path.read_bytes()))
    with pytest.raises(ValueError, match=rf"tiny\.gguf' cannot be loaded: .*{message}"):
        sl.load_model(path)


@requires_llama_cpp
def test_a_directory_with_several_models_lists_them(tmp_path):
    shutil.copy(write_tiny_gguf(tmp_path / "a.gguf"), tmp_path / "b.gguf")
    with pytest.raises(ValueError, match=r"Name one file: a\.gguf, b\.gguf"):
        sl.load_model(tmp_path)


def test_without_the_extra_the_install_command_is_given_before_any_download(hub, monkeypatch):
    monkeypatch.setattr(llama_cpp_loader, "find_spec", lambda name: None)
    with pytest.raises(ValueError, match=r"pip install \"\.\[gguf\]\""):
        sl.load_model(f"{NAME}:Q4_K_M")
    assert not hub.file_requests


def test_symlink_into_the_hub_cache_keeps_its_name_and_commit(tmp_path):
    repository = tmp_path / "models--owner--model"
    for name in ("blobs", "snapshots/c0ffee"):
        (repository / name).mkdir(parents=True)
    (blob := repository / "blobs/9f3a77").write_bytes(b"GGUF")
    (path := repository / "snapshots/c0ffee/model-Q4_K_M.gguf").symlink_to(blob)
    assert (get_public_name(str(path)), get_local_revision(path)) == ("model-Q4_K_M.gguf", "c0ffee")


def test_file_in_another_directory_named_snapshots_is_hashed(tmp_path):
    (tmp_path / "snapshots").mkdir()
    (path := tmp_path / "snapshots/model.gguf").write_bytes(b"GGUF first")
    revision = get_local_revision(path)
    path.write_bytes(b"GGUF other")
    assert get_local_revision(path) != revision
