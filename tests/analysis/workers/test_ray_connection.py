import ipaddress
import socket
import threading
from functools import partial
from unittest.mock import patch

import psutil
import pytest

import samplerlab as sl
from samplerlab.samplers.stage import STAGES

ray = pytest.importorskip("ray")
pytestmark = pytest.mark.usefixtures("ray_environment")


@pytest.mark.parametrize("address", ["", "127.0.0.1", "127.0.0.1:99999", "ray://127.0.0.1:10001", 6379, True])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(ValueError, match="ray must be local, auto or the HOST:PORT"):
        sl.compare("model", ["a"], "greedy", ray=address)


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (None, "Connection refused"),
        (b"HTTP/1.1 400 Bad Request\r\n", "something else answers there"),  # as the dashboard's port would
        (b"\0\0\0\4\0\0\0\0\0", "this machine is not a node of it"),
    ],
)
def test_an_address_that_cannot_be_joined_is_refused_and_leaves_nothing(answer, reason, tmp_path, monkeypatch):
    def serve_once():
        with server.accept()[0] as caller:
            caller.recv(100)
            caller.sendall(answer)

    monkeypatch.setattr("ray._private.services.find_node_ids", set)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{server.getsockname()[1]}"
        if answer:
            server.listen()
            threading.Thread(target=serve_once, daemon=True).start()
        with pytest.raises(ValueError, match=f"the cluster at {address} cannot be joined: {reason}"):
            sl.compare("model", ["a"], "greedy", ray=address, out=tmp_path / "out")
    assert not (tmp_path / "out").exists() and not ray.is_initialized()


def test_in_memory_model_device_index_and_unpicklable_stage_are_rejected(tiny_model):
    from samplerlab.analysis.workers.ray_actor import serialize_unit

    with pytest.raises(ValueError, match="save it and pass its directory"):
        sl.compare(tiny_model, ["a"], "greedy", ray="local")
    with pytest.raises(ValueError, match="device must be cpu, cuda or mps with ray"):
        sl.compare("model", ["a"], "greedy", ray="local", device="cuda:1")
    lock = threading.Lock()
    with patch.dict(STAGES), pytest.raises(ValueError, match=r"stages: a stage cannot be sent.*lock"):

        @sl.stage
        def use_lock(logits, tokens):
            lock.locked()

        serialize_unit(partial(print, sl.Chain.parse("use_lock")))


@pytest.mark.slow
def test_local_cluster_listens_on_loopback_only_has_no_api_server_and_shuts_down():
    from samplerlab.analysis.workers.ray_connection import open_connection

    before = set(psutil.Process().children(recursive=True))
    with open_connection("local"):
        started = set(psutil.Process().children(recursive=True)) - before
        sockets = [connection for process in started for connection in process.net_connections()]
        hosts = [
            ipaddress.ip_address(end.ip)
            for connection in sockets
            for end in (connection.laddr, connection.raddr)
            if end
        ]
        assert hosts and all((getattr(host, "ipv4_mapped", None) or host).is_loopback for host in hosts)
        assert not any(word.endswith("dashboard.py") for process in started for word in process.cmdline())
        with open_connection("auto"):  # as when the caller's own program has connected
            pass
        assert ray.is_initialized()
        with pytest.raises(ValueError, match="already connected"), open_connection("local"):
            pass
    assert not ray.is_initialized() and not psutil.wait_procs(started, timeout=120)[1]
