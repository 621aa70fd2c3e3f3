import os
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from browser_app import launch_chromium, run_app
from playwright.sync_api import expect, sync_playwright
from protocol_client import ProtocolClient
from tiny_models import create_byte_tokenizer, create_random_network

expect.set_options(timeout=60_000)

CLASSROOM_STAGES = '''
import os, time
import samplerlab as sl

@sl.stage
def slow(logits, tokens):
    """Sleeps, so that 2,000 tokens outlast any test, and appends one byte per step to the file `steps`."""
    with open("steps", "a") as steps:
        steps.write(".")
    time.sleep(0.1)

@sl.stage
def broken(logits, tokens):
    """Fails at the third token after a prompt of one, naming a file of the server."""
    if len(tokens) > 2:
        open(os.path.abspath("missing.txt"))
'''


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        browser = launch_chromium(playwright)
        if browser is None:
            pytest.skip("the browser tests need Chromium on PATH, or its path in CHROMIUM")
        yield browser


@pytest.fixture(scope="package")
def app_data_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="package")
def app_url(browser, app_data_directory, smollm2):
    with run_app(app_data_directory) as url:
        yield url


@pytest.fixture
def open_url(browser):
    """Return a function that opens a URL in a new profile.

    Script errors, tracebacks and external requests fail the test.
    """
    pages, errors = [], []

    def open_url(url, **options):
        page = browser.new_page(viewport={"width": 1280, "height": 720}, **options)
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: errors.append(str(error)))
        local = ("http://127.0.0.1:", "http://lab.localhost:", "https://lab.localhost:", "file:", "data:", "blob:")
        page.on("request", lambda request: request.url.startswith(local) or errors.append(request.url))
        pages.append(page)
        page.goto(url)
        return page

    yield open_url
    for page in pages:
        errors += page.get_by_test_id("stException").all_inner_texts()
        page.close()
    assert not errors


@pytest.fixture
def open_page(open_url, app_url):
    return lambda path, **options: open_url(app_url + path, **options)


@pytest.fixture(scope="package")
def classroom(tmp_path_factory):
    """A classroom server on loopback. It offers the models `first` and `second`; `third` exists but is not offered."""
    root, key = tmp_path_factory.mktemp("classroom"), "a key for the tests"
    models = {name: root / "models" / name for name in ("first", "second", "third")}
    for seed, directory in enumerate(models.values()):
        create_random_network(seed=seed, max_position_embeddings=4096).save_pretrained(directory)
        create_byte_tokenizer().save_pretrained(directory)
    (data_directory := root / "home").mkdir()
    (data_directory / "stages.py").write_text(CLASSROOM_STAGES)
    launch_models = os.pathsep.join(str(models[name]) for name in ("first", "second"))
    environment = {"SAMPLERLAB_KEY": key, "SAMPLERLAB_MODEL": launch_models, "SAMPLERLAB_STAGES": "stages.py"}
    with run_app(data_directory, environment=environment | {"HF_HUB_OFFLINE": "1"}) as url:
        yield SimpleNamespace(url=url, key=key, root=root, data_directory=data_directory, models=models)


@pytest.fixture
def connect_client(classroom):
    """Return a function that creates a new authenticated client of the classroom server."""
    with ExitStack() as stack:
        yield lambda: stack.enter_context(ProtocolClient(classroom.url, classroom.key))
