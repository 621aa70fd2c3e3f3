"""Authentication in classroom mode and in single-user mode."""

import re
import subprocess
import sys
from pathlib import Path
from socket import create_connection
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest
from browser_app import run_app
from playwright.sync_api import expect
from protocol_client import ProtocolClient
from streamlit.proto.BackMsg_pb2 import BackMsg
from websockets.exceptions import InvalidStatus

import samplerlab as sl
from samplerlab.analysis.presets import store
from samplerlab.analysis.storage.data_directory import use_data_directory

ROOT = Path(__file__).parents[3]
FOREIGN_HOST = "elsewhere.example"
MODEL_COUNT_STAGE = '''
import weakref
import samplerlab as sl

seen = weakref.WeakValueDictionary()

@sl.stage
def count_models(logits, tokens, vocab):
    """Raises an error that reports how many of the models it has seen are still in memory."""
    if len(vocab) == 257:  # excludes the recorded model that is shown during loading
        seen[id(vocab)] = vocab
    raise ValueError(f"{len(seen)} in memory")
'''


def can_open_websocket(visitor, **options):
    try:
        visitor.open_websocket(**options).close()
    except InvalidStatus:
        return False
    return True


def test_every_route_but_the_health_check_needs_the_key(classroom, connect_client):
    authenticated, anonymous = connect_client(), ProtocolClient(classroom.url)
    tab = authenticated.open_tab("generate", max_tokens=2).wait_until_idle()
    script = re.search(r"static/js/[^\"]+", authenticated.send_request("GET", "/").text)[0]
    paths = ["/", "/explore", f"/{script}", "/_stcore/host-config", "/_stcore/metrics", "/samplerlab/plotly.min.js"]
    for path in [*paths, tab.get_download_url("Download comparison")]:
        assert (authenticated.send_request("GET", path).status, anonymous.send_request("GET", path).status) == (
            200,
            403,
        ), path
    assert anonymous.send_request("GET", "/_stcore/health").text == "ok"
    token = {"X-Xsrftoken": anonymous.cookies["_streamlit_xsrf"]}
    for method, path in (
        ("PUT", "/_stcore/upload_file/a/b"),
        ("POST", "/samplerlab/drag"),
        ("POST", "/samplerlab/frame"),
    ):
        assert "Access key" not in authenticated.send_request(method, path, "{}").text
        assert "Access key" in anonymous.send_request(method, path, "{}", token).text
    assert "Access key" in anonymous.send_request("GET", "/_stcore/health/../host-config").text
    assert can_open_websocket(authenticated) and not can_open_websocket(anonymous)


def test_session_cookie_is_bound_to_one_visitor_and_the_servers_origin(classroom, connect_client):
    authenticated, other_client = connect_client(), ProtocolClient(classroom.url)
    assert "The key is incorrect" in other_client.send_request("GET", "/?" + urlencode({"key": "clé"})).text
    assert not other_client.cookies and classroom.key not in str(authenticated.cookies)
    other_client.cookies = authenticated.cookies | {"samplerlab_visitor": "another"}
    assert other_client.send_request("GET", "/").status == 403
    assert (
        authenticated.send_request(
            "GET", "/", headers={"Host": f"school.example:{urlsplit(classroom.url).port}"}
        ).status
        == 200
    )
    for origin, allowed in ((classroom.url, True), ("http://127.0.0.1:1", False), (f"http://{FOREIGN_HOST}", False)):
        assert (authenticated.send_request("GET", "/", headers={"Origin": origin}).status == 200) == allowed
        assert can_open_websocket(authenticated, origin=origin) == allowed
    moved = authenticated.send_request("GET", f"//{FOREIGN_HOST}?" + urlencode({"key": classroom.key}))
    assert moved.getheader("Location") == f"./{FOREIGN_HOST}"


def test_login_page_redirects_to_the_linked_view_without_the_key(classroom, open_url):
    prompt = '"><img src=x> & more'
    page = open_url(f"{classroom.url}/explore?" + urlencode({"prompt": prompt, "seed": 5}))
    for key in ("a wrong one", classroom.key):
        expect(page.get_by_text("Open the link that your teacher gave you")).to_be_visible()
        expect(page.get_by_role("alert")).to_have_count(int(key == classroom.key))
        page.get_by_label("Access key").fill(key)
        page.get_by_role("button", name="Log in").click()
    expect(page.locator(".prompt")).to_have_text(prompt)
    assert parse_qs(urlsplit(page.url).query) == {"prompt": [prompt], "seed": ["5"]}
    assert "samplerlab" not in page.evaluate("document.cookie")


def test_classroom_mode_drops_streamlit_developer_requests(connect_client):
    tab = connect_client().open_tab("learn")
    tab.send_message(BackMsg(load_git_info=True))
    for name in (
        "install_skills",
        "dismiss_skills_nudge",
        "deferred_file",
    ):  # no session id, so each would get an error
        tab.send_message(BackMsg(backend_operation_request={"request_id": name, name: {}}))
    while not (answer := tab.receive_message()).HasField("backend_operation_response"):
        assert not answer.HasField("git_info_changed")
    assert answer.backend_operation_response.request_id == "deferred_file"


