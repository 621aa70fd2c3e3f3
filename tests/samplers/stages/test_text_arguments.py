"""Stages that take strings as arguments, or that read the text of tokens."""

import re
from itertools import product

import numpy as np
import pytest
from toy_vocabulary import build_toy_vocabulary, build_vocabulary

from samplerlab.samplers.chain import Chain
from samplerlab.samplers.stage import STAGES

VOCAB = build_toy_vocabulary()


def compute_logit_changes(text, prompt=""):
    """Apply the chain `text` to equal logits, and return the change in logit of each token that it affects."""
    probs = Chain.parse(text).start(VOCAB.encode(prompt), vocab=VOCAB).probs(np.zeros(len(VOCAB)))
    with np.errstate(divide="ignore"):
        changes = np.log(probs / probs[-1]).round(3)
    return {VOCAB.decode([token]): pytest.approx(changes[token]) for token in np.flatnonzero(changes)}


@pytest.mark.slow
@pytest.mark.parametrize("word", ["cat", "a cat", "t.", ".", "é"])
def test_ban_removes_exactly_the_tokens_that_would_finish_the_word(word):
    texts = ["c", "a", "t", " ", ".", "ca", "at", "cat", " cat", "cats", "scat", "t. c", " cat.", "é", ""]
    pieces = [text.encode() for text in texts] + [b"\xc3", b"\xa9"]
    vocab, chain = build_vocabulary(pieces), Chain([STAGES["ban"]([word])])
    left_boundary, right_boundary = (
        rb"\b" if letter.isascii() and letter.isalnum() else b"" for letter in (word[0], word[-1])
    )
    whole_word = re.compile(left_boundary + re.escape(word.encode()) + right_boundary)
    for output in [*product(range(len(pieces)), repeat=2), (1, 3, 0, 1), (0, 1, *[14] * 9), (9, 0, 1), (9, *[14] * 9)]:
        sequence, text = chain.start([1], vocab=vocab), b"".join(pieces[token] for token in output)
        for token in output:
            sequence.accept(token)
        expected = [any(match.end() > len(text) for match in whole_word.finditer(text + piece)) for piece in pieces]
        assert (sequence.probs(np.zeros(len(pieces))) == 0).tolist() == expected, text


@pytest.mark.parametrize(
    ("words", "kept"),
    [('["yes", "no"]', ["yes", " yes", "no", " no"]), ('[0, " cat", "?!"]', ["<end>", " cat", *"!?"])],
)
def test_allow_keeps_the_tokens_of_a_word_with_and_without_a_space(words, kept):
    probs = Chain.parse(f"allow({words})").probs(np.zeros(len(VOCAB)), vocab=VOCAB)
    assert [VOCAB.decode([token]) for token in np.flatnonzero(probs)] == kept


@pytest.mark.parametrize(
    ("text", "prompt", "changes"),
    [
        ('logit_bias({" the": -2})', "", {" the": -2}),
        ('logit_bias({" the cat": 1, " cat": 2, 1: -inf})', "", {"the": -np.inf, " the": 1, " cat": 3}),
        ('ban(["the", 0])', "bat", {"<end>": -np.inf, "the": -np.inf, " the": -np.inf}),
        ("ignore_eos", "", {"<end>": -np.inf}),
        ("penalties(presence=1)", "a\nb.\n", {"a": -1, "\n": -1, "b": -1, ".\n": -1}),
        ("penalties(presence=1, penalize_newline=false)", "a\nb.\n", {"a": -1, "b": -1, ".\n": -1}),
        ("dry(1, 2)", "abcd abc", {"d": -2}),
        ("dry(1, 2)", "a.\nbcd a.\nbc", {"d": -1}),
        ("dry(1, 2, breakers=[])", "a.\nbcd a.\nbc", {"d": -4}),
        (f"dry(1, 2, breakers=[{VOCAB.encode('ab')}])", "abcde abcd", {"e": -1}),
        (f"dry(1, 2, breakers={VOCAB.encode('d')})", "abcd abc", {}),
    ],
)
def test_a_stage_changes_only_the_tokens_that_it_should(text, prompt, changes):
    assert compute_logit_changes(text, prompt) == changes


@pytest.mark.parametrize("text", ['ban(["a"])', 'allow(["a"])', 'logit_bias({"a": 1})', 'dry(1, breakers=["a"])'])
def test_words_need_a_vocabulary(text):
    with pytest.raises(ValueError, match=text.split("(")[0] + ": needs the model's vocabulary"):
        Chain.parse(text).start()


@pytest.mark.parametrize("text", ["ban([300])", "allow([300])", "logit_bias({300: 1})"])
@pytest.mark.parametrize("vocab", [VOCAB, None])
def test_an_id_outside_the_vocabulary_is_rejected(text, vocab):
    with pytest.raises(ValueError, match=text.split("(")[0] + ": .*0 to 299"):
        Chain.parse(text).probs(np.zeros(300), vocab=vocab)
