import json
import re
from urllib.parse import parse_qs, urlparse

import pytest
from browser_app import run_app
from playwright.sync_api import expect
from tiny_gguf import write_tiny_gguf

import samplerlab as sl
from samplerlab.pages.presets.examples import EXAMPLES
from samplerlab.samplers.presets.importer.api import AmbiguousPresetError


def get_stage_items(page):
    return page.get_by_role("list", name="The effective chain").get_by_role("listitem")


def paste_preset(page, text):
    page.get_by_role("textbox", name="Paste a preset").fill(text)
    page.get_by_role("button", name="Import").click()


def select_option(page, label, option):
    page.get_by_role("combobox", name=label).click()
    page.get_by_role("option", name=option).click()


def test_the_examples_can_be_read():
    ambiguous_count = 0
    for text in EXAMPLES.values():
        try:
            assert sl.import_preset(text).chain.stages
        except AmbiguousPresetError:
            ambiguous_count += 1
    assert ambiguous_count == 3


def test_the_first_screen_is_a_working_example(open_page):
    page = open_page("/presets")
    expect(get_stage_items(page)).to_contain_text(
        ["penalties", "top_k(40)", "top_p(0.9)", "min_p(0.05)", "temperature(1.2)"]
    )
    expect(page.get_by_text("min-p = 0.05")).to_be_visible()
    expect(page.get_by_role("row", name="vLLM")).to_contain_text("% on average")
    page.get_by_role("button", name="Model defaults").click()
    expect(get_stage_items(page)).to_have_text(["greedy"])
    expect(page.get_by_text("recommends no sampling settings")).to_be_visible()


@pytest.fixture(scope="module")
def modelless_url(browser, tmp_path_factory):
    data_directory = tmp_path_factory.mktemp("no-model")
    with run_app(data_directory, environment={"SAMPLERLAB_MODEL": str(data_directory / "missing")}) as url:
        yield f"{url}/presets"


def test_importing_exporting_using_and_saving_need_no_model(open_url, modelless_url):
    page = open_url(modelless_url)
    expect(page.get_by_role("alert")).to_contain_text("cannot be loaded")
    expect(page.get_by_role("button", name="Model defaults")).to_be_disabled()
    page.get_by_role("tab", name="Export").click()
    paste_preset(page, '{"temperature": 2, "min_p": 0.1, "top_k": 0, "top_p": 1, "stop": ["**x**"]}')
    page.get_by_role("radio", name="vLLM").click()
    expect(get_stage_items(page)).to_have_text(["temperature(2)", "min_p(0.1)"])
    expect(page.get_by_text('stop = ["**x**"]')).to_be_visible()

    select_option(page, "Target engine", re.compile("^Ollama$"))
    expect(page.get_by_text("Nothing is lost: Ollama")).to_be_visible()
    expect(page.get_by_test_id("stCode")).to_contain_text("min_p 0.01")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert 'PARAMETER stop "**x**"' in download.value.path().read_text()
    select_option(page, "Target engine", "OpenAI")
    expect(page.get_by_text("min_p(0.1) is omitted")).to_be_visible()

    page.get_by_role("button", name="Use as chain").click()
    page.wait_for_url(lambda url: parse_qs(urlparse(url).query).get("chain", [""])[0] == "temperature(2) | min_p(0.1)")
    page.get_by_role("button", name="Save").click()
    page.get_by_role("textbox", name="Name").fill("<i>hot</i> *one*")
    page.get_by_role("button", name="Save for this model").click()
    expect(page.get_by_text('Saved as "<i>hot</i> *one*"')).to_be_visible()
    page.keyboard.press("Escape")
    page.get_by_role("tab", name="Saved").click()
    entry = page.locator(".saved", has_text="<i>hot</i> *one*")
    remove = page.get_by_test_id("stHorizontalBlock").filter(has=entry).get_by_role("button", name="Remove")
    remove.click()
    expect(entry).to_have_count(0)
    page.get_by_role("button", name="Undo").click()
    expect(entry).to_contain_text("temperature(2) | min_p(0.1)")
    remove.click()
    expect(entry).to_have_count(0)


def test_files_are_imported_invalid_text_is_reported_and_paths_are_not_opened(open_url, modelless_url, tmp_path):
    page = open_url(modelless_url)
    page.get_by_role("tab", name="Export").click()
    page.get_by_role("button", name="File").click()
    page.locator("input[type=file]").set_input_files(write_tiny_gguf(tmp_path / "a.gguf", sequence="top_k", top_k=7))
    expect(get_stage_items(page)).to_have_text(["top_k(7)"])
    page.keyboard.press("Escape")
    paste_preset(page, "[a]\ntemp = 0\n[b]\nsampler-seq = t")
    select_option(page, "Section", "b")
    expect(get_stage_items(page)).to_have_text(["temperature(0.8)"])
    paste_preset(page, "FROM x\nPARAMETER top_k <b>many</b>")
    expect(page.get_by_role("alert")).to_contain_text("line 2: top_k must be a whole number")
    (path := tmp_path / "generation_config.json").write_text(json.dumps({"do_sample": True}))
    paste_preset(page, str(path))
    expect(page.get_by_role("alert")).to_contain_text("line 1 is not the start of")


def test_the_export_is_always_of_the_chain_shown(open_url, modelless_url):
    page = open_url(modelless_url)
    result = page.locator(".st-key-export_result")
    page.get_by_role("textbox", name="Paste a preset").fill("--samplers top_k --top-k 7")
    page.get_by_role("tab", name="Export").click()
    expect(result).to_contain_text(re.compile(r"Nothing is lost.* as\s+top_k\(7\)", re.DOTALL))

    paste_preset(page, '{"temperature": 1.3, "top_p": 0.9}')
    expect(result).to_contain_text("has no chain yet")
    expect(result).not_to_contain_text("Nothing is lost")
    expect(page.get_by_role("button", name="Download")).to_have_count(0)

    select_option(page, "Chain", "Chain B")
    expect(result).to_contain_text(re.compile(r"Nothing is lost.* as\s+min_p\(0\.1\)", re.DOTALL))
    paste_preset(page, "top_a: 0.2")
    expect(get_stage_items(page)).to_have_text(["top_a(0.2)"])
    expect(result).to_contain_text("top_a(0.2) is omitted")
    expect(result).not_to_contain_text("Nothing is lost")


def test_a_model_card_asks_for_the_section_and_the_engine(open_url, modelless_url):
    page = open_url(modelless_url)
    paste_preset(page, EXAMPLES["A model card with two modes"])
    select_option(page, "Section", "For direct answers")
    page.get_by_role("radio", name="SGLang").click()
    expect(get_stage_items(page)).to_have_text(["temperature(0.7)", "top_p(0.8)", "top_k(20)"])


def test_a_chain_is_merged_into_the_pasted_modelfile(open_url, modelless_url):
    page = open_url(modelless_url)
    page.get_by_role("tab", name="Export").click()
    paste_preset(page, "FROM story\nSYSTEM Be brief.\nPARAMETER top_k 7")
    expect(get_stage_items(page)).to_contain_text(["top_k(7)"])
    select_option(page, "Target engine", re.compile("^Ollama$"))
    code = page.get_by_test_id("stCode")
    expect(code).to_contain_text(re.compile("FROM story.*SYSTEM Be brief.*top_k 7", re.DOTALL))
    select_option(page, "Chain", "Chain B")
    page.get_by_text("Merge into the imported file").click()
    expect(code).to_contain_text(re.compile(r"FROM story.*SYSTEM Be brief.*min_p 0\.1", re.DOTALL))
