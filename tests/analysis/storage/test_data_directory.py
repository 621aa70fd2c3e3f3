"""Only its owner can access the data directory, and permissions elsewhere are unchanged."""

import stat

from samplerlab.analysis.presets import store
from samplerlab.analysis.storage.data_directory import get_data_directory


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_new_data_directory_and_its_files_are_private(tmp_path, monkeypatch):
    tmp_path.chmod(0o755)
    monkeypatch.setenv("SAMPLERLAB_HOME", str(root := tmp_path / "data"))
    store.save_preset("mine", "lab/tiny", "top_k(7)")
    assert {(path.is_dir(), get_mode(path)) for path in root.glob("**")} == {(True, 0o700), (False, 0o600)}
    assert get_mode(tmp_path) == 0o755


def test_a_shared_directory_other_files_and_link_targets_keep_their_modes(tmp_path, monkeypatch):
    (tmp_path / "runs").mkdir()
    for path in (output := tmp_path / "runs" / "texts", model := tmp_path / "model.gguf"):
        path.touch()
        path.chmod(0o644)
    (tmp_path / "runs" / "link").symlink_to(model)
    tmp_path.chmod(0o1777)
    monkeypatch.setenv("SAMPLERLAB_HOME", str(tmp_path))
    assert get_data_directory() == tmp_path
    assert list(map(get_mode, (tmp_path, model, output.parent, output))) == [0o1777, 0o644, 0o700, 0o600]
