from urllib.parse import urlencode

from browser_app import fill_and_submit, run_app
from extended_package import create_extended_package
from playwright.sync_api import expect


def test_new_backend_and_decoder_work_on_the_generate_page(open_url, tiny_model_directory, tmp_path):
    environment = create_extended_package(tmp_path / "package")
    environment |= {"SAMPLERLAB_MODEL": tiny_model_directory, "HF_HUB_OFFLINE": "1"}
    query = urlencode({"prompt": "a", "chain": ["greedy", "nth_best(2)"], "max_tokens": 3}, doseq=True)
    with run_app(tmp_path, environment=environment) as url:
        page = open_url(f"{url}/generate?{query}")
        expect(page.get_by_role("button", name="Download comparison")).to_be_visible(timeout=240_000)  # a cold start
        fill_and_submit(page.get_by_role("combobox", name="Model"), "alphabet")
        page.wait_for_url("**model=alphabet**")
        page.get_by_role("button", name="Generate").click()
        expect(page.locator(".response-text")).to_have_text(["bcd", "ceg"])
        page.locator(".response-text").last.get_by_text("e").click()
        expect(page.get_by_text("It always selects the token of one rank.")).to_have_count(2)
