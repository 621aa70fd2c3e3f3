"""Rules for the source tree as a whole: what the wheel contains, and how classes and markers are named."""

import ast
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from zipfile import ZipFile

import pytest

ROOT = Path(__file__).parents[1]
SUBPACKAGES = ("analysis", "generation", "pages", "samplers")


def list_files(root, directory):
    """Return the files below `root / directory`, relative to `root`, without bytecode or symlinked directories."""
    paths = (path for path in (root / directory).rglob("*") if path.is_file() and not path.name.startswith("."))
    return [path.relative_to(root) for path in paths if "__pycache__" not in path.parts]


def iter_nodes(directories, node_type):
    for path in (path for directory in directories for path in list_files(ROOT, directory) if path.suffix == ".py"):
        if "cases" not in path.parts:  # test inputs
            tree = ast.parse((ROOT / path).read_bytes())
            yield from ((path, node) for node in ast.walk(tree) if isinstance(node, node_type))


@pytest.mark.slow
@pytest.mark.parametrize("has_symlinks", [False, True], ids=["fresh clone", "after make install"])
def test_the_wheel_contains_exactly_the_source_files(has_symlinks, tmp_path):
    source = tmp_path / "source"
    for name in (*SUBPACKAGES, "samplerlab", ".streamlit"):
        shutil.copytree(ROOT / name, source / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    for name in SUBPACKAGES:
        (source / "samplerlab" / name).unlink(missing_ok=True)
        if has_symlinks:
            (source / "samplerlab" / name).symlink_to(f"../{name}")
    for name in (".streamlit/secrets.toml", "pages/new_page/__init__.py", "pages/new_page/assets/icons/icon.svg"):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).touch()
    expected = {*list_files(source, "samplerlab"), Path("samplerlab/server_settings/config.toml")}
    expected |= {"samplerlab" / path for name in SUBPACKAGES for path in list_files(source, name)}

    options = ["--quiet", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path]
    subprocess.run([sys.executable, "-m", "pip", "wheel", *options, source], check=True)
    with ZipFile(*tmp_path.glob("*.whl")) as wheel:
        assert {Path(name) for name in wheel.namelist() if ".dist-info/" not in name} == expected


@pytest.mark.slow
def test_no_two_source_classes_share_a_name():
    paths_by_name = defaultdict(list)
    for path, node in iter_nodes((*SUBPACKAGES, "samplerlab"), ast.ClassDef):
        paths_by_name[node.name.lstrip("_")].append(str(path))
    assert "Chain" in paths_by_name
    assert {name: paths for name, paths in paths_by_name.items() if len(paths) > 1} == {}


def test_every_fixture_that_implies_a_marker_exists(pytestconfig):
    conftest = pytestconfig.pluginmanager.get_plugin(str(ROOT / "tests" / "conftest.py"))
    functions = (node for _, node in iter_nodes(["tests"], ast.FunctionDef))
    fixture_names = {node.name for node in functions if "fixture" in "".join(map(ast.unparse, node.decorator_list))}
    assert conftest.MARKER_BY_FIXTURE.keys() - fixture_names == set()
