"""Generation through each engine's adapter, against mocks."""

import math
import pickle

import numpy as np
import pytest
from mock_servers import (
    CONTEXT_LENGTH,
    EOS_TOKEN_ID,
    MOCK_ENGINES,
    PIECES,
    Reply,
    normalize_logits,
    render_messages,
    run_mock_server,
    tokenize_text,
)

import samplerlab as sl
from samplerlab.generation.schemas.errors import ModelChoiceError, ServerError, UnsupportedChainError

PROMPT = "the cat sat"
CHAT_TOKEN_IDS = tokenize_text(render_messages([{"role": "user", "content": PROMPT}]))
LOGPROBS_STAGES = {"vllm": "raw", "sglang": "tempered", "openai": "raw", "lmstudio": "absent", "ollama": "raw"}


@pytest.fixture(scope="module", params=MOCK_ENGINES)
def server(request):
    with run_mock_server(request.param) as server:
        yield server


@pytest.fixture(scope="module")
def model(server):
    return sl.load_model(server.url)


def decode_greedily(server, token_count):
    token_ids = list(CHAT_TOKEN_IDS)
    for _ in range(token_count):
        token_ids.append(int(server.compute_logits(token_ids).argmax()))
    assert EOS_TOKEN_ID not in token_ids
    return [PIECES[token_id] for token_id in token_ids[len(CHAT_TOKEN_IDS) :]]


def test_engine_and_logprobs_stage_are_detected(server, model):
    assert (model.client.adapter.engine, model.client.logprobs_stage) == (server.engine, LOGPROBS_STAGES[server.engine])
    assert f"{model.client.adapter.title}" in model.format_description()


def test_greedy_text_and_usage_match_the_mock_model(server, model):
    [completion] = sl.generate(model, PROMPT, "greedy", max_tokens=5)
    assert (completion.text, completion.finish_reason) == ("".join(decode_greedily(server, 5)), "length")
    assert "".join(completion.token_texts) == completion.text
    assert (len(completion.token_ids), completion.usage) == (5, (len(CHAT_TOKEN_IDS), 5, 1, 0))
    assert pickle.loads(pickle.dumps(completion)).text == completion.text


@pytest.mark.parametrize("chain", ["", "temperature(0.7) | top_p(0.8)", "top_p(1) | temperature(1.3)"])
def test_server_samples_from_the_chain_whatever_its_defaults(server, model, chain, monkeypatch):
    received_chains = []
    monkeypatch.setattr(server, "rewrite_chain", lambda chain: received_chains.append(chain) or chain)
    if "0.8" in chain and server.engine in ("ollama", "lmstudio"):  # they apply the temperature last
        with pytest.raises(UnsupportedChainError, match="runs top_p before temperature"):
            sl.generate(model, PROMPT, chain)
        assert not received_chains
        return
    sl.generate(model, PROMPT, chain, max_tokens=1)
    logits = server.compute_logits(CHAT_TOKEN_IDS).astype(np.float32)
    actual = received_chains[0].start(CHAT_TOKEN_IDS).probs(logits)
    np.testing.assert_allclose(actual, sl.Chain.parse(chain).probs(logits), atol=1e-6)


@pytest.mark.parametrize("chain", ["top_a(0.2)", "beam(2)", "dry(0.8)", "typical(0.5)"])
def test_unsupported_chain_is_rejected_before_any_request(server, model, chain):
    request_count = len(server.generation_requests)
    with pytest.raises(UnsupportedChainError, match=chain.partition("(")[0]):
        sl.generate(model, PROMPT, ["greedy", chain])
    assert len(server.generation_requests) == request_count


def test_stop_string_ends_the_text(server, model):
    pieces = decode_greedily(server, 5)
    [completion] = sl.generate(model, PROMPT, "greedy", stop=pieces[3][1:] + pieces[4][:2])
    assert (completion.text, completion.finish_reason) == ("".join(pieces[:3]) + " ", "stop")


def test_deltas_join_to_the_text(server, model):
    deltas = list(sl.stream(model, PROMPT, "greedy", max_tokens=5, output_kind="delta"))
    assert "".join(delta.text for delta in deltas) == "".join(decode_greedily(server, 5))
    assert sum(len(delta.token_ids) for delta in deltas) == 5


def test_eos_token_ends_a_text_without_a_length_limit(model):
    completions = sl.generate(model, PROMPT, "temperature(2)", max_tokens=None, n=3)
    assert {completion.finish_reason for completion in completions} == {"eos"}
    assert len({completion.text for completion in completions}) == 3


def test_steps_have_only_the_figures_that_the_server_determines(server, model):
    steps = sl.generate(model, PROMPT, "temperature(0.5)", max_tokens=2)[0].steps
    assert not {"entropy", "kept", "mass_kept", "mu"} & set(steps)
    assert ("token_id" in steps) == (server.engine == "vllm")
    if server.engine == "lmstudio":
        assert list(steps) == ["token", "text"]
        return
    logits, token_id = server.compute_logits(CHAT_TOKEN_IDS), PIECES.index(steps["text"][0])
    logprobs = normalize_logits(logits * 2 if server.engine == "sglang" else logits)
    present, absent = ("sampler_surprisal", "surprisal")[:: 1 if server.engine == "sglang" else -1]
    assert steps[present][0] == pytest.approx(-logprobs[token_id] / math.log(2), abs=1e-5)
    assert absent not in steps
    assert steps["unseen_mass"][0] == pytest.approx(np.exp(np.sort(logprobs)[:-20]).sum())


