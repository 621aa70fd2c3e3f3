"""The set-up behind `make run`, and the versions that the project states."""

import json
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


@pytest.fixture
def create_environment(monkeypatch):
    monkeypatch.setattr("venv.EnvBuilder._setup_pip", lambda *_: None)  # installing pip takes seconds
    return runpy.run_path(str(ROOT / "scripts" / "create_environment.py"))["create_environment"]


@pytest.mark.slow
def test_an_environment_of_this_python_is_kept(create_environment, tmp_path):
    create_environment(tmp_path)
    (stamp := tmp_path / "runnable").touch()
    create_environment(tmp_path)
    assert stamp.exists()


@pytest.mark.slow
@pytest.mark.parametrize("interpreter", ["#!/bin/sh\necho /usr 3.11.2", "#!/removed/python3.11"])
def test_an_environment_of_another_python_is_rebuilt(create_environment, tmp_path, interpreter):
    create_environment(tmp_path)
    (stamp := tmp_path / "runnable").touch()
    (python := tmp_path / "bin" / "python").unlink()
    python.write_text(interpreter)
    python.chmod(0o755)
    create_environment(tmp_path)
    assert not stamp.exists()
    assert subprocess.check_output([python, "-c", "import sys; print(sys.version)"], text=True).strip() == sys.version


@pytest.mark.slow
def test_a_directory_that_is_not_an_environment_is_not_cleared(create_environment, tmp_path):
    (notes := tmp_path / "notes.txt").touch()
    with pytest.raises(SystemExit, match="not a virtual environment"):
        create_environment(tmp_path)
    assert notes.exists()


def test_an_old_python_exits_with_a_one_line_message(create_environment, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit) as raised:
        patch.setattr(sys, "version_info", (3, 13, 9))
        create_environment(tmp_path)
    assert "needs Python 3.14 or later" in raised.value.code and "\n" not in raised.value.code


def test_the_lock_file_satisfies_every_declared_range():
    lines = [line for line in (ROOT / "requirements.txt").read_text().splitlines() if not line.startswith("#")]
    pins = {pin.name: next(iter(pin.specifier)).version for pin in map(Requirement, lines)}
    groups = [PROJECT["project"]["dependencies"], *PROJECT["project"]["optional-dependencies"].values()]
    for requirement in (Requirement(text) for group in groups for text in group):
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier, "run `make lock`"


@pytest.mark.slow
def test_modules_that_make_gpu_imports_target_python_3_12():
    program = """if True:
        import json, runpy, sys
        runpy.run_path("benchmarks/gpu.py")
        import samplerlab
        samplerlab.load_model, samplerlab.generate, samplerlab.stream
        print(json.dumps([vars(module).get("__file__") for module in list(sys.modules.values()) if module]))
    """
    files = map(Path, filter(None, json.loads(subprocess.check_output([sys.executable, "-c", program], cwd=ROOT))))
    own_files = {file.relative_to(ROOT) for file in files if file.is_relative_to(ROOT)}
    own_files = {file for file in own_files if not (ROOT / file).is_relative_to(sys.prefix)}
    targets = PROJECT["tool"]["ruff"]["per-file-target-version"]
    patterns = [pattern for pattern, version in targets.items() if version == "py312"]
    assert len(own_files) > 50
    assert [file for file in own_files if not any(map(file.full_match, patterns))] == []
