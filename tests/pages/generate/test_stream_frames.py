"""The frames that the Generate page streams while texts are being generated."""

from playwright.sync_api import expect
from tiny_models import create_scripted_model

import samplerlab as sl
from samplerlab.analysis.views.incremental_tokens import IncrementalTokenRenderer
from samplerlab.analysis.views.token_text import render_tokens


def render_full_text(text, marks):
    steps = text.build_step_columns()
    steps["alternatives"] = [
        [text.vocab.format_token(token) for token in ids if token >= 0] for ids in steps["top_ids"]
    ]
    return render_tokens(text.token_texts, steps, marks)


def test_incremental_rendering_equals_rendering_the_full_text(tiny_model):
    renderer, scripted = IncrementalTokenRenderer(), create_scripted_model("<b>", "a", b"\xc3", b"\xa9", "S", "T", "!")
    beams = [sl.generate(tiny_model, "x", "beam(3)", max_tokens=length)[0] for length in range(1, 13)]
    for step, text in enumerate([*sl.stream(scripted, "x", "greedy", stop=["ST!"]), *beams]):
        marks = [1] if step > 3 else []
        assert renderer.render_range(text, 0, marks) == render_full_text(text, marks)
    assert (
        render_full_text(beams[-1], []).endswith(tail := renderer.render_range(beams[-1], 9, []))
        and tail.count("<span") == 3
    )


def test_a_frame_omits_only_the_parts_that_the_client_has(connect_client):
    visitor = connect_client()
    tab = visitor.open_tab("generate", chain="slow", max_tokens=2000, min_tokens=2000)
    request = {"secret": tab.view["streamSecret"], "frame": tab.view["frame"]}
    assert "cards0" not in visitor.send_json("frame", request)["parts"]
    assert "cards0" in visitor.send_json("frame", request)["parts"]  # as if the previous response had been lost
    tab.click_button("Stop").wait_until_idle()
    assert visitor.send_json("frame", request) is None and "It was stopped" in tab.view["parts"]["text0"]


def test_streaming_falls_back_to_reruns_if_the_frame_route_fails(classroom, open_url):
    page = open_url("about:blank")
    page.route("**/samplerlab/frame", lambda route: route.abort())
    page.goto(f"{classroom.url}/generate?chain=slow&max_tokens=2000&min_tokens=2000&key={classroom.key}")
    expect(page.locator(".token").nth(15)).to_be_attached()
    page.unroute_all()
    with page.expect_response(lambda response: response.url.endswith("/frame") and response.status == 200):
        pass
    page.get_by_role("button", name="Stop", exact=False).first.click()
    expect(page.locator(".finish-reason")).to_contain_text("It was stopped.")
