import pytest
from hashed_model import get_token_ids

import samplerlab as sl


def test_best_of_selects_the_lowest_mean_surprisal(model):
    samples = sorted(sl.generate(model, "a", "", n=6, max_tokens=8), key=lambda text: text.steps.surprisal.mean())
    assert get_token_ids(sl.generate(model, "a", "", n=2, best_of=6, max_tokens=8)) == get_token_ids(samples[:2])


@pytest.mark.parametrize("function", [sl.generate, sl.stream])
def test_best_of_applies_to_each_chain_and_prompt_and_leaves_a_search_unchanged(model, function):
    prompts, chains, options = ["a", "bc"], ["", "beam(2)", "top_k(9)"], {"n": 2, "max_tokens": 4}
    completions = sorted(function(model, prompts, chains, best_of=5, **options), key=lambda item: item.index)
    expected = [
        completion
        for chain, best_of in zip(chains, (5, None, 5), strict=True)
        for prompt in prompts
        for completion in sl.generate(model, prompt, chain, best_of=best_of, **options)
    ]
    assert [completion.index for completion in completions] == list(range(12))
    assert get_token_ids(completions) == get_token_ids(expected)
