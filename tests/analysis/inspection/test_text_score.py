import io
import json
import math

import numpy as np
import pytest
import torch
import transformers
from tiny_models import EOS_TOKEN_ID

import samplerlab as sl
from samplerlab.analysis.inspection.sampling_noise import rank_sampling_candidates, sample_tokens
from samplerlab.cli import main
from samplerlab.samplers.parsing.text_files import read_limited_text

TEXT = "Café au lait, 你好, and a quiet  morning.\nNothing more."


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gpt2", "smollm2"])
def test_scores_equal_transformers_loss(name, request):
    model = request.getfixturevalue(name)
    ids = transformers.AutoTokenizer.from_pretrained(model.path)(TEXT, return_tensors="pt").input_ids
    with torch.no_grad():
        loss = float(
            transformers.AutoModelForCausalLM.from_pretrained(model.path, dtype="float32")(ids, labels=ids).loss
        )
    score = sl.score(model, TEXT)
    assert (score.loss, score.perplexity) == pytest.approx((loss, math.exp(loss)), rel=1e-4)
    assert score.unscored_prefix + "".join(score.pieces) == TEXT
    scored_bytes = len(TEXT.encode()) - len(score.unscored_prefix.encode())
    assert score.bits_per_byte == pytest.approx(loss * (ids.shape[1] - 1) / math.log(2) / scored_bytes, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "chain", ["~top_k(1) | penalties(2) | top_k(150) | typical(0.95)", "xtc(0.5) | top_k(200) | mirostat_v2(4, 0.5)"]
)
def test_each_cut_token_is_marked_with_its_stage(tiny_model, chain):
    score, chain = sl.score(tiny_model, TEXT, chain), sl.Chain.parse(chain)
    sequence, tokens, expected = chain.start(score.context_ids), list(score.context_ids), []
    for token in score.token_ids:
        expected.append(sequence.trace(logits := tiny_model.logits(tokens)).removed_by[token])
        sequence.accept(token, logits)
        tokens.append(token)
    assert score.removed_by[chain].tolist() == expected and len(set(expected)) > 1
    assert score.coverage[str(chain)] == expected.count(-1) / len(expected)


def test_chain_has_full_coverage_of_its_own_output(smollm2):
    [text] = sl.generate(smollm2, "Name a fruit.", "top_p(0.8)", max_tokens=6, min_tokens=6)
    score = sl.score(smollm2, text.text, "top_p(0.8)", prompt="Name a fruit.")
    assert score.coverage == {"top_p(0.8)": 1} and score.surprisal == pytest.approx(text.mean_surprisal, abs=1e-3)


@pytest.mark.slow
def test_the_command_scores_a_file_longer_than_the_context(tiny_model_directory, tiny_model, tmp_path, capsys):
    (tmp_path / "text.txt").write_bytes(("\ufeff" + TEXT.replace("\n", "\r\n") * 12).encode())
    assert (
        main(["score", str(tmp_path / "text.txt"), "--model", tiny_model_directory, "--chain", "top_k(99)", "--json"])
        == 0
    )
    printed, score = json.loads(capsys.readouterr().out), sl.score(tiny_model, TEXT * 12, "top_k(99)")
    assert len(printed["tokens"]) == len((TEXT * 12).encode()) - 1 > 2 * tiny_model.context_length
    assert (printed["perplexity"], printed["coverage"]) == (pytest.approx(score.perplexity), score.coverage)


@pytest.mark.parametrize("text", ["", "a", None])
def test_a_text_too_short_to_score_is_rejected(tiny_model, text):
    with pytest.raises(ValueError, match="text"):
        sl.score(tiny_model, text)


def test_repeated_sampling_and_candidate_ranking_match_generation():
    logits, chain = np.random.default_rng(0).normal(size=400), sl.Chain.parse("top_p(0.9)")
    sequences = [chain.start([3], seed=2, sample=sample) for sample in range(20)]
    expected, trace = [sequence.sample(logits) for sequence in sequences], chain.trace(logits)
    assert (
        list(sample_tokens(sequences[0], trace, 2, range(20)))
        == [rank_sampling_candidates(s, trace)[0].token_id for s in sequences]
        == expected
    )


@pytest.mark.parametrize("option", [{"chain": "greedy"}, {"system": "Be brief."}])
def test_unknown_or_unused_option_is_rejected(tiny_model, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        sl.score(tiny_model, TEXT, **option)


@pytest.mark.slow
@pytest.mark.parametrize(
    "chain_text",
    [
        "penalties(repeat=1.2, frequency=0.3) | top_k(60)",
        "penalties(3, last_n=20, count_prompt=false, penalize_newline=false) | penalties(presence=1) | top_k(99)",
        "xtc(0.5, 0.02) | dry(3) | penalties(frequency=0.1) | top_k(99)",
        "dry(1, allowed=1, last_n=30) | dry(0.5, base=1.05, breakers=[]) | top_k(200) | mirostat_v2(8)",
        "no_repeat_ngram(4) | no_repeat_ngram(2)",
        "no_repeat_ngram(1)",
    ],
)
def test_indexed_scoring_equals_stepwise_generation(tiny_model, chain_text):
    chain = sl.Chain.parse(chain_text)
    score = sl.score(tiny_model, "the cat sat on the mat: the cat sat.\naaaaaaaaaaaaaaaa the mat" * 3, chain)
    sequence, expected = chain.start(score.context_ids, vocab=tiny_model.vocab), []
    rows = tiny_model.client.compute_logits([*score.context_ids, *score.token_ids[:-1]], 1)
    for token, logits in zip(score.token_ids, rows, strict=True):
        expected.append(sequence.trace(logits).removed_by[token])
        sequence.accept(token, logits)
    assert score.removed_by[chain].tolist() == expected and len(set(expected)) > 1


def test_a_beam_search_covers_the_texts_that_it_returns(tiny_model):
    chain = "allow(['abcdefgh']) | penalties(3) | top_k(5) | beam(3)"
    for completion in sl.generate(tiny_model, "abc", chain, n=3, max_tokens=20):
        assert sl.score(tiny_model, completion.text, chain, prompt="abc").coverage == {str(completion.chain): 1}


def test_scoring_applies_the_stages_before_a_search_to_logprobs(tiny_model):
    chain = sl.Chain.parse("penalties(3) | top_k(100) | beam(40)")
    score = sl.score(tiny_model, TEXT * 2, chain)
    token_ids, expected = [*score.context_ids, *score.token_ids], []
    for position, token in enumerate(score.token_ids, 1):
        logprobs = tiny_model.logits(token_ids[:position]).log_softmax(0)[None]
        [scores] = transformers.RepetitionPenaltyLogitsProcessor(3.0)(torch.tensor([token_ids[:position]]), logprobs)
        is_better = scores > scores[token]
        expected.append(
            "top_k" if is_better.sum() >= 100 else "beam" if is_better[EOS_TOKEN_ID + 1 :].sum() >= 40 else None
        )
    assert score.get_removing_stage_names(chain) == expected and len(set(expected)) == 3


@pytest.mark.parametrize("character", ["a", "😀", "\r\n"])
def test_the_length_limit_counts_characters_after_decoding(character):
    assert len(read_limited_text(io.BytesIO(("\ufeff" + character * 5).encode()), 5)) == 5
    with pytest.raises(ValueError, match="the limit is 5 characters"):
        read_limited_text(io.BytesIO((character * 6).encode()), 5)