def test_next_token_has_the_models_top_logprobs(server, model):
    if server.engine == "lmstudio":
        with pytest.raises(ValueError, match="gives no logprobs"):
            model.fetch_next_token(PROMPT)
        return
    expected = np.sort(normalize_logits(server.compute_logits(CHAT_TOKEN_IDS)))[::-1][:20]
    assert [item.logprob for item in model.fetch_next_token(PROMPT).top_logprobs] == pytest.approx(expected)


@pytest.mark.parametrize("mode", ["tempered", "final", "absent"])
def test_logprobs_stage_is_measured_and_not_assumed(mode):
    with run_mock_server("vllm", logprobs_mode=mode) as server:
        model = sl.load_model(server.url)
        assert model.client.logprobs_stage == mode
        assert math.isnan(sl.generate(model, PROMPT, "temperature(0.5) | top_k(3)", max_tokens=2)[0].mean_surprisal)
        with pytest.raises(ValueError, match="best_of needs the model's logprobs"):
            sl.generate(model, PROMPT, "temperature(0.5)", best_of=2)


def test_seed_determines_a_text_whatever_the_other_prompts():
    with run_mock_server("vllm") as server:
        model = sl.load_model(server.url)
        texts = [
            [c.text for c in sl.generate(model, p, "", max_tokens=6, seed=s)]
            for p, s in [("a", 1), (["b", "a"], 1), ("a", 2)]
        ]
    assert texts[0][0] == texts[1][1] != texts[2][0]


def test_fragment_selects_among_several_models():
    with run_mock_server("ollama", model_ids=["small:latest", "large:7b"]) as server:
        with pytest.raises(ModelChoiceError, match=f"Name one, as in {server.url}#small:latest") as caught:
            sl.load_model(server.url)
        assert caught.value.model_ids == ("small:latest", "large:7b")
        with pytest.raises(ModelChoiceError, match=r"has no model larg:7b\. It has large:7b, small"):
            sl.load_model(f"{server.url}#larg:7b")
        assert sl.load_model(f"{server.url}#Small").client.info.model_id == "small:latest"


def test_user_can_correct_the_engine():
    with run_mock_server("vllm") as server:
        server.routes["/v1/models"] = Reply(200, {"data": [{"id": "mock", "owned_by": "proxy"}]})
        with pytest.raises(UnsupportedChainError, match="OpenAI-style API cannot run min_p"):
            sl.generate(sl.load_model(server.url), PROMPT, "min_p(0.1)")
        model = sl.load_model(server.url, engine="vLLM")
        sl.generate(model, PROMPT, "min_p(0.1)", max_tokens=1)
        assert (model.name, server.requests[-1].body["min_p"]) == (f"vllm+{server.url}", 0.1)
        with pytest.raises(ServerError, match="HTTP 404"):
            sl.load_model(f"ollama+{server.url}")


def test_rejected_fields_are_omitted_only_if_they_change_no_distribution():
    with run_mock_server("openai", rejected_fields={"seed", "max_tokens", "frequency_penalty"}) as server:
        model = sl.load_model(server.url)
        assert len(sl.generate(model, PROMPT, "greedy", max_tokens=3)[0].token_ids) == 3
        with pytest.raises(ServerError, match="Unsupported parameter: 'frequency_penalty'"):
            sl.generate(model, PROMPT, "penalties(frequency=0.5, count_prompt=false)")


def test_hosted_base_model_continues_plain_text():
    with run_mock_server("openai") as server:
        server.routes["/v1/chat/completions"] = Reply(404, {"error": {"message": "This is not a chat model"}})
        model = sl.load_model(server.url)
        [completion] = sl.generate(model, PROMPT, "greedy", max_tokens=1)
        assert completion.text == PIECES[server.compute_logits(tokenize_text(PROMPT)).argmax()]
        server.routes.clear()
        with pytest.raises(ServerError, match="`other` does not exist"):
            sl.load_model(f"{server.url}#other")


def test_ollama_go_sampler_gets_its_own_order_and_no_penalties():
    with run_mock_server("ollama", version="0.24.0", architecture="qwen3") as server:
        model = sl.load_model(server.url)
        sl.generate(model, PROMPT, "temperature(0.7) | top_p(0.8)", max_tokens=1, stop="\n")
        assert server.requests[-1].body["options"]["stop"] == ["\n", "<|end|>"]
        with pytest.raises(UnsupportedChainError, match="ignores penalties"):
            sl.generate(model, PROMPT, "penalties(repeat=1.2, last_n=64)")


def test_separate_reasoning_is_restored_as_a_block():
    deltas = [{"delta": {"reasoning_content": "Hm"}}, {"delta": {"content": "Yes"}, "finish_reason": "stop"}]
    with run_mock_server("openai") as server:
        model = sl.load_model(server.url)
        server.answer_request = lambda path, body: [{"choices": [delta]} for delta in deltas]
        [completion] = sl.generate(model, PROMPT, "greedy")
    assert (completion.reasoning, completion.response, completion.token_ids) == ("Hm", "Yes", [])
    assert model.client.usage.unreported_request_count == 1


def test_text_ends_at_a_full_context_that_vllm_would_reject():
    with run_mock_server("vllm") as server:
        [completion] = sl.generate(sl.load_model(server.url), [3] * (CONTEXT_LENGTH - 2), "greedy")
    assert (len(completion.token_ids), completion.finish_reason) == (2, "context_full")
