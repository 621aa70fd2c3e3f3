import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from samplerlab.analysis.presets import store
from samplerlab.samplers.chain import Chain
from samplerlab.samplers.stage import STAGES


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMPLERLAB_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def get_saved_chains(model=None):
    return {preset.name: str(preset.chain) for preset in store.list_presets(model)}


def test_presets_are_kept_for_their_model():
    assert store.list_presets() == []
    first = store.save_preset("calm", "a/one", "top_k(5)", "for tests")
    store.save_preset("calm", "a/two", "greedy")
    assert store.list_presets("a/one") == [first]
    with pytest.raises(ValueError, match="a/one and a/two"):
        store.remove_preset("calm")
    assert store.remove_preset("calm", "a/one") == first
    assert get_saved_chains() == {"calm": "greedy"}
    with pytest.raises(ValueError, match="no preset 'calm'"):
        store.remove_preset("calm", "a/one")


def test_a_duplicate_name_gets_a_suffix_unless_overwritten():
    names = [store.save_preset("x", "m", chain).name for chain in ("top_k(1)", "top_k(2)", "top_k(2)", "top_k(1)")]
    assert names == ["x", "x (2)", "x (2)", "x"]
    store.save_preset("x", "m", "greedy", overwrite=True)
    assert get_saved_chains() == {"x": "greedy", "x (2)": "top_k(2)"}


def test_concurrent_saves_are_all_stored():
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda k: store.save_preset("x", "m", f"top_k({k})"), range(1, 7)))
    assert sorted(get_saved_chains().values()) == [f"top_k({k})" for k in range(1, 7)]


@pytest.mark.parametrize("name", ["../up", "a/b", "C:\\x", "..", "CON", "é" * 80])
def test_a_name_never_becomes_a_path(data_directory, name):
    store.save_preset(name, "../model", "greedy")
    assert [path.parent for path in data_directory.parent.rglob("*.json")] == [data_directory / "presets"]
    assert list(get_saved_chains("../model")) == [name]


@pytest.mark.parametrize("name", ["", "  ", "a\0b", "x" * 81, "\ud800", None])
def test_an_invalid_name_is_rejected(name):
    with pytest.raises(ValueError, match="name"):
        store.save_preset(name, "m", "greedy")


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: "{", "was skipped"),
        (lambda data: "[" * 100_000, "was skipped"),
        (lambda data: json.dumps(data | {"format": 2}), "newer"),
        (lambda data: json.dumps(data | {"chain": "top_q(1)"}), "top_q"),
        (lambda data: json.dumps(data | {"note": 3}), "note"),
    ],
)
def test_a_corrupt_file_is_reported_and_does_not_affect_other_presets(data_directory, corrupt, message):
    store.save_preset("example", "m", "greedy")
    [path] = (data_directory / "presets").glob("*.json")
    path.write_text(corrupt_text := corrupt(json.loads(path.read_text())))
    store.save_preset("example", "m", "top_k(2)")
    [error] = store.list_read_errors()
    assert message in error and path.name in error
    assert (get_saved_chains(), path.read_text()) == ({"example (2)": "top_k(2)"}, corrupt_text)


def test_a_chain_too_long_to_read_back_is_not_saved(data_directory):
    with pytest.raises(ValueError, match="the limit is"):
        store.save_preset("long", "m", Chain([STAGES["logit_bias"](dict.fromkeys(range(25000), -1.25))]))
    assert not store.list_presets() and not store.list_read_errors()


def test_relative_and_absolute_paths_identify_the_same_model(tmp_path, monkeypatch):
    (tmp_path / "mine").mkdir()
    monkeypatch.chdir(tmp_path)
    store.save_preset("calm", "./mine", "greedy")
    assert get_saved_chains("mine") == {"calm": "greedy"}
    assert (
        store.save_preset("calm", "mine", "greedy") == store.find_preset("calm", "./mine")
        and len(store.list_presets()) == 1
    )
    monkeypatch.chdir(tmp_path / "mine")
    assert get_saved_chains(str(tmp_path / "mine")) == {"calm": "greedy"}
