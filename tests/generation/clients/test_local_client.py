from dataclasses import replace

import pytest
import torch
from hashed_model import compute_hashed_logits
from tiny_models import create_mock_model

import samplerlab as sl
from samplerlab.generation.api import create_request
from samplerlab.generation.schemas.request import SequenceCheckpoint


def test_compute_logits_runs_the_model_only_on_a_cache_miss(model):
    tokens = [5, 6, 7, 8]
    rows = list(model.client.compute_logits(tokens, 2))
    assert all(torch.equal(row, compute_hashed_logits(tokens[:end])) for end, row in enumerate(rows, 2))
    assert torch.equal(model.logits(tokens[:3]), rows[1]) and model.client.backend.calls == [(0, 1)]
    assert torch.equal(model.logits([*tokens, 9]), compute_hashed_logits([*tokens, 9])) and model.client.backend.calls[
        1:
    ] == [(1, 0)]


def test_compute_logprobs_covers_a_text_longer_than_the_context():
    model = create_mock_model(lambda tokens: compute_hashed_logits(tokens[-3:]), context_length=8)
    tokens = list(range(10, 40))
    expected = [
        -float(compute_hashed_logits(tokens[max(0, i - 3) : i]).log_softmax(0)[tokens[i]]) for i in range(2, 30)
    ]
    assert (model.client.compute_logprobs(tokens[:2], tokens[2:])["surprisal"] * 0.693147).tolist() == pytest.approx(
        expected, abs=1e-3
    )


def test_missing_capability_is_rejected_before_the_model_runs(model):
    model.client.capabilities = frozenset()
    with pytest.raises(ValueError, match="Beam search requires logits"):
        sl.stream(model, "a", ["greedy", "beam(2)"])
    assert not model.client.backend.calls
    assert len(sl.generate(model, "a", "greedy", max_tokens=2)[0].token_ids) == 2


def test_request_resumes_from_checkpoints_and_omits_skipped_completions(model):
    request = create_request(model, "a", "mirostat_v2", n=2, max_tokens=6, min_tokens=6)
    _, expected = model.client.submit_request(request).wait_for_completions()
    model.client.backend.calls.clear()
    checkpoint = SequenceCheckpoint(expected.records[:4], expected.feedback[:4])
    handle = model.client.submit_request(replace(request, skipped_indices={0}, checkpoints={1: checkpoint}))
    [resumed] = handle.wait_for_completions()
    assert (resumed.index, resumed.token_ids, handle.progress_fraction) == (1, expected.token_ids, 1)
    assert model.client.backend.calls == [(0, 1), (1, 0)]
