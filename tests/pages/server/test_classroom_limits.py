"""Reaches each limit in docs/classroom.md through a classroom server."""

import io
import json
import re
import zipfile
from pathlib import Path

import pytest

from samplerlab.pages.server import limits

SLOW_QUERY = {"chain": "slow", "max_tokens": 2000, "min_tokens": 2000}
PROMPT_FILE_LABEL = "Prompts, chats or a benchmark's questions"


def get_only_alert(tab):
    [alert] = filter(None, tab.alerts)
    return alert


def test_the_docs_state_each_limit():
    table = (Path(__file__).parents[3] / "docs" / "classroom.md").read_text().partition("## Limits")[2]
    stated = re.findall(r"(?m)^\| [^|]+ \| ([\d,]+)[^|]* \| Classroom mode \|", table)
    assert sorted(stated) == sorted(
        f"{v.maximum:,}" for v in vars(limits).values() if isinstance(v, limits.ClassroomLimit)
    )


def test_oversized_uploads_are_rejected(connect_client):
    visitor = connect_client()
    tab = visitor.open_tab("compare")
    assert tab.get_widget("A downloaded run").max_upload_size_mb == 50
    for headers, status in (({"Content-Length": str(51 * 2**20)}, 413), ({"Transfer-Encoding": "chunked"}, 411)):
        assert (
            visitor.send_request("PUT", "/_stcore/upload_file/a/b", None, headers).status == status
        )  # no body is sent
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("run.json", bytes(201 * 2**20))
    assert "more than 200 MB" in get_only_alert(tab.upload_file("A downloaded run", "large.zip", data.getvalue()))
    assert "not a .zip" in get_only_alert(tab.upload_file("A downloaded run", "other.zip", b"no archive"))
    tab.set_value("Prompts", "from a file")
    assert "200,000 rows" in get_only_alert(tab.upload_file(PROMPT_FILE_LABEL, "many.txt", b"a\n" * 200_001))
    assert "500,000 bytes" in get_only_alert(
        visitor.open_tab("presets").upload_file("A preset file", "long.json", b" " * 500_001)
    )


def test_the_storage_quota_is_enforced(classroom, connect_client):
    before, visitor = set(classroom.data_directory.glob("visitors/*")), connect_client()
    presets = visitor.open_tab("presets").set_value("Name", "one").click_button("Save for this model")
    [directory] = set(classroom.data_directory.glob("visitors/*")) - before
    with (directory / "sparse").open("wb") as file:
        file.truncate(1001 * 2**20)
    for tab in (
        presets.set_value("Name", "two").click_button("Save for this model"),
        visitor.open_tab("compare").click_button("Run"),
    ):
        assert "take 1,001 MB" in get_only_alert(tab)
    (directory / "sparse").unlink()


@pytest.mark.parametrize(
    ("page", "query"),
    [
        ("explore", {"prompt": "a" * 10_001}),
        ("generate", {"prompt": "a" * 5_000, "system": "b" * 5_001, "chat": 1}),
        ("score", {"text": "a" * 10_001}),
    ],
)
def test_a_long_prompt_or_text_is_rejected(page, query, connect_client):
    assert "10,001 characters, and the limit on this shared server is 10,000" in get_only_alert(
        connect_client().open_tab(page, **query)
    )


@pytest.mark.parametrize("page", ["compare", "tune"])
def test_a_long_prompt_in_a_set_is_rejected(page, connect_client):
    typed = "\n".join([*map(str, range(40)), "a" * 10_001])
    assert "10,001 characters" in get_only_alert(
        connect_client().open_tab(page).set_value("Prompts", "type them").set_value("One prompt per line", typed)
    )


def test_context_length_and_new_tokens_are_limited(connect_client):
    visitor = connect_client()
    assert "context holds 4,096" in get_only_alert(visitor.open_tab("generate", prompt="a" * 10_000))
    tab = visitor.open_tab("compare", max_tokens=100_000)
    assert tab.get_widget("Max new tokens").max == 2048 and "at most 393,216 tokens" in tab.page_source
    assert "at most 393,216 tokens" in tab.set_value("Max new tokens", 5000).page_source


