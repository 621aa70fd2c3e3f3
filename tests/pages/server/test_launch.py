"""Each launch method, with an empty home directory and a deep link as the first request."""

import http.client
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import psutil
import pytest
from browser_app import fill_and_submit, read_figure_traces, run_app
from playwright.sync_api import expect

ROOT = Path(__file__).parents[3]
STAGE = '''
import samplerlab as sl

@sl.token_filter
def low_ids(token_id, below=sl.integer("The lowest id to remove.", 1, 257, default=100)):
    """Keep only the low ids."""
    return token_id < below
'''


@pytest.fixture(scope="module")
def wheel_python(tmp_path_factory):
    """Return a command and environment that run Python with the built wheel, and without the editable install."""
    directory = tmp_path_factory.mktemp("wheel")
    ignore = shutil.ignore_patterns(".git", ".*env", ".*cache", "__pycache__", "build", "*.egg-info", "tests", "docs")
    shutil.copytree(ROOT, directory / "source", ignore=ignore)
    install = [
        "install",
        "--quiet",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        directory / "site",
        directory / "source",
    ]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    paths = [str(directory / "site"), sysconfig.get_path("purelib")]
    return [sys.executable, "-S"], {"PYTHONPATH": ":".join(paths)}


@pytest.mark.parametrize("method", ["wheel", "streamlit run"])
def test_it_serves_a_deep_link_on_loopback_only_with_a_users_stage(
    method, request, open_url, tiny_model_directory, tmp_path
):
    (tmp_path / "mine.py").write_text(STAGE)
    environment = {"HOME": str(tmp_path)}
    if method == "wheel":
        python, paths = request.getfixturevalue("wheel_python")
        command = [*python, "-m", "samplerlab", "app", "--model", tiny_model_directory, "--stages", "mine.py"]
        launch = {"command": command, "environment": environment | paths}
    else:
        environment |= {"SAMPLERLAB_MODEL": tiny_model_directory, "SAMPLERLAB_STAGES": "mine.py"}
        command = [sys.executable, "-m", "streamlit", "run", str(ROOT / "app.py")]
        launch = {"command": command, "environment": environment, "port_option": "--server.port"}
    with run_app(tmp_path, **launch) as url:
        page = open_url(url + "/explore?chain=low_ids")  # it fails on any request elsewhere, as for usage statistics
        read_figure_traces(page, "bars0")
        fill_and_submit(page.get_by_label("Chain A low_ids below value"), "40")
        expect(page.locator(".effect")).to_contain_text("kept 40 of 257")
        port = int(url.rpartition(":")[2])
        sockets = (socket for child in psutil.Process().children() for socket in child.net_connections())
        assert {s.laddr.ip for s in sockets if s.status == "LISTEN" and s.laddr.port == port} == {"127.0.0.1"}
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/explore", headers={"Host": "elsewhere.example"})
        assert connection.getresponse().status == 403
        connection.close()


def test_the_wheel_imports_from_a_users_own_analysis_py(wheel_python, tmp_path):
    python, paths = wheel_python
    script = "import samplerlab as sl, sys; assert 'torch' not in sys.modules; [getattr(sl, n) for n in sl.__all__]\n"
    (tmp_path / "analysis.py").write_text(script + "print(sl.export_preset(sl.Chain.parse('top_k(7)'), 'vllm').text)")
    assert "7" in subprocess.check_output([*python, "analysis.py"], cwd=tmp_path, env=paths, text=True)
