"""In single-user mode, only the owner's own processes need no key. Proxies, tunnels and other accounts do."""

import os
import shutil
import socket
import stat
import subprocess
import sys
from types import SimpleNamespace
from urllib.parse import urlsplit

import psutil
import pytest
from browser_app import fill_and_submit, read_printed_key, run_app, wait_until
from nginx import run_nginx
from playwright.sync_api import expect
from protocol_client import ProtocolClient

from samplerlab.pages.server.connection_owner import is_owner_connection

OTHER_UID = 65534
OPEN_WEBSOCKET = """url => new Promise((resolve) => {
    Object.assign(new WebSocket(url), {onopen: () => resolve(true), onerror: () => resolve(false)});
})"""
# A transparent TCP relay whose process name is not that of a known proxy.
TCP_RELAY = """
import select, socket, sys
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
pair = [listener.accept()[0], socket.create_connection(("127.0.0.1", int(sys.argv[1])))]
while data := (source := select.select(pair, [], [])[0][0]).recv(65536):
    pair[source is pair[0]].sendall(data)
"""
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux names a connection's account"),
]
requires_root = pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="acting as another uid needs root")


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_model_directory):
    """A server whose data directory starts world-readable, and whose browser is a script that records the URL."""
    data_directory = tmp_path_factory.mktemp("owner")
    (data_directory / "runs" / "earlier").mkdir(parents=True)
    (data_directory / "runs" / "earlier" / "prompts.jsonl").touch()
    (data_directory / "access_key").write_text("a-key-that-others-could-read")
    (browser_script := data_directory / "browser").write_text(
        '#!/bin/sh\necho "$1" > opened.tmp && mv opened.tmp opened\n'
    )
    for path in (data_directory, *data_directory.rglob("*")):
        path.chmod(0o755)
    environment = {
        "SAMPLERLAB_MODEL": tiny_model_directory,
        "STREAMLIT_SERVER_HEADLESS": "false",
        "BROWSER": str(browser_script),
    }
    with run_app(data_directory, environment=environment) as url:
        yield SimpleNamespace(
            url=url, port=urlsplit(url).port, data_directory=data_directory, key=read_printed_key(data_directory)
        )


@pytest.fixture(scope="module")
def proxy_ports(server, tmp_path_factory):
    with run_nginx(tmp_path_factory.mktemp("nginx"), server.url) as ports:
        yield ports


def fetch_status(port, path="/", *, host_port=None, executable="bash", **process_options):
    """Return the status that a process gets for a request with no header but Host."""
    request = rf"GET {path} HTTP/1.1\r\nHost: 127.0.0.1:{host_port or port}\r\n\r\n"
    script = f"exec 3<>/dev/tcp/127.0.0.1/{port}; printf '{request}' >&3; read -r _ status _ <&3; echo $status"
    return int(subprocess.check_output([executable, "-c", script], cwd="/", timeout=300, **process_options))


def test_the_owners_own_program_needs_no_key_and_gets_no_cookie(server):
    assert fetch_status(server.port) == 200
    with ProtocolClient(server.url, server.key) as visitor:
        assert visitor.send_request("GET", "/").status == 200 and not visitor.cookies


@pytest.mark.parametrize(
    "header",
    ["Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-IP", "Via", "CF-Connecting-IP"],
)
def test_a_forwarding_header_requires_the_key(server, header):
    with ProtocolClient(server.url) as visitor:
        response = visitor.send_request("GET", "/", headers={header: "127.0.0.1"})
        assert response.status == 403 and "This server is private" in response.text
        assert visitor.send_request("GET", "/?key=not-the-right-key", headers={header: "127.0.0.1"}).status == 403
        assert visitor.send_request("GET", f"/?key={server.key}", headers={header: "127.0.0.1"}).status == 303
        assert visitor.send_request("GET", "/", headers={header: "127.0.0.1"}).status == 200


@requires_root
def test_another_account_requires_the_key(server):
    statuses = [fetch_status(server.port, path, user=OTHER_UID) for path in ("/", f"/?key={server.key}")]
    assert statuses == [403, 303]


@requires_root
@pytest.mark.parametrize(("uid", "expected"), [(0, 200), (OTHER_UID, 403)])
def test_the_owners_tcp_relay_does_not_authenticate_another_account(server, uid, expected):
    with subprocess.Popen([sys.executable, "-c", TCP_RELAY, str(server.port)], stdout=subprocess.PIPE) as relay:
        assert fetch_status(int(relay.stdout.readline()), host_port=server.port, user=uid) == expected


def test_a_tunnel_is_detected_by_its_program_name_or_the_host_port(server, tmp_path):
    assert fetch_status(server.port, executable=shutil.copy(shutil.which("bash"), tmp_path / "ssh")) == 403
    assert fetch_status(server.port, host_port=server.port + 1) == 403


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_a_connection_is_the_owners_only_while_it_is_open(host):
    try:
        listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError:
        pytest.skip(f"this machine has no address {host}")
    with listener, socket.create_connection(address := listener.getsockname()[:2]) as client:
        accepted, client_address = listener.accept()
        with accepted:
            assert is_owner_connection(client_address[:2], address)
            client.close()
            assert not is_owner_connection(client_address[:2], address)


