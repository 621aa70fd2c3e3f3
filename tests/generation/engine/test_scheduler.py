import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from hashed_model import compute_hashed_logits, create_hashed_model, get_token_ids
from tiny_models import VOCAB_SIZE, create_mock_model

import samplerlab as sl
from samplerlab.generation.api import create_request
from samplerlab.generation.engine import scheduler
from samplerlab.generation.runtime import thread_pool
from samplerlab.samplers.stage import STAGES

CHAINS = [
    "top_p(0.9)",
    "typical(0.8)",
    "mirostat_v2(3, 0.5)",
    "penalties(1.5) | xtc(0.5) | temperature(0.9)",
    "beam(3)",
]
PROMPTS = ["a", "a longer prompt", "b"]


@pytest.fixture(scope="module")
def expected_token_ids():
    return get_token_ids(sl.generate(create_hashed_model(), PROMPTS, CHAINS, n=2, max_tokens=8))


def test_output_is_independent_of_batching_and_concurrent_requests(model, expected_token_ids):
    requests = [(prompt, chain) for chain in CHAINS for prompt in PROMPTS]
    with ThreadPoolExecutor(6) as executor:
        separate_results = executor.map(lambda request: sl.generate(model, *request, n=2, max_tokens=8), requests)
    assert [tokens for texts in separate_results for tokens in get_token_ids(texts)] == expected_token_ids
    assert get_token_ids(sl.generate(model, PROMPTS, CHAINS, n=2, max_tokens=8, seed=1)) != expected_token_ids


def test_engine_samples_the_same_tokens_as_sequence_state(model):
    text = sl.generate(model, "abc", CHAINS[2], n=2, max_tokens=8, seed=5)[1]
    sequence, tokens, mu_values = (
        text.chain.start(text.prompt_token_ids, seed=5, sample=1),
        list(text.prompt_token_ids),
        [],
    )
    for _ in text.token_ids:
        mu_values.append(sequence.mu)
        tokens.append(sequence.sample(compute_hashed_logits(tokens)))
        sequence.accept(tokens[-1])
    assert tokens[3:] == text.token_ids
    assert text.steps.mu.tolist() == pytest.approx(mu_values) and mu_values[0] == 6


def test_prompt_is_prefilled_once_and_identical_sequences_share_a_row(model):
    sl.generate(model, PROMPTS, ["greedy", "top_k(1)", "temperature(0)"], n=4, max_tokens=3, min_tokens=3)
    assert model.client.backend.calls == [(0, 3), (3, 0), (3, 0)]


@pytest.mark.slow
def test_chains_with_one_batch_key_match_separate_sampling(model):
    grids = ["temperature([0, 0.5, 2]) | top_p([0, 0.3, 0.9]) | min_p([0.01, 0.2])", "typical([0.2, 0.9], [1, 30])"]
    chains = [chain for grid in [*grids, "mirostat_v2([2, 6], [0.1, 1])"] for chain in sl.Chain.grid(grid)]
    assert len({chain.batch_key for chain in chains}) == 5
    batched = sl.generate(model, "abc", chains, max_tokens=6)
    separate = [sl.generate(model, "abc", chain, max_tokens=6)[0] for chain in chains]
    assert get_token_ids(batched) == get_token_ids(separate)
    assert all(
        a.steps.kept.equals(b.steps.kept) and a.steps.mu.equals(b.steps.mu)
        for a, b in zip(batched, separate, strict=True)
    )


def test_multithreaded_sampling_preserves_output_and_torch_thread_count(model, expected_token_ids, monkeypatch):
    @sl.stage
    def record_thread_name(logits, tokens):
        thread_names.add(threading.current_thread().name)

    thread_names, thread_count = set(), torch.get_num_threads()
    monkeypatch.setattr(thread_pool, "get_chunk_count", lambda tensor, row_count: 3)
    assert get_token_ids(sl.generate(model, PROMPTS, CHAINS, n=2, max_tokens=8)) == expected_token_ids
    sl.generate(model, PROMPTS, "record_thread_name", n=4, max_tokens=2)
    assert thread_names == {model.client.engine.run_on_thread(lambda: threading.current_thread().name)}
    assert thread_pool.map_chunks(lambda _: torch.get_num_threads(), range(6), 3) == [1] * 6
    assert ThreadPoolExecutor(1).submit(torch.get_num_threads).result() == torch.get_num_threads() == thread_count


