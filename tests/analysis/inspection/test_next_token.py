import numpy as np
import pytest
import torch
from scipy.spatial.distance import jensenshannon
from tiny_models import VOCAB_SIZE, create_mock_model

import samplerlab as sl
from samplerlab.analysis.inspection.divergence import Divergence, explain_divergence, find_divergences
from samplerlab.analysis.inspection.mirostat_target import describe_missed_target
from samplerlab.analysis.inspection.next_token import compute_similarity
from samplerlab.generation.replay.teacher_forcing import replay_chain
from samplerlab.generation.schemas.options import GenerationOptions


def test_overlap_and_divergence_match_their_definitions():
    logits = np.random.default_rng(0).normal(size=500) * 2
    first, second = (sl.Chain.parse(text).trace(logits) for text in ("top_k(10)", "top_k(40) | temperature(2)"))
    similarity = compute_similarity(first, second)
    assert (similarity.shared_token_count, similarity.jaccard_index) == (10, 0.25)
    assert similarity.js_divergence == pytest.approx(jensenshannon(first.probs, second.probs, base=2) ** 2, abs=1e-5)


def test_replay_restores_the_sampler_state_without_running_the_model_again(tiny_model, monkeypatch):
    [text] = sl.generate(tiny_model, "abc", "penalties(1.5) | mirostat(3, 0.4)", max_tokens=9)
    prompt, tokens = text.prompt_token_ids, text.token_ids[:-1]
    assert replay_chain(tiny_model, text.chain, prompt, tokens).mu_values == pytest.approx(
        text.steps.mu.tolist(), abs=1e-3
    )
    monkeypatch.setattr(tiny_model.client, "engine", None)
    assert replay_chain(tiny_model, sl.Chain.parse("mirostat(4, 0.4)"), prompt, tokens).mu_values[0] == 8


def test_divergence_refers_to_the_earlier_text_with_the_longest_common_prefix():
    divergences = find_divergences([[1, 2, 3], [1, 5, 6], [1, 5, 7], [1, 2, 3]])
    assert divergences == [Divergence(1, 0, 1), Divergence(2, 1, 2), Divergence(3, 0, None)]


@pytest.mark.parametrize(
    "other, reason", [("top_k(1)", "In B, top_k removed"), ("temperature(0.1)", "Both chains kept both")]
)
def test_divergence_explanation_names_the_removing_stage_or_the_probabilities(other, reason):
    model = create_mock_model(lambda tokens: torch.tensor([0, 0.5, 0.3, 0.2] + [0] * (VOCAB_SIZE - 4)).log())
    texts = sl.generate(model, "a", ["", other], max_tokens=20)
    [divergence] = find_divergences([text.token_ids for text in texts])
    assert reason in explain_divergence(model, texts, "AB", divergence, GenerationOptions())


@pytest.mark.parametrize("tau, is_reported", [(2, False), (5, True)])
def test_unreachable_mirostat_target_is_reported(tau, is_reported):
    model = create_mock_model(lambda tokens: torch.tensor([0, 1.0, 1, 1, 1] + [0] * (VOCAB_SIZE - 5)).log())
    [text] = sl.generate(model, "a", f"mirostat_v2({tau})", max_tokens=30)
    sentences = describe_missed_target("A", text.chain.stages[0].values, [text.records["mu"]])
    assert ["falls short of its target: 2.0 bits" in sentence for sentence in sentences] == [True] * is_reported


def test_replay_of_a_beam_chain_matches_the_records_of_the_search(tiny_model):
    [completion] = sl.generate(tiny_model, "abcabc", "penalties(2, 0.5) | top_p(0.9) | beam(3)", max_tokens=12)
    for position, record in enumerate(completion.records):
        state = replay_chain(tiny_model, completion.chain, completion.prompt_token_ids, completion.token_ids[:position])
        probs = state.sequence.trace(state.logits).probs
        assert probs[record["top_ids"].astype(int)] == pytest.approx(record["top_sampler_probs"], abs=1e-4)
