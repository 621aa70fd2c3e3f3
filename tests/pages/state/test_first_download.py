"""The first start: an empty cache, and a model that the app downloads from a mock Hub."""

import json
import threading
from pathlib import Path

from browser_app import fill_and_submit, run_app
from mock_hub import MockRepository, run_mock_hub
from playwright.sync_api import expect

NAME, WEIGHTS = "someone/tiny", "model.safetensors"


def choose_model(page, name):
    fill_and_submit(page.get_by_role("combobox", name="Model"), name)


def test_the_app_shows_the_first_download_then_uses_the_model_and_survives_a_refused_one(
    open_url, tiny_model_directory, tmp_path
):
    files = {file.name: file.read_bytes() for file in Path(tiny_model_directory).iterdir()}
    mlx_config = json.loads(files["config.json"]) | {"quantization": {"group_size": 64, "bits": 4}}
    may_send_weights = threading.Event()

    def send_body(name, body):
        assert name != WEIGHTS or may_send_weights.wait(300)
        return body

    with run_mock_hub() as hub:
        hub.transform_body = send_body
        hub.repositories[NAME] = MockRepository(files, revisions={"v2": files})
        hub.repositories["someone/mlx"] = MockRepository(files | {"config.json": json.dumps(mlx_config).encode()})
        environment = {"SAMPLERLAB_MODEL": NAME, "HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0"}
        environment |= {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_CACHE": str(tmp_path / "hub" / "cache")}
        environment |= {"HF_HUB_DOWNLOAD_TIMEOUT": "300", "HF_HUB_ETAG_TIMEOUT": "300", "HF_TOKEN": ""}
        with run_app(tmp_path, environment=environment) as url:
            page = open_url(f"{url}/explore?chain=top_k(9)")
            expect(page.get_by_text("Getting the model ready. Downloading: 0 of")).to_be_visible(timeout=300_000)
            expect(page.locator(".effect")).to_contain_text("kept 9 of")  # from the recorded logits
            may_send_weights.set()
            expect(page.get_by_text(f"{NAME} on cpu")).to_be_visible()
            expect(page.locator(".effect")).to_contain_text("kept 9 of 257")
            expect(page.get_by_text("Getting the model ready")).to_have_count(0)

            choose_model(page, "someone/mlx")
            expect(page.get_by_text("quantised for MLX, which cannot run here")).to_be_visible()
            expect(page.get_by_text(f"{NAME} on cpu")).to_be_visible()
            choose_model(page, f"{NAME}@v2")
            expect(page.get_by_text(f"{NAME}@v2 on cpu")).to_be_visible()
    assert [name for name, _ in hub.file_requests].count(WEIGHTS) == 1  # the second revision has the same weights
    assert {path.read_bytes() for path in tmp_path.glob(f"hub/cache/*/snapshots/*/{WEIGHTS}")} == {files[WEIGHTS]}