@pytest.mark.parametrize(
    ("chain", "expected_message"),
    [
        ("grammar('root ::= \"" + "a" * 100_000 + "\"')", "the limit is 100,000"),
        ("grammar('root ::= " + "(" * 101 + '"a"' + ")" * 101 + "')", "nested too deeply; the limit is 100"),
        ("json_schema(" + '{"items": ' * 65 + "{}" + "}" * 65 + ")", "nested too deeply; the limit is 64"),
        (" | ".join(["top_k(5)"] * 65), "the limit is 64"),
    ],
    ids=["grammar size", "grammar nesting", "schema nesting", "stages"],
)
def test_a_chain_that_is_too_large_leaves_the_old_one(chain, expected_message, connect_client):
    tab = connect_client().open_tab("explore", chain="top_k(9)").send_action("text", 0, chain)
    assert expected_message in get_only_alert(tab) and "kept 9 of 257" in tab.view["parts"]["cards0"]


def test_grid_size_and_total_tokens_are_limited(connect_client):
    def build_grid(*sizes):
        return " | ".join(f"top_k({json.dumps(list(range(1, size + 1)))})" for size in sizes)

    visitor, chains = connect_client(), "Chains, one per line"
    tab = visitor.open_tab("compare")
    assert not tab.set_value(chains, build_grid(20, 10)).alerts
    assert "There are 400 settings" in get_only_alert(tab.set_value("Models", ["first", "second"]))
    assert "There are 201 settings" in get_only_alert(tab.set_value(chains, f"{build_grid(20, 10)}\ngreedy"))
    assert "the limit is 10,000" in get_only_alert(tab.set_value(chains, build_grid(100, 100, 100)))
    assert "may generate 2,048,000 tokens" in get_only_alert(tab.set_value(chains, "greedy").set_value("Samples", 1000))
    assert "may generate 1,048,576 tokens" in get_only_alert(
        tab.set_value(chains, "beam(256)").set_value("Samples", 1).set_value("Max new tokens", 128)
    )
    assert "may generate 1,048,576 tokens" in get_only_alert(tab.click_button("Run")) and not tab.has_widget("Stop")
    assert "may generate 1,048,576" in get_only_alert(
        visitor.open_tab("generate", chain=["beam(256)"] * 2, max_tokens=2048)
    )
    assert "may generate 2,000,000" in get_only_alert(
        visitor.open_tab("tune").set_value("Budget, in tokens", 2_000_000)
    )
    assert "the limit is 200" in get_only_alert(
        visitor.open_tab("tune").set_value("Sampler families", [build_grid(20, 11)])
    )


def test_jobs_in_all_of_a_visitors_tabs_count_together(connect_client):
    visitor = connect_client()
    finished = visitor.open_tab("generate", max_tokens=3, min_tokens=3).wait_until_idle()
    run = (
        visitor.open_tab("compare", **SLOW_QUERY)
        .set_value("Prompt count", 1)
        .set_value("Samples", 1)
        .click_button("Run")
    )
    generating_tabs = [visitor.open_tab("generate", **SLOW_QUERY) for _ in range(3)]
    assert not any(generating_tabs[0].click_button("Generate").alerts)  # it replaces the tab's previous job
    fifth = visitor.open_tab("generate", max_tokens=1)
    others = [
        visitor.open_tab("score"),
        visitor.open_tab("compare").click_button("Run"),
        visitor.open_tab("tune").click_button("Tune"),
    ]
    for tab in [fifth, *others, finished.send_action("branch", 0, 0, 0)]:
        assert "5 jobs running across your tabs, and the limit on this shared server is 4" in get_only_alert(tab)
    assert connect_client().open_tab("generate", max_tokens=1).wait_until_idle().texts
    generating_tabs[0].click_button("Stop")
    assert fifth.click_button("Generate").wait_until_idle().texts
    run.rerun_script().click_button("Stop").wait_until_idle()