@pytest.mark.slow
def test_beyond_loopback_each_launch_prints_a_new_key_and_visitors_keep_their_work(tiny_model_directory, tmp_path):
    def read_logged_key():
        assert visitor.send_request("GET", "/_stcore/health").status == 200  # it has started
        return re.search(rf"http://localhost:{urlsplit(url).port}/\?key=(\S+)", (tmp_path / "app.log").read_text())[1]

    command = [sys.executable, "-m", "streamlit", "run", str(ROOT / "app.py"), "--server.address", "0.0.0.0"]
    launch = {
        "command": command,
        "port_option": "--server.port",
        "environment": {"SAMPLERLAB_MODEL": tiny_model_directory},
    }
    with run_app(tmp_path, **launch, expect_traceback=True) as url, ProtocolClient(url) as visitor:
        assert visitor.send_request("GET", "/").status == 403
        visitor.send_request("GET", "/?key=" + (old_key := read_logged_key()))
        visitor.open_tab("presets").set_value("Name", "kept").click_button("Save for this model")
        failed_tab = visitor.open_tab("learn").send_action("lesson", None)
        assert failed_tab.alerts == [
            "Something went wrong on the server. Its log has the details, so please tell your teacher."
        ]
        assert "page.py" not in failed_tab.page_source

    command = [sys.executable, "-m", "samplerlab", "app", "--model", "./gone/missing", "--model", tiny_model_directory]
    cookies, port = visitor.cookies, urlsplit(url).port
    with run_app(tmp_path, command=command, environment={"SAMPLERLAB_HOST": "0.0.0.0"}, port=port) as url:
        with ProtocolClient(url) as visitor:
            visitor.cookies = cookies
            assert [visitor.send_request("GET", path).status for path in ("/", f"/?key={old_key}")] == [403, 403]
            visitor.send_request("GET", "/?key=" + read_logged_key())
            tab = visitor.open_tab("presets")
            assert "<b>kept</b>" in tab.page_source and list(tab.get_widget("Model").options) == ["missing", "tiny"]
            assert tab.alerts[0].startswith("The model missing cannot be loaded.") and "./gone" not in tab.page_source
        assert "'./gone/missing' cannot be loaded" in (tmp_path / "app.log").read_text()


def test_open_page_shows_the_login_form_once_its_cookie_is_invalid(classroom, open_url):
    page, sockets = open_url("about:blank"), []
    page.route_web_socket("**/_stcore/stream", lambda socket: sockets.append(socket) or socket.connect_to_server())
    page.goto(f"{classroom.url}/learn?key={classroom.key}")
    expect(page.locator(".sl").first).to_be_visible()
    page.context.clear_cookies()
    sockets[0].close()  # as a restart does
    expect(page.get_by_label("Access key")).to_be_visible()


@pytest.mark.slow
def test_a_short_key_is_refused_at_launch(monkeypatch):
    monkeypatch.setenv("SAMPLERLAB_KEY", "1234")
    process = subprocess.run([sys.executable, "-m", "samplerlab", "app"], capture_output=True, text=True, timeout=300)
    assert (process.returncode, process.stderr) == (1, "samplerlab: SAMPLERLAB_KEY must have at least 12 characters\n")


@pytest.fixture(scope="module")
def single_user_server(tmp_path_factory, tiny_model_directory):
    data_directory = tmp_path_factory.mktemp("alone")
    (data_directory / "count_models.py").write_text(MODEL_COUNT_STAGE)
    environment = {"SAMPLERLAB_MODEL": tiny_model_directory, "SAMPLERLAB_STAGES": "count_models.py"}
    with run_app(data_directory, environment=environment) as url, ProtocolClient(url) as visitor:
        yield visitor, data_directory


def test_on_loopback_a_foreign_host_or_origin_is_refused(single_user_server):
    visitor, _ = single_user_server
    address, _, port = visitor.host.partition(":")
    hosts = {visitor.host: True, f"localhost:{port}": True, f"[::1]:{port}": True, f"{FOREIGN_HOST}:{port}": False}
    for host, allowed in (hosts | {f"127.0.0.1.{FOREIGN_HOST}": False}).items():
        assert (visitor.send_request("GET", "/", headers={"Host": host}).status == 200) == allowed
        with create_connection((address, int(port))) as connection:  # only the header names that host
            assert (
                can_open_websocket(ProtocolClient(f"http://{host}"), sock=connection, origin=f"http://{host}")
                == allowed
            )
    for origin in (f"http://{FOREIGN_HOST}", "http://localhost:1", "null"):
        assert visitor.send_request("POST", "/samplerlab/drag", "{}", {"Origin": origin}).status == 403
        assert not can_open_websocket(visitor, origin=origin)


def test_single_user_mode_shares_the_cli_data_directory_and_has_no_classroom_limits(
    single_user_server, tiny_model_directory, tiny_model
):
    visitor, data_directory = single_user_server
    sl.compare(tiny_model, ["a", "b"], "top_k(3)", max_tokens=2, out=data_directory / "runs" / "earlier")
    with use_data_directory(data_directory):
        store.save_preset("from the command line", tiny_model_directory, "top_k(7)")
    assert "top_k(3)" in visitor.open_tab("compare", run="earlier").view["html"]
    presets = visitor.open_tab("presets").set_value("Name", "from the app").click_button("Save for this model")
    assert "from the command line" in presets.page_source and presets.get_widget("Model").accept_new_options
    with use_data_directory(data_directory):
        assert store.find_preset("from the app").model == tiny_model_directory
    large = visitor.open_tab("compare", max_tokens=100_000)
    assert not large.alerts and "19,200,000 tokens" in large.page_source
    assert not visitor.cookies.keys() & {"samplerlab_visitor"} and not (data_directory / "visitors").exists()


def test_switching_models_leaves_two_in_memory(single_user_server, classroom):
    tab, directories = single_user_server[0].open_tab("explore"), list(classroom.models.values())
    tab.set_value("Model", str(directories[2])).wait_until_idle().send_action("text", 0, "count_models")
    counts = ["".join(tab.set_value("Model", str(directories[turn % 3])).wait_until_idle().alerts) for turn in range(7)]
    assert all(count.endswith(": 2 in memory") for count in counts), counts