def test_batch_size_respects_the_memory_budget(model, expected_token_ids, monkeypatch):
    model.client.backend.bytes_per_token = 10**6
    monkeypatch.setattr(scheduler.memory, "get_free_bytes", lambda device: 250 * 10**6)
    assert get_token_ids(sl.generate(model, PROMPTS, CHAINS, n=2, max_tokens=8)) == expected_token_ids
    assert max(map(sum, model.client.backend.calls)) <= 11


def test_out_of_memory_reduces_the_batch_size_and_preserves_output(expected_token_ids):
    def compute_logits_or_fail(tokens):
        if sum(model.client.backend.calls[-1]) > max_batch_size:
            raise torch.OutOfMemoryError
        return compute_hashed_logits(tokens)

    model, max_batch_size = create_mock_model(compute_logits_or_fail), 5
    assert get_token_ids(sl.generate(model, PROMPTS, CHAINS, n=2, max_tokens=8)) == expected_token_ids
    max_batch_size = 0
    with pytest.raises(ValueError, match=r"out of memory.*shorter prompt"):
        sl.generate(model, PROMPTS, "greedy")


@pytest.mark.parametrize("error_type", [KeyError, SystemExit])
def test_failed_or_cancelled_request_does_not_affect_others(model, error_type):
    @sl.stage
    def fail_on_third_token(logits, tokens):
        if len(tokens) == 3 and tokens[0] == 9:
            raise error_type

    start_event, expected_ids = (
        threading.Event(),
        get_token_ids(sl.generate(model, [8], "fail_on_third_token", max_tokens=8)),
    )
    model.client.backend.function = lambda tokens: start_event.wait() and compute_hashed_logits(tokens)
    requests = [create_request(model, [token_id], "fail_on_third_token", max_tokens=8) for token_id in (9, 8, 8, 8)]
    requests[2] = replace(requests[2], should_continue=lambda: False)
    failing, cancelled, abandoned, healthy = map(model.client.submit_request, requests)
    cancelled.cancel_request()
    start_event.set()
    with pytest.raises(ValueError if error_type is KeyError else SystemExit):
        failing.wait_for_completions()
    assert {text.finish_reason for text in cancelled.wait_for_completions() + abandoned.wait_for_completions()} == {
        "cancelled"
    }
    assert get_token_ids(healthy.wait_for_completions()) == expected_ids


@pytest.mark.parametrize("function", [sl.generate, sl.stream])
def test_admission_error_is_raised_and_later_requests_run(model, function):
    failing_budget = patch.object(scheduler.memory, "get_batch_budget", side_effect=OSError("no memory information"))
    with failing_budget, pytest.raises(OSError, match="no memory information"):
        list(function(model, "a", "greedy"))
    assert len(sl.generate(model, "a", "greedy", max_tokens=2)[0].token_ids) == 2


def test_nonfinite_logits_raise_an_error():
    with pytest.raises(ValueError, match="not finite"):
        sl.generate(create_mock_model(lambda tokens: torch.full((VOCAB_SIZE,), torch.nan)), "a", "greedy")


def test_custom_stage_can_compute_logits_but_cannot_generate(tiny_model):
    def use_last_token_only(logits, tokens):
        return tiny_model.logits(tokens[-1:])

    def generate_recursively(logits, tokens):
        sl.generate(tiny_model, "a", "greedy")

    with patch.dict(STAGES):
        sl.stage(use_last_token_only), sl.stage(generate_recursively)
        [text] = sl.generate(tiny_model, [5, 6], "use_last_token_only | greedy", max_tokens=3)
        with pytest.raises(ValueError, match="a stage cannot generate"):
            sl.generate(tiny_model, "a", "generate_recursively")
    assert text.token_ids == [int(tiny_model.logits([token]).argmax()) for token in [6, *text.token_ids[:-1]]]
