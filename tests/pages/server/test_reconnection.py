"""The behaviour of an open tab when its server restarts or its connection drops."""

from urllib.parse import urlsplit

from browser_app import fill_and_submit, read_printed_key, run_app
from playwright.sync_api import expect


def test_open_tabs_report_a_restart_and_recover(open_url, tiny_model_directory, tmp_path):
    environment = {"SAMPLERLAB_MODEL": tiny_model_directory}
    with run_app(tmp_path, environment=environment) as url:
        # With this header it depends on its cookies, as a browser does behind a proxy or on another system.
        link = f"{url}/explore?chain=top_k(9)&key={read_printed_key(tmp_path)}"
        explore = open_url(link, extra_http_headers={"Via": "1.1 proxy"})
        fill_and_submit(explore.get_by_label("Chain A top_k k value"), "7")
        expect(explore.locator(".effect")).to_contain_text("kept 7 of 257")
        explore.wait_for_url("**/explore?chain=top_k%287%29")
        presets = open_url(f"{url}/presets")
        presets.get_by_role("textbox", name="Paste a preset").fill("typed and not saved")
    expect(explore.locator("#connection-notice")).to_contain_text("is not responding")
    explore.get_by_label("Chain A top_k k value").dispatch_event("change")  # an action that gets no response

    with run_app(tmp_path, environment=environment, port=urlsplit(url).port):
        expect(explore.get_by_text("The server has restarted. This tab was reloaded")).to_be_visible()
        expect(explore.locator(".effect")).to_contain_text("kept 7 of 257")
        fill_and_submit(explore.get_by_label("Chain A top_k k value"), "5")
        expect(explore.locator(".effect")).to_contain_text("kept 5 of 257")

        expect(presets.get_by_text("The server has restarted. Copy any typed text")).to_be_visible()
        expect(presets.get_by_role("textbox", name="Typed text")).to_have_value("typed and not saved")
        presets.locator("#connection-notice button").click()
        expect(presets.get_by_text("This tab was reloaded")).to_be_visible()


def test_a_dropped_connection_keeps_the_page(classroom, open_url):
    page, sockets = open_url("about:blank"), []
    page.route_web_socket("**/_stcore/stream", lambda socket: sockets.append((socket, socket.connect_to_server())))
    page.goto(f"{classroom.url}/explore?chain=top_k(9)&key={classroom.key}")
    expect(page.locator(".effect")).to_contain_text("kept 9 of 257")
    page.evaluate("window.isFirstLoad = true")
    with page.expect_response("**/samplerlab/session?*"):
        for end in reversed(sockets[0]):
            end.close()
    page.wait_for_function("connectionMonitor.isWaiting === false")
    fill_and_submit(page.get_by_label("Chain A top_k k value"), "5")
    expect(page.locator(".effect")).to_contain_text("kept 5 of 257")
    assert page.evaluate("window.isFirstLoad") and len(sockets) == 2
