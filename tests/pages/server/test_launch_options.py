import os

import pytest

from samplerlab.pages.server.launch_options import list_model_sources

OLLAMA = "ollama+http://127.0.0.1:11434/v1#qwen3:8b"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (os.pathsep.join(["a/b", "c/d", "a/b"]), ["a/b", "c/d"]),
        ("localhost:8080", ["http://localhost:8080/v1"]),
        (os.pathsep.join(["a/b", OLLAMA, "http://127.0.0.1:8080"]), ["a/b", OLLAMA, "http://127.0.0.1:8080/v1"]),
        (f"{OLLAMA}\norg/repo:Q4_K_M\n", [OLLAMA, "org/repo:Q4_K_M"]),
    ],
)
def test_the_colons_in_a_model_name_do_not_split_it(monkeypatch, value, expected):
    monkeypatch.setenv("SAMPLERLAB_MODEL", value)
    assert list_model_sources() == expected


def test_an_address_with_a_password_is_rejected_without_quoting_it(monkeypatch):
    monkeypatch.setenv("SAMPLERLAB_MODEL", "http://me:hunter2@127.0.0.1:8080/v1")
    with pytest.raises(ValueError, match="no user name") as error:
        list_model_sources()
    assert "hunter2" not in str(error.value)
