from urllib.parse import urlencode

from browser_app import fill_and_submit
from playwright.sync_api import expect

import samplerlab as sl

TEXT = "The <b>cat</b> sat on the mat, and paid $3 or $4 for a **purple** hat."


def test_a_text_is_scored_and_its_cut_tokens_follow_the_slider(open_page, smollm2):
    page = open_page("/score?chain=top_k(50) | min_p(0.001)")
    fill_and_submit(page.get_by_role("textbox", name="Text to score"), TEXT, "Control+Enter")
    expect(page.locator(".scored-text")).to_have_text(TEXT)
    for key, chain in (("Shift", "top_k(50) | min_p(0.001)"), ("End", "top_k(50) | min_p(1)")):
        page.get_by_label("Chain A min_p p", exact=True).press(key)
        expected = sl.score(smollm2, TEXT, chain)
        for stage in ("top_k", "min_p"):
            cut = expected.tokens.text[expected.tokens[chain] == stage].tolist()
            expect(page.locator(f"[data-cut^={stage}]")).to_have_text(cut)
        expect(page.locator(".coverage")).to_contain_text(f"{expected.coverage[chain]:.1%}")
    expect(page.locator(".perplexity")).to_have_text(f"{expected.perplexity:,.2f}")
    page.locator("[data-cut^=min_p]").first.hover()
    expect(page.locator(".sl-tooltip")).to_contain_text("Cut by min_p")


def test_error_messages_name_the_text_box(open_page):
    page = open_page("/score?chain=greedy")
    too_short = "“Text to score” is too short to score: it needs at least 2 tokens, since the first has no context"
    for text, message in (("", too_short), ("a" * 50_001, "“Text to score” has 50,001 characters"), ("a", too_short)):
        fill_and_submit(page.get_by_role("textbox", name="Text to score"), text, "Control+Enter")
        expect(page.get_by_role("alert")).to_contain_text(message)


def test_a_beam_chain_marks_the_tokens_that_its_search_cannot_reach(open_page, smollm2):
    page = open_page("/score?" + urlencode({"chain": "penalties(1.5) | beam(3)", "text": TEXT}))
    [cut_names] = map(
        (score := sl.score(smollm2, TEXT, "penalties(1.5) | beam(3)")).get_removing_stage_names, score.removed_by
    )
    expected = [piece for piece, name in zip(score.pieces, cut_names, strict=True) if name == "beam"]
    assert 0 < len(expected) < len(cut_names)
    expect(page.locator("[data-cut^=beam]")).to_have_text(expected)
