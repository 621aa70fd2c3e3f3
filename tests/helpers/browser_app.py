"""Starts the app and a browser, for tests and benchmarks."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

_NO_NETWORK_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def launch_chromium(playwright):
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    return playwright.chromium.launch(executable_path=path, args=_NO_NETWORK_FLAGS) if path else None


@contextmanager
def run_app(data_directory, *, command=None, port_option="--port", environment=None, expect_traceback=False, port=0):
    """Start the app and yield its URL as soon as the port is open, without sending a request.

    The log is app.log in `data_directory`. It must contain a traceback exactly if `expect_traceback` is set.
    """
    with socket.create_server(("127.0.0.1", port)) as probe:
        port = probe.getsockname()[1]
    settings = {"SAMPLERLAB_HOME": str(data_directory), "SAMPLERLAB_DEVICE": "cpu", "STREAMLIT_SERVER_HEADLESS": "true"}
    log = Path(data_directory) / "app.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [*(command or [sys.executable, "-m", "samplerlab", "app"]), port_option, str(port)],
            cwd=data_directory,
            env=os.environ | settings | (environment or {}),
            stdout=output,
            stderr=output,
        )
    try:
        for _ in range(1200):
            with socket.socket() as client:
                if client.connect_ex(("127.0.0.1", port)) == 0:
                    break
            assert process.poll() is None, log.read_text()
            time.sleep(0.05)
        yield f"http://127.0.0.1:{port}"
    except Exception as error:
        error.add_note(log.read_text())
        raise
    finally:
        process.kill()
        process.wait()
    assert ("Traceback" in log.read_text()) == expect_traceback, log.read_text()


def wait_until(condition, timeout=300):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was false for {timeout} seconds"
        time.sleep(0.05)
    return value


def read_printed_key(data_directory):
    log_path = Path(data_directory) / "app.log"
    return wait_until(lambda: re.search(r"/\?key=(\S+)\n", log_path.read_text()))[1]


def read_figure_traces(page, name):
    """Return the traces that the figure `name` currently shows."""
    page.wait_for_selector(f"[data-figure={name}] svg", state="attached")
    page.wait_for_timeout(100)  # a changed figure is drawn within two frames
    return page.evaluate(
        "name => JSON.parse(JSON.stringify(document.querySelector(`[data-figure=${name}]`).plot.data))", name
    )


def click_plot_element(page, element):
    """Click a Plotly shape. Plotly listens on an overlay and reports the hovered point, so the mouse moves first."""
    element.evaluate("element => element.scrollIntoView({block: 'center'})")
    box = element.bounding_box()
    for offset in (1, 0):
        page.mouse.move(box["x"] + box["width"] / 2 + offset, box["y"] + box["height"] / 2)
        page.wait_for_timeout(120)
    page.mouse.down()
    page.mouse.up()


def fill_and_submit(box, text, key="Enter"):
    box.fill(text)
    box.press(key)


def download_file(page, button, path):
    with page.expect_download() as download_info:
        button.click()
    download_info.value.save_as(path)
    return path
