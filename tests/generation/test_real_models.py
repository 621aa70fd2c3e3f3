import numpy as np
import pytest
import torch

import samplerlab as sl
from samplerlab.generation.backends.pytorch.packed_backend import PackedBackend
from samplerlab.generation.schemas.options import PromptOptions

PROMPTS = ["Hi", "The capital of France is", "In a quiet valley, far from any road, there stood an old mill which"]


def strip_padding(rows, eos_token_ids):
    rows = rows.tolist()
    return [row[: next((i + 1 for i, token in enumerate(row) if token in eos_token_ids), len(row))] for row in rows]


def generate_with_transformers(pair, prompts, **options):
    inputs = pair.tokenizer(prompts, return_tensors="pt", padding=True)
    output = pair.network.generate(**inputs, do_sample=False, pad_token_id=pair.tokenizer.pad_token_id, **options)
    return output, inputs.input_ids.shape[1]


def test_greedy_equals_transformers_on_prompts_of_different_lengths(model_pair):
    assert isinstance(model_pair.model.client.backend, PackedBackend)
    output, width = generate_with_transformers(model_pair, PROMPTS, max_new_tokens=16)
    completions = sl.generate(model_pair.model, PROMPTS, "greedy", max_tokens=16, chat=False)
    assert [text.token_ids for text in completions] == strip_padding(
        output[:, width:], model_pair.model.vocab.eos_token_ids
    )


def test_beam_search_equals_transformers(model_pair):
    settings = {"num_beams": 3, "num_return_sequences": 3, "no_repeat_ngram_size": 2, "repetition_penalty": 1.2}
    output, width = generate_with_transformers(
        model_pair, PROMPTS[1], max_new_tokens=10, return_dict_in_generate=True, output_scores=True, **settings
    )
    chain = "penalties(repeat=1.2) | no_repeat_ngram(2) | beam(3)"
    completions = sl.generate(model_pair.model, PROMPTS[1], chain, n=3, max_tokens=10, chat=False)
    assert [text.token_ids for text in completions] == strip_padding(
        output.sequences[:, width:], model_pair.model.vocab.eos_token_ids
    )
    assert [text.score for text in completions] == pytest.approx(output.sequences_scores.tolist(), abs=1e-3)


def test_output_is_the_same_alone_and_in_a_batch(model_pair):
    chains = ["top_p(0.9)", "typical(0.9) | temperature(1.2)", "mirostat_v2(4, 0.3)", "min_p(0.05)"]
    batch = sl.generate(model_pair.model, PROMPTS, chains, n=2, max_tokens=10, seed=7, chat=False)
    for text in (batch[2], batch[12]):
        [alone] = sl.generate(model_pair.model, text.prompt, text.chain, max_tokens=10, seed=7, chat=False)
        assert alone.text == text.text
        np.testing.assert_allclose(alone.steps.mu, text.steps.mu, atol=1e-3)
    assert len({text.text for text in batch}) > 6


def test_step_records_agree_with_a_plain_forward_pass(model_pair):
    [text] = sl.generate(
        model_pair.model, PROMPTS[2], "top_k(7) | temperature(1.5)", max_tokens=8, min_tokens=0, chat=False
    )
    tokens, steps = torch.tensor(text.token_ids)[:, None], text.steps
    with torch.no_grad():
        logits = model_pair.network(torch.tensor([[*text.prompt_token_ids, *text.token_ids]])).logits[
            0, -len(tokens) - 1 : -1
        ]
    probs, best = logits.double().softmax(1), logits.topk(7)
    chain = torch.zeros_like(probs).scatter(1, best.indices, (best.values.double() / 1.5).softmax(1))
    expected = {
        "surprisal": -probs.gather(1, tokens).log2()[:, 0],
        "entropy": torch.special.entr(probs).sum(1) / np.log(2),
        "sampler_surprisal": -chain.gather(1, tokens).log2()[:, 0],
        "sampler_entropy": torch.special.entr(chain).sum(1) / np.log(2),
        "rank": (logits >= logits.gather(1, tokens)).sum(1),
        "kept": (chain > 0).sum(1),
        "mass_kept": probs.gather(1, best.indices).sum(1),
        "top_ids": best.indices[:, :5],
        "top_probs": probs.gather(1, best.indices[:, :5]),
        "top_sampler_probs": chain.gather(1, best.indices[:, :5]),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(steps[name].tolist(), values, atol=2e-3, err_msg=name)
    scored = model_pair.model.client.compute_logprobs(text.prompt_token_ids, text.token_ids)
    np.testing.assert_allclose(scored["surprisal"], expected["surprisal"], atol=2e-3)


def test_a_chain_draws_the_same_tokens_inside_transformers(model_pair):
    chain, inputs = (
        "penalties(repeat=1.3) | mirostat_v2(4, 0.5)",
        model_pair.tokenizer(PROMPTS[:2], return_tensors="pt", padding=True),
    )
    output = model_pair.network.generate(
        **sl.transformers_kwargs(chain, model_pair.network, model_pair.tokenizer, inputs, seed=3), max_new_tokens=8
    )
    completions = sl.generate(model_pair.model, PROMPTS[:2], chain, max_tokens=8, seed=3, chat=False)
    assert strip_padding(output[:, inputs.input_ids.shape[1] :], model_pair.model.vocab.eos_token_ids) == [
        t.token_ids for t in completions
    ]


def test_token_bytes_round_trip_any_text(model_pair):
    text = "naïve  €5 , 你好 🙂\n\tend ."
    assert model_pair.model.vocab.decode(model_pair.model.vocab.encode(text)) == text


def test_chat_uses_the_template_with_system_turns_and_a_started_reply(smollm2):
    turns = [("user", "A"), ("assistant", "B"), ("user", "C"), ("assistant", "Well,")]
    ids = smollm2.encode_prompt(
        [{"role": role, "content": text} for role, text in turns], PromptOptions(system="Be brief.")
    )
    expected_text = "<|im_end|>\n".join(
        f"<|im_start|>{role}\n{text}" for role, text in [("system", "Be brief."), *turns]
    )
    assert smollm2.vocab.decode(ids) == expected_text
    assert smollm2.vocab.decode(smollm2.encode_prompt("Hi")).endswith("user\nHi<|im_end|>\n<|im_start|>assistant\n")
    assert smollm2.vocab.decode(smollm2.encode_prompt("Hi", PromptOptions(chat=False))) == "Hi"
