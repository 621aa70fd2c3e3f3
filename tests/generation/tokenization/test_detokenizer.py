import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_models import EOS_TOKEN_ID, VOCAB_SIZE, create_mock_model, create_scripted_model

import samplerlab as sl
from samplerlab.generation.schemas.options import GenerationOptions
from samplerlab.generation.tokenization.detokenizer import IncrementalDetokenizer


def generate_one(model, prompt="x", chain="greedy", **options):
    [text] = sl.generate(model, prompt, chain, **options)
    assert "".join(text.token_texts) == text.text
    return text


def stream_deltas(model, **options):
    return [text.text for text in sl.stream(model, "x", "greedy", output_kind="delta", **options)]


def test_a_stop_string_matches_text_across_tokens():
    text = generate_one(create_scripted_model("ok", ".\n", "Q", ": why", "more"), stop="\nQ:")
    assert (text.text, len(text.token_ids), text.finish_reason) == ("ok.", 4, "stop")


def test_earliest_of_two_matching_stops_is_used():
    assert generate_one(create_scripted_model("a", "bcd"), stop=["c", "bcd"]).text == "a"


def test_a_stop_string_in_the_prompt_does_not_count():
    text = generate_one(create_scripted_model("a", "b"), stop=["x", "xa"])
    assert (text.text, text.finish_reason) == ("ab", "eos")


def test_stream_withholds_a_partial_stop_and_flushes_it_at_the_end():
    assert stream_deltas(create_scripted_model("a", "EN", "D"), stop="END") == ["a", "", ""]
    assert stream_deltas(create_scripted_model("a", "EN"), stop="END") == ["a", "", "EN"]
    assert stream_deltas(create_scripted_model("a", "EN"), stop="END", max_tokens=2) == ["a", "EN"]


def test_stop_tokens_and_sequences_are_excluded_from_the_text():
    model = create_scripted_model("a", "b", "a", "c", "d")
    a, c = model.vocab.encode("ac")
    assert generate_one(model, stop_token_ids=[c]).text == "aba"
    assert stream_deltas(model, stop_token_ids=[[a, c]]) == ["", "ab", "", ""]


def test_min_tokens_suppresses_eos_and_every_stop():
    assert generate_one(create_scripted_model("a"), min_tokens=3).token_ids.index(EOS_TOKEN_ID) == 3
    model = create_scripted_model("a", "b", "a", "c")
    assert generate_one(model, stop="a", min_tokens=1).text == "ab"
    assert generate_one(model, stop_token_ids=model.vocab.encode("a"), min_tokens=1).steps.token[0] != "a"


def test_min_tokens_conflict_affects_only_its_own_sequence():
    conflicting, unaffected = sl.generate(
        create_scripted_model("a", "b"), "x", [f"allow([{EOS_TOKEN_ID}])", "greedy"], min_tokens=2
    )
    assert (conflicting.finish_reason, conflicting.token_ids, unaffected.text) == ("conflict", [], "ab")
    assert "allow" in conflicting.detail and "min_tokens" in conflicting.detail


@pytest.mark.parametrize(
    "eos_token_id, expected", [([EOS_TOKEN_ID, 9], {EOS_TOKEN_ID, 9}), (9, {EOS_TOKEN_ID, 9}), (None, {EOS_TOKEN_ID})]
)
def test_eos_tokens_come_from_the_tokenizer_and_the_generation_config(eos_token_id, expected):
    model = create_mock_model(lambda tokens: 9.0 * (torch.arange(VOCAB_SIZE) == 9), eos_token_ids=eos_token_id)
    assert model.vocab.eos_token_ids == expected
    assert generate_one(model, max_tokens=3).finish_reason == ("eos" if 9 in expected else "length")
    assert not expected & set(generate_one(model, chain="ignore_eos | greedy", max_tokens=3).token_ids)
    assert not expected & set(generate_one(model, max_tokens=3, min_tokens=3).token_ids)


@pytest.mark.parametrize("max_tokens", [10, None])
def test_context_length_limits_the_output_and_the_prompt(max_tokens):
    model = create_mock_model(lambda tokens: torch.arange(VOCAB_SIZE), context_length=16)
    text = generate_one(model, "x" * 14, max_tokens=max_tokens)
    assert (len(text.token_ids), text.finish_reason) == (2, "context_full")
    with pytest.raises(ValueError, match=r"20 tokens.*holds 16"):
        generate_one(model, "x" * 20)


@pytest.mark.parametrize("chain", ["greedy", "temperature(2)", "beam(2)", "grammar('root ::= .*')"])
def test_logits_beyond_the_tokenizer_are_never_drawn(chain):
    text = generate_one(
        create_mock_model(lambda tokens: 30.0 * (torch.arange(VOCAB_SIZE + 3) >= VOCAB_SIZE)), chain=chain, max_tokens=5
    )
    assert max(text.token_ids + sum(text.steps.top_ids, [])) < VOCAB_SIZE  # noqa: RUF017


def test_bytes_of_one_character_join_and_keep_their_own_labels():
    model = create_scripted_model(b"\xe2", b"\x82", b"\xac")
    assert stream_deltas(model, max_tokens=3) == ["", "", "€"]
    assert generate_one(model, max_tokens=3).steps.token.tolist() == [r"\xe2", r"\x82", r"\xac"]
    assert generate_one(model, max_tokens=2).text == "\ufffd"


def test_spaces_before_punctuation_stay():
    assert generate_one(create_scripted_model("a", " ,", " b", " .")).text == "a , b ."


@pytest.mark.slow
@settings(derandomize=True, max_examples=300)
@given(st.lists(st.text("abé", min_size=1, max_size=3)), st.lists(st.text("abé", min_size=1, max_size=4), max_size=3))
def test_streamed_text_only_grows_and_ends_before_the_first_stop(pieces, stops):
    detokenizer = IncrementalDetokenizer(
        sl.Vocabulary([piece.encode() for piece in pieces], list), GenerationOptions(stop=tuple(stops))
    )
    for token in range(len(pieces)):
        before, full_text = detokenizer.text, "".join(pieces[: token + 1])
        reason = detokenizer.append_token(token)
        assert detokenizer.text.startswith(before)
        if starts := [full_text.find(stop) for stop in stops if stop in full_text]:
            assert (reason, detokenizer.text) == ("stop", full_text[: min(starts)])
            return
        assert reason is None
    detokenizer.flush_text()
    assert detokenizer.text == "".join(pieces)
