"""`check_server` on mock servers whose samplers have a known fault, or none."""

import json

import pytest
from mock_servers import run_mock_server

import samplerlab as sl
from samplerlab.cli import main

pytestmark = pytest.mark.slow
CHAIN = "top_p(0.6) | min_p(0.4) | temperature(0.4)"


def create_omission(*names):
    return lambda chain: sl.Chain(stage for stage in chain.stages if stage.name not in names)


def swap_temperature_and_top_p(chain):
    stages = {stage.name: stage for stage in chain.stages}
    swapped = {"temperature": stages["top_p"], "top_p": stages["temperature"]}
    return sl.Chain(swapped.get(stage.name, stage) for stage in chain.stages)


def check_mock(engine, chain, rewrite_chain=lambda chain: chain, **options):
    with run_mock_server(engine, rewrite_chain=rewrite_chain) as server:
        return sl.check_server(server.url, chain, **options)


def get_statuses(result):
    return {item.stage: item.status for item in result.stages}


def test_ignored_min_p_is_named():
    result = check_mock("ollama", CHAIN, create_omission("min_p"))
    assert result.summary == "Failed: the server ignores min_p(0.4)."
    assert get_statuses(result) == {"top_p(0.6)": "applied", "min_p(0.4)": "ignored", "temperature(0.4)": "applied"}
    assert result.observed_chain == "top_p(0.6) | temperature(0.4)"


@pytest.mark.parametrize(
    ("engine", "chain", "observed_chain"),
    [
        ("ollama", "top_k(10) | top_p(0.8) | temperature(0.5)", "top_k(10) | temperature(0.5) | top_p(0.8)"),
        ("vllm", "temperature(0.5) | top_p(0.7)", "top_p(0.7) | temperature(0.5)"),
    ],
)
def test_swapped_temperature_and_top_p_are_named(engine, chain, observed_chain):
    result = check_mock(engine, chain, swap_temperature_and_top_p)
    assert (result.verdict, result.observed_chain) == ("failed", observed_chain)
    assert result.summary == "Failed: the server applies {} before {}.".format(*observed_chain.split(" | ")[-2:])


def test_two_ignored_stages_are_both_named():
    result = check_mock("ollama", "top_k(4) | min_p(0.3) | temperature(0.7)", create_omission("top_k", "min_p"))
    assert result.observed_chain == "temperature(0.7)"


def test_penalty_on_the_output_is_tested_inside_texts():
    chain = "penalties(presence=2, count_prompt=false)"
    assert check_mock("vllm", chain).verdict == "passed"
    assert [item.status for item in check_mock("vllm", chain, create_omission("penalties")).stages] == ["ignored"]


def test_added_stage_fails_without_naming_a_stage_of_the_chain():
    result = check_mock(
        "ollama", "top_k(12)", lambda chain: sl.Chain.parse(f"{chain} | top_k({3 if 'top_k(12)' in str(chain) else 0})")
    )
    assert (result.verdict, result.observed_chain) == ("failed", None)
    assert get_statuses(result) == {"top_k(12)": "untested"}


@pytest.mark.parametrize("engine", ["sglang", "openai"])
def test_servers_without_raw_logprobs_or_plain_text_are_checked(engine):
    assert check_mock(engine, "top_p(0.5)").verdict == "passed"
    assert get_statuses(check_mock(engine, "temperature(0.4)", create_omission("temperature"))) == {
        "temperature(0.4)": "ignored"
    }


def test_stage_without_effect_is_not_reported_as_applied():
    result = check_mock("ollama", "top_k(1000) | temperature(0.5)")
    assert result.verdict == "inconclusive"
    assert get_statuses(result) == {"top_k(1000)": "untested", "temperature(0.5)": "applied"}


def test_order_that_needs_more_draws_is_inconclusive():
    result = check_mock("ollama", "top_p(0.9) | temperature(0.7)", max_draws=64)
    assert (result.verdict, result.notes[0]) == (
        "inconclusive",
        "Other orders ruled out: 0 of 1. Needing more draws: 1.",
    )


def test_server_defaults_are_tested_without_sending_settings():
    with run_mock_server("vllm") as server:
        result = sl.check_server(server.url, "top_k(3)", use_server_defaults=True)
        assert server.generation_requests[-1].body.keys().isdisjoint({"top_k", "temperature"})
    assert get_statuses(result) == {"top_k(3)": "ignored"}


def test_command_prints_the_counts_and_exits_with_3_on_failure(capsys):
    with run_mock_server("ollama", rewrite_chain=create_omission("min_p")) as server:
        assert main(["check-server", server.url, "--chain", "top_k(2)"]) == 0
        output = capsys.readouterr()
        assert "Passed: " in output.out
        assert "may use up to about 1,948 output tokens" in output.err
        assert main(["check-server", server.url, "--chain", "min_p(0.5)", "--json"]) == 3
    result = json.loads(capsys.readouterr().out)
    assert [(item["stage"], item["status"]) for item in result["stages"]] == [("min_p(0.5)", "ignored")]
    tokens = [token for position in result["positions"] for token in position["tokens"]]
    assert result["draw_count"] / 2 < sum(token["count"] for token in tokens) <= result["draw_count"]
    assert any(token["count"] and token["expected_range"] == [0, 0] for token in tokens)


@pytest.mark.parametrize(
    ("chain", "options", "message"),
    [
        ("tail_free(0.9)", {}, "cannot run tail_free"),
        ("beam(2)", {}, "searches over whole sequences"),
        ("top_k(2)", {"max_draws": 10**9}, "max_draws"),
        ("top_k(2)", {"prompts": [1]}, "prompts must be"),
    ],
)
def test_invalid_request_is_refused(chain, options, message):
    with pytest.raises(ValueError, match=message):
        check_mock("ollama", chain, **options)


def test_server_without_logprobs_and_local_model_are_refused(tiny_model):
    with run_mock_server("openai", logprobs_mode="absent") as server, pytest.raises(ValueError, match="no logprobs"):
        sl.check_server(server.url, "top_p(0.5)")
    for server in (tiny_model, "openai-community/gpt2"):
        with pytest.raises(ValueError, match="server must be an address"):
            sl.check_server(server, "top_p(0.5)")
