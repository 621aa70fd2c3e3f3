from types import SimpleNamespace

import pytest
from huggingface_hub import constants, file_download
from huggingface_hub.utils import _http
from mock_hub import run_mock_hub


@pytest.fixture
def empty_hub(tmp_path, monkeypatch):
    """Patches the constants behind HF_ENDPOINT and HF_HOME, which the library reads only on import."""
    with run_mock_hub() as hub:
        settings = {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": False,
            "DOWNLOAD_CHUNK_SIZE": 4096,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("HF_TOKEN", "an-unknown-token")
        for module in (file_download, _http):  # no pause between retries
            monkeypatch.setattr(module, "time", SimpleNamespace(**vars(module.time) | {"sleep": lambda seconds: None}))
        yield hub
