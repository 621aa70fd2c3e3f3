from mock_servers import run_mock_server
from playwright.sync_api import expect

import samplerlab as sl


def omit_min_p(chain):
    return sl.Chain(stage for stage in chain.stages if stage.name != "min_p")


def test_owner_checks_the_imported_preset_on_a_server_with_a_key(open_page):
    with run_mock_server("ollama", rewrite_chain=omit_min_p, api_key="a-test-key") as server:
        page = open_page("/presets")
        preset = "FROM x\nPARAMETER top_k 8\nPARAMETER top_p 1\nPARAMETER min_p 0.5\nPARAMETER temperature 1"
        page.get_by_role("textbox", name="Paste a preset").fill(preset)
        page.get_by_role("button", name="Import").click()
        expect(page.get_by_role("list", name="The effective chain")).to_contain_text("min_p(0.5)")
        page.get_by_role("tab", name="Check a server").click()
        page.get_by_role("textbox", name="Address").fill(server.url)
        page.get_by_role("textbox", name="API key").fill("a-test-key")
        page.get_by_role("button", name="Connect").click()
        page.get_by_role("button", name="Check the server").click()
        result = page.get_by_role("region", name="Server check")
        expect(result).to_contain_text("Failed: the server ignores min_p(0.5).")
        expect(result.get_by_role("row", name="top_k(8)")).to_contain_text("Applied")
        page.get_by_text("Use the server's defaults").click()
        expect(result).to_be_hidden()


def test_classroom_has_no_tab_for_servers(open_url, classroom):
    page = open_url(f"{classroom.url}/presets?key={classroom.key}")
    expect(page.get_by_role("tab")).to_have_text(["Effect on the model", "Export", "Saved"])