def test_the_opened_link_has_a_single_use_key_and_no_command_line_has_the_persistent_key(server):
    wait_until((server.data_directory / "opened").exists)
    link = urlsplit((server.data_directory / "opened").read_text().strip())
    assert link.port == server.port and server.key not in link.query
    statuses = [
        ProtocolClient(server.url).send_request("GET", f"/?{link.query}", headers={"Via": "1.1 a"}).status for _ in "ab"
    ]
    assert statuses == [303, 403]
    assert not any(server.key in " ".join(child.cmdline()) for child in psutil.Process().children(recursive=True))


def test_existing_and_new_data_is_private_and_an_exposed_key_is_replaced(server):
    with ProtocolClient(server.url) as visitor:
        visitor.open_tab("presets").set_value("Name", "mine").click_button("Save for this model")
        visitor.open_tab("compare", max_tokens=2).set_value("Prompt count", 2).set_value("Samples", 1).click_button(
            "Run"
        ).wait_until_idle()
    paths = [
        server.data_directory,
        server.data_directory / "access_key",
        *server.data_directory.glob("runs/**"),
        *server.data_directory.glob("presets/**"),
    ]
    assert {"prompts.jsonl", "run.json"} <= {path.name for path in paths} and list(
        server.data_directory.glob("presets/*.json")
    )
    assert [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []
    assert (server.data_directory / "access_key").read_text().strip() == server.key != "a-key-that-others-could-read"


@pytest.mark.parametrize("location", ["/", "/plain/", "/forwarded/", "/host/"])
def test_nginx_requires_the_key_whatever_it_forwards(proxy_ports, location):
    assert fetch_status(proxy_ports["http"], location) == 403


@pytest.mark.parametrize(
    ("scheme", "location"), [("http", "/"), ("https", "/"), ("https", "/forwarded/"), ("http", "/host/")]
)
def test_with_the_key_a_browser_works_through_nginx(server, proxy_ports, open_url, scheme, location):
    base_url = f"{scheme}://lab.localhost:{proxy_ports[scheme]}{location}"
    page = open_url(f"{base_url}explore?chain=top_k(9)", ignore_https_errors=True)
    fill_and_submit(page.get_by_label("Access key"), server.key)
    expect(page.locator(".effect")).to_contain_text("kept 9 of 257")
    with page.expect_response("**/samplerlab/drag") as drag:
        page.get_by_role("slider").first.press("ArrowRight")
    assert drag.value.status == 200 and page.url.startswith(base_url) and server.key not in page.url
    assert {item["secure"] for item in page.context.cookies() if "samplerlab" in item["name"]} == {scheme == "https"}
    page.goto(f"{base_url}presets")
    upload = {"name": "generation_config.json", "mimeType": "text/plain", "buffer": b'{"do_sample": true, "top_k": 73}'}
    page.get_by_role("button", name="File").click()
    page.locator("input[type=file]").first.set_input_files(upload)
    expect(page.get_by_text("top_k(73)").first).to_be_visible()


def test_a_class_works_through_nginx_and_another_port_of_its_host_cannot_use_the_cookies(classroom, open_url, tmp_path):
    with run_nginx(tmp_path, classroom.url) as ports:
        host = f"lab.localhost:{ports['http']}"
        page = open_url(f"http://{host}/explore?chain=top_k(9)&key={classroom.key}")
        expect(page.locator(".effect")).to_contain_text("kept 9 of 257")
        assert page.evaluate(OPEN_WEBSOCKET, f"ws://{host}/_stcore/stream")
        page.goto(f"http://lab.localhost:{ports['other_site']}/")
        options = {"method": "POST", "mode": "no-cors", "credentials": "include"}
        page.evaluate("([url, options]) => fetch(url, options)", [f"http://{host}/samplerlab/origin", options])
        assert not page.evaluate(OPEN_WEBSOCKET, f"ws://{host}/_stcore/stream")


def test_a_class_and_the_owner_do_not_share_a_key(server, tiny_model_directory):
    (class_directory := server.data_directory / "class").mkdir()  # for its log; the data directory is the owner's
    environment = {
        "SAMPLERLAB_HOME": str(server.data_directory),
        "SAMPLERLAB_HOST": "0.0.0.0",
        "SAMPLERLAB_MODEL": tiny_model_directory,
    }
    with run_app(class_directory, environment=environment) as url:
        class_key = read_printed_key(class_directory)
        assert ProtocolClient(url).send_request("GET", f"/?key={server.key}").status == 403
        with ProtocolClient(url, class_key) as student:
            student.cookies[f"samplerlab_pass{server.port}"] = student.cookies[f"samplerlab_pass{urlsplit(url).port}"]
    with ProtocolClient(server.url) as outsider:
        outsider.cookies = student.cookies
        assert outsider.send_request("GET", f"/?key={class_key}", headers={"Via": "1.1 a"}).status == 403
