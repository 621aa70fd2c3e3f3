import pytest
from tiny_models import EOS_TOKEN_ID

import samplerlab as sl
from samplerlab.generation.replay.branching import create_branch_request
from samplerlab.generation.schemas.options import GenerationOptions

STATEFUL_CHAINS = [
    "penalties(1.5) | xtc(0.5) | mirostat_v2(3, 0.5)",
    """grammar('root ::= "(" [a-z]{6} ")"') | adaptive_p(0.3)""",
]


def generate_branch(model, text, position, token):
    request = create_branch_request(model, text, position, token, GenerationOptions(max_tokens=12))
    [branch_completion] = model.client.submit_request(request).wait_for_completions()
    return branch_completion


@pytest.mark.slow
@pytest.mark.parametrize("chain", STATEFUL_CHAINS)
def test_branch_restores_the_state_of_every_stage(tiny_model, chain):
    [text] = sl.generate(tiny_model, "abc", chain, max_tokens=12)
    assert generate_branch(tiny_model, text, 3, text.token_ids[3]).token_ids == text.token_ids
    [forced] = tiny_model.vocab.encode("q" if text.text[3] != "q" else "r")
    branch = generate_branch(tiny_model, text, 3, forced)
    sequence, tokens = text.chain.start(text.prompt_token_ids, vocab=tiny_model.vocab), []
    for position in range(len(branch.token_ids)):
        sampled = sequence.sample(tiny_model.logits([*text.prompt_token_ids, *tokens]))
        tokens.append(forced if position == 3 else sampled)
        sequence.accept(tokens[-1])
    assert branch.token_ids == tokens != text.token_ids


def test_forced_eos_token_finishes_the_branch(tiny_model):
    [text] = sl.generate(tiny_model, "abc", STATEFUL_CHAINS[0], max_tokens=12)
    assert generate_branch(tiny_model, text, 2, EOS_TOKEN_ID).finish_reason == "eos"


@pytest.mark.parametrize("constraint", ["grammar('root ::= [^!]{20}')", "ban(['!'])", "allow(['abcdefghijklmnopq'])"])
def test_branch_accepts_a_truncated_token_and_rejects_a_forbidden_one(tiny_model, constraint):
    [text] = sl.generate(tiny_model, "abc", f"~top_k(1) | top_k(200) | {constraint} | greedy", max_tokens=12)
    [forbidden], [truncated] = map(tiny_model.vocab.encode, ["!", "a" if text.token_texts[0] != "a" else "b"])
    assert generate_branch(tiny_model, text, 0, truncated).token_ids[0] == truncated
    with pytest.raises(ValueError, match=f"{constraint.partition('(')[0]} forbids “!” as token 1"):
        generate_branch(tiny_model, text, 0, forbidden)


def test_branch_uses_the_noise_of_its_own_sample(tiny_model):
    completion = sl.generate(tiny_model, "abc", "temperature(2)", n=3, max_tokens=12)[2]
    assert generate_branch(tiny_model, completion, 1, completion.token_ids[1]).token_ids == completion.token_ids
