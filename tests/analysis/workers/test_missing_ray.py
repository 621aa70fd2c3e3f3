import sys
from types import SimpleNamespace

import pytest

from samplerlab.cli import main


@pytest.mark.parametrize("command", [["compare", "--chain", "greedy"], ["tune"]])
@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ((3, 14, 2), "Install Sampler Lab with its extra, samplerlab[ray]"),
        ((3, 15, 1), "no build for Python 3.15. Install samplerlab[ray] on Python 3.14"),
    ],
)
def test_without_ray_the_message_says_what_to_install(command, version, expected, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setattr("samplerlab.analysis.workers.pool.sys", SimpleNamespace(version_info=version))
    assert main([*command, "--ray", "local", "--out", str(tmp_path / "out")]) == 1
    assert expected in capsys.readouterr().err
