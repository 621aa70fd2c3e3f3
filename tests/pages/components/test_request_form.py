import re
from pathlib import Path

import pytest
from browser_app import fill_and_submit
from playwright.sync_api import expect

CASES = Path(__file__).parents[2] / "analysis" / "prompts" / "cases"


def upload_prompts(page, path):
    page.get_by_role("combobox", name="Prompts").click()
    page.get_by_role("option", name="from a file").click()
    expect(page.get_by_role("textbox", name="Prompt template")).to_be_visible()
    page.get_by_test_id("stMain").locator("input[type=file]").last.set_input_files(path)


def get_first_prompt(page):
    return page.get_by_role("region", name="The first prompt as the model receives it")


@pytest.mark.parametrize("url_path", ["/compare", "/tune"])
def test_a_form_shows_the_first_prompt_and_applies_a_template(open_page, tmp_path, url_path):
    rows = "".join(f"<b>Which</b> is {index}?,Neon,Tin,B\n" for index in range(40))
    (path := tmp_path / "mmlu.csv").write_text(rows)
    page = open_page(url_path)
    upload_prompts(page, path)
    expect(get_first_prompt(page)).to_contain_text("<|im_start|>user\n<b>Which</b> is 0?\nA. Neon\nB. Tin<|im_end|>")
    template_box = page.get_by_role("textbox", name="Prompt template")
    fill_and_submit(template_box, "{questoin}", "Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("'questoin' is not among the columns")
    fill_and_submit(template_box, "{question} {choices} Letter:", "Control+Enter")
    expect(get_first_prompt(page)).to_contain_text("B. Tin Letter:<|im_end|>")


def test_a_finished_reply_is_continued_only_on_request_and_a_copy_keeps_the_option(open_page):
    page = open_page("/compare?max_tokens=2")
    upload_prompts(page, CASES / "from-and-value.json")
    expect(get_first_prompt(page)).to_have_text(re.compile(r"<\|im_start\|>assistant\s*$"))
    page.get_by_text("Continue a chat's last reply").click()
    expect(get_first_prompt(page)).to_have_text(re.compile(r"assistant\s+Iceland\.\s*$"))
    page.get_by_role("button", name=re.compile("Run$")).click()
    page.get_by_role("button", name="Edit a copy").click()
    expect(get_first_prompt(page)).to_have_text(re.compile(r"assistant\s+Iceland\.\s*$"))


def test_the_first_click_on_run_starts_with_the_prompts_just_typed(open_page):
    page = open_page("/compare?max_tokens=2")
    page.get_by_role("combobox", name="Prompts").click()
    page.get_by_role("option", name="type them").click()
    page.get_by_role("textbox", name="One prompt per line").fill("Typed a moment ago")
    page.get_by_role("button", name=re.compile("Run$")).click()
    expect(page.locator(".prompt-text").first).to_contain_text("Typed a moment ago")
