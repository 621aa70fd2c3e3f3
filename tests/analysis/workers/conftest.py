import secrets
import shutil
from tempfile import TemporaryDirectory

import pytest

# Long timeouts, because on a loaded machine Ray would mark a slow node as dead.
RAY_TIMEOUTS = {"health_check_failure_threshold": 1000, "worker_register_timeout_seconds": 900}


@pytest.fixture(scope="package")
def ray_environment():
    """Keep Ray's files and token out of the user's directories. Its Unix sockets need a short path."""
    with TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_TMPDIR", scratch)
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        patch.delenv("RAY_ADDRESS", raising=False)
        for name, value in RAY_TIMEOUTS.items():
            patch.setenv(f"RAY_{name}", str(value))
        yield


@pytest.fixture(scope="module")
def cluster(ray_environment, tiny_model_directory, tmp_path_factory):
    """A head that does no work and two nodes that do, all on 127.0.0.1. The first has two logical GPUs.

    Each has its own copy of the Hub's cache, in which `lab/tiny` is at a different commit.
    """
    from ray.cluster_utils import Cluster

    from samplerlab.analysis.workers.ray_connection import restrict_to_loopback

    with restrict_to_loopback(), pytest.MonkeyPatch.context() as patch:
        nodes = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
        for gpus, commit in ((2, "a" * 40), (0, "b" * 40)):
            cached = tmp_path_factory.mktemp("hub") / "models--lab--tiny"
            shutil.copytree(tiny_model_directory, cached / "snapshots" / commit)
            (cached / "refs").mkdir()
            (cached / "refs" / "main").write_text(commit)
            patch.setenv("HF_HUB_CACHE", str(cached.parent))
            patch.setenv("HF_HUB_OFFLINE", "1")
            nodes.add_node(num_cpus=1, num_gpus=gpus)
    yield nodes
    nodes.shutdown()
