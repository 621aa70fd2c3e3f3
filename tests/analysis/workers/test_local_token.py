import os

import pytest

ray = pytest.importorskip("ray")


@pytest.mark.slow
@pytest.mark.usefixtures("ray_environment")
@pytest.mark.slow
def test_a_local_cluster_requires_a_token_and_leaves_none(tmp_path, monkeypatch):
    from ray._raylet import AuthenticationMode, AuthenticationTokenLoader, get_authentication_mode

    from samplerlab.analysis.workers.ray_connection import open_connection

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("RAY_AUTH_TOKEN")
    (loader := AuthenticationTokenLoader.instance()).reset_cache()
    with open_connection("local"):
        assert get_authentication_mode() == AuthenticationMode.TOKEN and loader.has_token()
        assert ray.get(ray.remote(lambda: 7).remote()) == 7
    assert "RAY_AUTH_TOKEN" not in os.environ and not (tmp_path / ".ray").exists()
    monkeypatch.setenv("RAY_AUTH_TOKEN", "the-token-of-another-cluster")
    assert loader.get_raw_token() == "the-token-of-another-cluster"
    loader.reset_cache()
