import itertools
import math

import pytest
import torch
from tiny_models import EOS_TOKEN_ID, VOCAB_SIZE, create_byte_tokenizer, create_mock_model, create_random_network

import samplerlab as sl
from samplerlab.generation.decoders.protocol import DecoderStep

EOS_TOKEN_IDS = [EOS_TOKEN_ID, 7, 30, 90, 120, 200]


@pytest.fixture(scope="module")
def network_and_model():
    """A network and its `Model`, with several probable EOS tokens so that beams finish at different steps."""
    network = create_random_network()
    network.generation_config.eos_token_id = EOS_TOKEN_IDS
    with torch.no_grad():
        network.lm_head.weight[EOS_TOKEN_IDS] *= 1.6
    return network, sl.load_model(network, tokenizer=create_byte_tokenizer())


@pytest.mark.slow
@pytest.mark.parametrize("early_stopping", [True, False, "never"])
@pytest.mark.parametrize("length_penalty", [-0.5, 0.0, 1.0, 2.0])
def test_texts_and_scores_equal_transformers(network_and_model, length_penalty, early_stopping):
    network, model = network_and_model
    prompts, lengths = [[5], [9, 44, 101, 13], [250, 3]], set()
    completions = sl.generate(model, prompts, f"beam(3, {length_penalty}, {early_stopping!r})", n=3, max_tokens=14)
    for index, prompt in enumerate(prompts):
        settings = {"length_penalty": length_penalty, "early_stopping": early_stopping, "num_return_sequences": 3}
        output = network.generate(
            torch.tensor([prompt]),
            num_beams=3,
            max_new_tokens=14,
            return_dict_in_generate=True,
            output_scores=True,
            **settings,
        )
        for text, row, score in zip(completions[3 * index :], output.sequences, output.sequences_scores, strict=False):
            assert text.token_ids == row[len(prompt) :][: len(text.token_ids)].tolist()
            assert text.score == pytest.approx(float(score), rel=1e-3)
            lengths.add(len(text.token_ids))
    assert len(lengths) > 1 or length_penalty > 1


def test_length_counts_only_generated_tokens():
    probs = torch.zeros(VOCAB_SIZE)
    probs[1:4] = torch.tensor([1 / math.e, 1 / math.e, 1 - 2 / math.e])
    texts = sl.generate(create_mock_model(lambda tokens: probs.log()), ["ab", "x" * 20], "beam(2)", n=2, max_tokens=5)
    assert [text.score for text in texts] == pytest.approx([-1] * 4)


def test_a_wide_beam_finds_the_best_text_that_a_grammar_allows(network_and_model):
    _, model = network_and_model

    def compute_logprob(letters):
        tokens = [5, *model.vocab.encode("".join(letters))]
        steps = [row.log_softmax(0) for row in model.client.compute_logits(tokens, 1)]
        return sum(step[token] for step, token in zip(steps, tokens[1:], strict=False)) + steps[-1][EOS_TOKEN_IDS].max()

    texts = ["".join(letters) for letters in [*itertools.product("ab", "cd", "x"), *itertools.product("e", "fg", "yz")]]
    [best] = sl.generate(model, [5], "grammar('root ::= [ab] [cd] \"x\" | \"e\" [fg] [yz]') | beam(8, 0, 'never')")
    assert (best.text, best.score) == (
        max(texts, key=compute_logprob),
        pytest.approx(float(max(map(compute_logprob, texts))), abs=1e-3),
    )


def test_search_tree_contains_the_path_of_the_completion(network_and_model):
    [text] = sl.generate(network_and_model[1], [5], "beam(2)", max_tokens=6)
    path, index = [], text.search_node_index
    while index >= 0:
        path.insert(0, text.search_tree[index].token_id)
        index = text.search_tree[index].parent_index
    assert path == text.token_ids and text.search_tree[text.search_node_index].score == text.score
    assert {node.status for node in text.search_tree} == {"extended", "pruned", "finished"}


@pytest.mark.parametrize(
    "chain, texts", [("""grammar('root ::= "a"')""", ["a", ""]), ("allow([9]) | ban([9])", ["", ""])]
)
def test_search_with_fewer_than_n_results_reports_a_conflict(tiny_model, chain, texts):
    completions = sl.generate(tiny_model, "x", f"{chain} | beam(2)", n=2)
    assert [text.text for text in completions] == texts and completions[1].finish_reason == "conflict"


def test_step_is_retried_after_out_of_memory(network_and_model, monkeypatch):
    def run_search():
        return [
            (text.token_ids, len(text.search_tree))
            for text in sl.generate(network_and_model[1], [*"abc"], "beam(2)", max_tokens=4)
        ]

    def compute_records_or_fail(*arguments):
        if next(calls) == 2:
            raise torch.OutOfMemoryError
        return compute_records(*arguments)

    expected, calls, compute_records = run_search(), itertools.count(), DecoderStep.compute_records
    monkeypatch.setattr(DecoderStep, "compute_records", compute_records_or_fail)
    assert run_search() == expected
