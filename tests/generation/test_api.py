import pickle

import pytest
import torch
from tiny_models import VOCAB_SIZE, create_mock_model

import samplerlab as sl


def test_results_are_ordered_by_chain_then_prompt_then_sample(model):
    prompts = ["a", "a longer prompt", "b"]
    texts = sl.generate(model, prompts, ["top_k([2, 3])", sl.Chain.parse("")], n=2, max_tokens=1)
    expected_order = [(c, p, s) for c in ("top_k(2)", "top_k(3)", "") for p in prompts for s in (0, 1)]
    assert [(str(text.chain), text.prompt, text.sample) for text in texts] == expected_order


def test_every_output_kind_matches_generate(model):
    request = (model, ["a", "a longer prompt"], ["top_p(0.9)", "beam(2)"])
    texts = sl.generate(*request, max_tokens=6)
    kinds = {
        kind: list(sl.stream(*request, max_tokens=6, output_kind=kind)) for kind in ("cumulative", "delta", "final")
    }
    for text in texts:
        cumulative, delta, [final] = ([u for u in updates if u.index == text.index] for updates in kinds.values())
        assert "".join(update.text for update in delta) == cumulative[-1].text == final.text == text.text
        assert [token for update in delta for token in update.token_ids] == text.token_ids
        assert [bool(update.finish_reason) for update in delta] == [False] * (len(delta) - 1) + [True]
        assert len(cumulative) == (1 if text.chain.search_stage else len(text.token_ids))


def test_step_records_separate_model_and_sampler_statistics():
    model = create_mock_model(lambda tokens: torch.tensor([0, 0.6, 0.3, 0.1] + [0] * (VOCAB_SIZE - 4)).log())
    [step] = sl.generate(model, "a", "greedy", max_tokens=1)[0].steps.itertuples()
    assert (2**-step.surprisal, step.sampler_surprisal, step.mass_kept) == pytest.approx((0.6, 0, 0.6))
    assert (step.top_ids, step.top_sampler_probs) == ([1, 2, 3, -1, -1], [1, 0, 0, 0, 0])


@pytest.mark.parametrize(
    "overrides, message",
    [
        ({"n": 0}, "n "),
        ({"n": 3, "best_of": 2}, "best_of"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"min_tokens": 99}, "min_tokens"),
        ({"seed": -1}, "seed"),
        ({"stop": [""]}, "stop"),
        ({"stop_token_ids": [999]}, "stop_token_ids"),
        ({"temperature": 1}, "temperature"),
        ({"chat": True}, "chat template"),
        ({"prompts": b"hi"}, "prompts"),
        ({"prompts": []}, "prompts"),
        ({"prompts": [[999]]}, "prompt"),
        ({"prompts": [None]}, "prompt"),
        ({"chains": []}, "chains"),
        ({"chains": "top_q(1)"}, "top_q"),
        ({"chains": "ban([999])"}, "ban"),
        ({"chains": "beam(2)", "n": 3}, "width"),
        ({"n": 10**7}, "limit"),
    ],
)
def test_invalid_request_names_its_field_before_the_model_runs(model, overrides, message):
    with pytest.raises(ValueError, match=message):
        sl.generate(model, **{"prompts": "a", "chains": "greedy"} | overrides)
    assert not model.client.backend.calls


def test_results_can_be_pickled(tiny_model):
    [text] = sl.generate(tiny_model, "a", "mirostat_v2", max_tokens=3)
    restored = pickle.loads(pickle.dumps(text))
    assert (restored.text, restored.chain) == (text.text, text.chain) and restored.steps.equals(text.steps)


def test_n_overrides_that_of_sampling_params(tiny_model):
    assert len(sl.generate(tiny_model, "a", sl.SamplingParams(max_tokens=1), n=3)) == 3
