import pytest
import torch
from tiny_models import EOS_TOKEN_ID, create_byte_tokenizer, create_random_network

import samplerlab as sl

EOS_TOKEN_IDS = [EOS_TOKEN_ID, 7, 30, 90, 120, 200]


@pytest.mark.slow
@pytest.mark.parametrize(
    "chain", ["", "mirostat(3, 0.5)", "dry(2) | xtc(0.5) | adaptive_p(0.3)", "penalties(2) | beam(2)"]
)
def test_transformers_kwargs_override_the_generation_config(chain):
    network, tokenizer = create_random_network(), create_byte_tokenizer()
    network.generation_config.update(do_sample=True, top_k=2, repetition_penalty=3.0, suppress_tokens=list(range(99)))
    network.generation_config.eos_token_id = EOS_TOKEN_IDS
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"
    inputs = tokenizer(["a", "a longer one"], return_tensors="pt", padding=True)
    arguments = sl.transformers_kwargs(chain, network, tokenizer, inputs, n=2, seed=4)
    completions = sl.generate(
        sl.load_model(network, tokenizer=tokenizer), ["a", "a longer one"], chain, n=2, seed=4, max_tokens=20
    )
    for _ in range(2):  # the arguments can be used again
        rows = network.generate(**arguments, max_new_tokens=20)[:, 12:].tolist()
        assert [row[: len(text.token_ids)] for row, text in zip(rows, completions, strict=True)] == [
            t.token_ids for t in completions
        ]


@pytest.mark.parametrize("chain", ["allow([5]) | no_repeat_ngram(1) | beam(1)", "allow([]) | beam(2)"])
def test_search_without_candidates_raises_its_conflict_in_transformers(chain):
    network = create_random_network()
    arguments = sl.transformers_kwargs(chain, network, create_byte_tokenizer(), {"input_ids": torch.tensor([[9]])})
    with pytest.raises(ValueError, match="allow"):
        network.generate(**arguments, max_new_tokens=4)
