import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from tiny_models import TINY_CONFIG, create_byte_tokenizer, create_random_network

import samplerlab as sl
from samplerlab.generation.runtime import memory


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"model": "./nowhere"}, "no such directory"),
        ({"model": 5}, "model must"),
        ({"device": "gpu"}, "device"),
        ({"dtype": "int3"}, "dtype"),
        ({"revision": "v2"}, "only a model on the Hub has revisions"),
        ({"revision": 2}, "revision must be"),
        ({"model": "someone/tiny@v1", "revision": "v2"}, "already has the revision 'v1'"),
    ],
)
def test_invalid_argument_is_named(tiny_model_directory, arguments, message):
    with pytest.raises(ValueError, match=message):
        sl.load_model(**{"model": tiny_model_directory} | arguments)


def test_free_memory_is_checked_before_loading(tiny_model_directory, monkeypatch):
    monkeypatch.setattr(memory, "get_free_bytes", lambda device: 1000)
    with pytest.raises(ValueError, match=r"needs about .* free. Choose a smaller model"):
        sl.load_model(tiny_model_directory)


def test_pickled_weights_are_not_loaded(tiny_model_directory, tmp_path):
    shutil.copytree(tiny_model_directory, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save({}, tmp_path / "pytorch_model.bin")
    with pytest.raises(ValueError, match="safetensors"):
        sl.load_model(tmp_path)


def test_remote_code_is_not_run(tiny_model_directory, tmp_path):
    shutil.copytree(tiny_model_directory, tmp_path, dirs_exist_ok=True)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    with pytest.raises(ValueError, match="code is never run"):
        sl.load_model(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_non_causal_model_is_rejected():
    network = transformers.BertLMHeadModel(transformers.BertConfig(**TINY_CONFIG))
    with pytest.raises(ValueError, match="causal"):
        sl.load_model(network, tokenizer=create_byte_tokenizer())


def update_config(directory, **changes):
    (directory / "config.json").write_text(json.dumps(json.loads((directory / "config.json").read_text()) | changes))


def truncate_file(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def redirect_to_pickled_weights(directory):
    torch.save(create_random_network().state_dict(), directory / "adapter_model.bin")
    update_config(directory, transformers_weights="adapter_model.bin")


def delete_one_shard(directory):
    (directory / "model.safetensors").unlink()
    create_random_network().save_pretrained(directory, max_shard_size="50KB")
    next(directory.glob("model-00002-*")).unlink()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda directory: truncate_file(directory / "model.safetensors"),
            r"model\.safetensors is missing, damaged or truncated",
        ),
        (lambda directory: truncate_file(directory / "config.json"), r"config\.json is damaged"),
        (lambda directory: truncate_file(directory / "tokenizer.json"), "its tokenizer cannot be read"),
        (lambda directory: update_config(directory, intermediate_size=48), "do not have the shapes"),
        (redirect_to_pickled_weights, "points to other weights"),
        (delete_one_shard, r"model-00002-of-\d+\.safetensors is missing"),
    ],
)
def test_damaged_checkpoint_error_names_the_cause(tiny_model_directory, tmp_path, damage, message):
    damage(Path(shutil.copytree(tiny_model_directory, tmp_path / "model")))
    with pytest.raises(ValueError, match=message):
        sl.load_model(tmp_path / "model")


@pytest.mark.parametrize(
    "content",
    [b'{"eos_token_id": [7, 2', b"", b'{"eos_token_id": 7,}', b"[7]", b'{"eos_token_id": "<end>"}', b"\xff{}"],
)
def test_damaged_generation_config_is_rejected(tiny_model_directory, tmp_path, content):
    (Path(shutil.copytree(tiny_model_directory, tmp_path / "model")) / "generation_config.json").write_bytes(content)
    with pytest.raises(ValueError, match=r"generation_config\.json is damaged"):
        sl.load_model(tmp_path / "model")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_generation_config_is_read_in_windows_encodings(tiny_model_directory, tmp_path, encoding):
    directory = Path(shutil.copytree(tiny_model_directory, tmp_path / "model@2"))
    (directory / "generation_config.json").write_text('{\r\n"eos_token_id": [7, 9]\r\n}', encoding)
    assert sl.load_model(directory).vocab.eos_token_ids >= {7, 9}


def test_missing_tokenizer_is_an_error(tmp_path):
    create_random_network("gpt2").save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="no tokenizer"):
        sl.load_model(tmp_path)
    assert len(sl.load_model(tmp_path, tokenizer=create_byte_tokenizer()).vocab) == TINY_CONFIG["vocab_size"]
