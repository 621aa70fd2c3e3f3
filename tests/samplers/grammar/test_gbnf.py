import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
import torch
from random_grammars import PREFIX_LENGTH, generate_grammar

from samplerlab.samplers.chain import Chain
from samplerlab.samplers.distribution import ConflictError, Distribution
from samplerlab.samplers.operations.logits import as_candidates
from samplerlab.samplers.stages.grammar import Grammar
from samplerlab.samplers.vocabulary import Vocabulary

WORDS = [b"aa", b"ab", b"ba", b"bc", b"abc", b"cab", b"a", b"yes", b"ye", b"es", "α".encode(), b"\xb1\xce"]
PIECES = [bytes([byte]) for byte in range(256)] + WORDS + [b"a" * 2000, b"", b"<think>", b"</think>", b"</s>", b"<eot>"]
OVERSIZED, EMPTY, THINK, THINK_END, EOS, SECOND_EOS = range(len(PIECES) - 6, len(PIECES))
EOS_IDS = {EOS, SECOND_EOS}
VOCAB = Vocabulary(PIECES, lambda text: list(text.encode()), EOS_IDS, [THINK, THINK_END])


def start_sequence(gbnf, tokens=(), vocab=VOCAB, **options):
    sequence = Chain([Grammar(gbnf, **options)]).start(vocab=vocab)
    for token in tokens:
        sequence.accept(token)
    return sequence


def get_allowed_tokens(sequence):
    try:
        return set(np.flatnonzero(sequence.probs(np.zeros(len(PIECES)))).tolist())
    except ConflictError:
        return set()


def is_accepted(gbnf, text, **options):
    sequence = start_sequence(gbnf, **options)
    for token in [*(text.encode() if isinstance(text, str) else text), EOS]:
        if token not in get_allowed_tokens(sequence):
            return False
        sequence.accept(token)
    return True


@pytest.fixture(params=["as written", "inside recursion"])
def encode_grammar(request):
    """Recursive and non-recursive grammars are encoded differently, so each example runs as both."""
    if request.param == "as written":
        return lambda gbnf: gbnf
    return lambda gbnf: gbnf.replace("root", "inner") + '\nroot ::= inner | root ""'


@pytest.fixture(autouse=True)
def assert_empty_stderr(capfd):
    yield
    assert capfd.readouterr().err == ""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gbnf", "valid_texts", "invalid_texts"),
    [
        ('root ::= a b\na ::= [a-z]+\nb ::= [a-z] "!"', ["ab!", "abc!"], ["a!", "ab"]),
        ('root ::= ("a" | "abc") "bd"', ["abd", "abcbd"], ["abcd"]),
        ('root ::= ("x"?)* "y"', ["y", "xxy"], ["", "xx"]),
        ('root ::= root "+" [0-9] | [0-9]', ["1", "1+2+3"], ["1+", "+1"]),
        ('root ::= sum | [0-9]\nsum ::= root "+" [0-9]', ["1+2+3"], ["12"]),
        ('root ::= | "(" root ")" root', ["", "(())()"], ["(()", ")("]),
        ('root ::= ("a"{2,3} "b"){2} "c"{0} "d"{ 1, }', ["aabaaabd", "aabaabddd"], ["aabd", "aabaabcd", "abaabd"]),
        ('root ::= "ab"{2}+', ["abab", "abababab"], ["ababab", "abb"]),
        ("root ::= [a-z]{3,150}", ["a" * 150], ["aa", "a" * 151]),
        ('# note\r\nroot ::= # here\r\n  "#" [#] # and here', ["##"], ["#"]),
        ('root ::= "a" |\n  "b"\n  | (\n "c" # one\n "d"\n)', ["a", "b", "cd"], ["c", ""]),
        ('root ::= gap "a"\ngap ::=\nmore ::= "b"', ["a"], ["b"]),
        ('root ::= a-b a_b aB\na-b ::= "1"\na_b ::= "2"\naB ::= "3"', ["123"], ["111"]),
        (r'root ::= "\x41\xe9\u03b1\U0001F600\n\r\t\"\\\[\]"', ['Aéα😀\n\r\t"\\[]'], ["A"]),
        (r"root ::= [-a] [a-] [a\-c] [\]^&&~~/[]", ["-a-]", "a-c&", "aaa["], ["aab^", "aaaa"]),
        (r"root ::= [^a-cb\u03b1] .", ["d\n", "😀\0", "βα"], ["cd", "αd", "d"]),
        ('root ::= "a::=b" | "x|y" | "(.*)"', ["a::=b", "x|y", "(.*)"], ["x", "()"]),
    ],
)
def test_example_grammars_accept_exactly_the_valid_texts(encode_grammar, gbnf, valid_texts, invalid_texts):
    assert [text for text in valid_texts + invalid_texts if is_accepted(encode_grammar(gbnf), text)] == valid_texts


# Random grammars, against their languages computed by brute force


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(80))
def test_the_mask_is_exact_for_random_grammars(seed):
    gbnf, texts = generate_grammar(seed)
    prefixes = {text[:length].encode() for text in texts for length in range(PREFIX_LENGTH + 1)}
    rng = random.Random(seed)
    for _ in range(6):
        sequence, output = start_sequence(gbnf), b""
        while len(output) < PREFIX_LENGTH:
            decidable_tokens = {token for token in range(OVERSIZED) if len(output + PIECES[token]) <= PREFIX_LENGTH} | {
                EMPTY,
                *EOS_IDS,
            }
            expected = {token for token in range(OVERSIZED) if output + PIECES[token] in prefixes}
            assert get_allowed_tokens(sequence) & decidable_tokens == expected | (
                EOS_IDS if output.decode() in texts else set()
            ), (gbnf, output)
            if not expected:
                break
            sequence.accept(token := rng.choice(sorted(expected)))
            output += PIECES[token]


# Tokens


def test_every_tokenization_is_allowed(encode_grammar):
    gbnf = encode_grammar('root ::= "yes"')
    assert {PIECES[token] for token in get_allowed_tokens(start_sequence(gbnf))} == {b"y", b"ye", b"yes"}
    assert {PIECES[token] for token in get_allowed_tokens(start_sequence(gbnf, b"y"))} == {b"e", b"es"}


def test_a_character_can_span_tokens(encode_grammar):
    gbnf = encode_grammar("root ::= [α-ω]+")
    assert {PIECES[token] for token in get_allowed_tokens(start_sequence(gbnf))} == {b"\xce", b"\xcf", "α".encode()}
    assert get_allowed_tokens(start_sequence(gbnf, b"\xce")) == {*range(0xB1, 0xC0), PIECES.index(b"\xb1\xce")}
    assert get_allowed_tokens(start_sequence(gbnf, b"\xcf")) == set(range(0x80, 0x8A))
    assert get_allowed_tokens(start_sequence(gbnf, b"\xcf\x89")) >= EOS_IDS


@pytest.mark.slow
def test_only_valid_utf8_matches(encode_grammar):
    edges = [0x41, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC0, 0xC2, 0xE0, 0xED, 0xF0, 0xF4, 0xF5, 0xFF]
    for first, second in product(edges, repeat=2):
        for data in (bytes([first, second, *[0x80] * continuation_count]) for continuation_count in range(3)):
            valid = data.decode(errors="ignore").encode() == data
            assert (EOS in get_allowed_tokens(start_sequence(encode_grammar("root ::= .*"), data))) == valid, data


def test_special_and_empty_tokens_never_match_as_text(encode_grammar):
    assert not get_allowed_tokens(start_sequence(encode_grammar("root ::= .+"))) & {EMPTY, THINK, THINK_END, *EOS_IDS}
    assert get_allowed_tokens(start_sequence(encode_grammar('root ::= "<think>" | "</s>"'))) == {ord("<")}
    assert get_allowed_tokens(start_sequence(encode_grammar('root ::= "<think>"'), [THINK])) == set()


@pytest.mark.parametrize("eos_ids", [set(), {EOS}, EOS_IDS])
def test_eos_is_allowed_only_after_a_complete_output(eos_ids):
    vocab = Vocabulary(PIECES, VOCAB.encode, eos_ids)
    assert get_allowed_tokens(start_sequence('root ::= "z" "!"?', vocab=vocab)) == {ord("z")}
    assert get_allowed_tokens(start_sequence('root ::= "z" "!"?', b"z", vocab)) == {ord("!"), *eos_ids}
    assert get_allowed_tokens(start_sequence('root ::= "z" "!"?', b"z!", vocab)) == eos_ids


def test_only_eos_follows_eos():
    assert get_allowed_tokens(start_sequence('root ::= "z"+', [ord("z"), EOS, SECOND_EOS])) == EOS_IDS
    assert get_allowed_tokens(start_sequence('root ::= "z"+', [ord("z"), EOS, ord("z")])) == set()


@pytest.mark.parametrize("token", [ord("q"), 0xFF, OVERSIZED, EMPTY, THINK, EOS])
def test_forcing_a_rejected_token_causes_a_conflict(encode_grammar, token):
    sequence = start_sequence(encode_grammar('root ::= "z"+'), [token, ord("z")])
    with pytest.raises(ConflictError, match="grammar leaves no token"):
        sequence.copy().sample(np.zeros(len(PIECES)))


def test_a_vocabulary_without_the_required_tokens_causes_a_conflict():
    sequence = start_sequence('root ::= "ab"', [0], Vocabulary([b"a", b"</s>"], VOCAB.encode, [1]))
    with pytest.raises(ConflictError):
        sequence.probs(np.zeros(2))


def test_token_terminals():
    gbnf = f'root ::= <think> !</think>* <[{THINK_END}]> "z"'
    assert get_allowed_tokens(start_sequence(gbnf)) == {THINK}
    assert get_allowed_tokens(start_sequence(gbnf, [THINK, 0xFF])) == set(range(len(PIECES))) - {EMPTY, *EOS_IDS}
    assert get_allowed_tokens(start_sequence(gbnf, [THINK, ord("z"), THINK_END])) == {ord("z")}
    assert not is_accepted(gbnf, "<think></think>z")


def test_a_token_may_match_both_a_terminal_and_text():
    assert get_allowed_tokens(start_sequence('root ::= <[122]> "1" | "z2" | !<think> "3"', b"z")) == set(b"123")
    for text in map("".join, product("yz", repeat=4)):
        assert is_accepted('root ::= !<think>* "zz" <[121]>?', text) == bool(re.fullmatch(".*zzy?", text))


# In a chain


def test_an_llguidance_panic_falls_back_to_character_lexemes(capfd):
    gbnf = 'root ::= "aé" | "aé" ""'
    assert is_accepted(gbnf, "aé") and not is_accepted(gbnf, "a")
    capfd.readouterr()  # the panic's own message


def test_the_root_can_have_another_name():
    gbnf = 'root ::= "1" start\nstart ::= "2" | "3" root'
    assert [is_accepted(gbnf, text, root="start") for text in ("2", "312", "12")] == [True, True, False]


def test_the_prompt_is_not_matched():
    assert get_allowed_tokens(Chain([Grammar('root ::= "z"')]).start(list(b"hello"), vocab=VOCAB)) == {ord("z")}


def test_the_text_form_round_trips():
    chain = Chain([Grammar('top ::= "\\"" [\'\\n]+ # α\n  | "😀"', "top")])
    assert Chain.parse(str(chain)).stages[0].values == chain.stages[0].values
    assert Chain.parse(Grammar.example).stages[0].root == "root"


def test_the_order_of_grammar_and_truncation_matters():
    logits = -np.arange(len(PIECES)) / 10
    probs = Chain.parse("""grammar('root ::= "x" | "z"') | top_k(5)""").probs(logits, vocab=VOCAB)
    assert probs[list(b"xz")].sum() == pytest.approx(1)
    probs = Chain.parse("""top_k(121) | grammar('root ::= "x" | "z"')""").probs(logits, vocab=VOCAB)
    assert probs[ord("x")] == 1
    with pytest.raises(ConflictError, match="Move grammar to the front"):
        Chain.parse("""top_k(5) | grammar('root ::= "x" | "z"')""").probs(logits, vocab=VOCAB)


@pytest.mark.parametrize("width", [128, len(PIECES) + 9])
def test_logits_may_be_narrower_or_wider_than_the_vocabulary(width):
    probs = start_sequence('root ::= "x" | "z"').probs(np.arange(width) / 100)
    assert probs.shape == (width,)
    assert set(np.flatnonzero(probs)) == set(b"xz")


def test_each_row_of_a_batch_has_its_own_state():
    sequences = [start_sequence('root ::= "xyz"', tokens) for tokens in (b"", b"x", b"q", b"xyz")]
    distribution = Distribution(sequences, as_candidates(torch.zeros(4, len(PIECES)), VOCAB))
    first, second, _, last = distribution.draw_tokens()[:, 0].tolist()
    assert (first, second, list(distribution.conflicts)) == (ord("x"), ord("y"), [2])
    assert last in EOS_IDS


def test_copies_are_independent(encode_grammar):
    parent = start_sequence(encode_grammar('root ::= "0" ("12" | "34")'), b"0")
    clones = [parent.copy(), parent.copy()]
    for clone, token in zip(clones, b"13", strict=True):
        clone.accept(token)
    assert [get_allowed_tokens(sequence) for sequence in (parent, *clones)] == [set(b"13"), set(b"2"), set(b"4")]


def test_threads_can_share_a_grammar_and_a_sequence():
    shared = start_sequence('root ::= "(" root ")" | "z"', b"(")

    def advance_clone(depth):
        clone = shared.copy()
        for token in b"(" * depth + b"z" + b")" * depth:
            assert get_allowed_tokens(shared) == set(b"(z")
            clone.accept(token)
        return get_allowed_tokens(clone)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(advance_clone, range(16))) == [set(b")")] * 16


@pytest.mark.slow
def test_llguidance_is_imported_lazily():
    code = "import sys, samplerlab.samplers.chain; sys.exit('llguidance' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


# Invalid grammars and limits


@pytest.mark.parametrize(
    ("gbnf", "message"),
    [
        ("", "no rule 'root'"),
        ('"a"', "line 1: expected a rule"),
        ('root ::= "a"\n  "b"', "line 2: expected a rule"),
        ('root ::= "a" b ::= "b"', "must start on a new line"),
        ("root ::= item", "'item' is used but never defined"),
        ('root ::= "a"\nroot ::= "b"', "line 2: the rule 'root' is defined twice"),
        ('root ::= "a" | "b" loop\nloop ::= loop "c"', "'loop' can never end"),
        ('root ::= "a', "quote is never closed"),
        ("root ::= [a", "[ is never closed"),
        ('root ::= ("a"\nb ::= "b"', "( in the rule 'root' is never closed"),
        ('root ::= "a")', "has no matching ("),
        ("root ::= *", "nothing before it"),
        ('root ::= "a"{,2}', "a count must look like"),
        ('root ::= "a"{3,2}', "minimum above its maximum"),
        ("root ::= [z-a]", "minimum above its maximum"),
        ("root ::= []", "matches no character"),
        (r'root ::= "\ud800"', "matches no character"),
        (r"root ::= [\d]", "backslash before 'd'"),
        (r'root ::= "\u12"', "backslash before 'u'"),
        ("root ::= 'a'", "unexpected"),
        ("root ::= <[a]>", "a token id must look like"),
        pytest.param('root ::= "a"{' + "9" * 5000 + "}", "the limit is 100,000", id="count"),
        pytest.param("root ::= " + "(" * 2000 + '"a"' + ")" * 2000, "nested too deeply", id="brackets"),
        pytest.param('root ::= "a"' + "?" * 2000, "nested too deeply", id="repetitions"),
        pytest.param("root ::= " + " ".join(f"<[{i}]>" for i in range(64)), "the limit is 63", id="terminals"),
        pytest.param("root ::= " + "()" * 30_000, "the limit is 30,000", id="parts"),
        pytest.param("root ::= " + "." * 100_000, "the limit is 100,000", id="length"),
    ],
)
def test_invalid_grammars_are_rejected_at_parse_time(gbnf, message):
    with pytest.raises(ValueError, match=rf"\Agrammar: .*{re.escape(message)}.*\Z"):
        Chain.parse(f"grammar({gbnf!r})")


@pytest.mark.parametrize(
    ("terminal", "message"), [("<tool>", "not a token"), ("<[999]>", "token ids from 0"), ("</s>", "an EOS token")]
)
def test_terminals_outside_the_vocabulary_are_rejected_at_sequence_start(terminal, message):
    with pytest.raises(ValueError, match=f"^grammar: .*{message}"):
        start_sequence(f"root ::= {terminal}")


def test_a_grammar_needs_a_vocabulary():
    with pytest.raises(ValueError, match=r"^grammar: needs the model's vocabulary"):
        start_sequence('root ::= "a"', vocab=None)


def test_long_chains_of_rules_compile():
    assert is_accepted("root ::= r0\n" + "".join(f"r{i}::=r{i + 1}\n" for i in range(6000)) + 'r6000 ::= "z"', "z")
    doubling = "root ::= r0\n" + "".join(f"r{i} ::= r{i + 1} r{i + 1}\n" for i in range(50)) + 'r50 ::= "z"'
    assert get_allowed_tokens(start_sequence(doubling, b"zzz")) == {ord("z")}


def test_the_output_can_nest_deeply():
    assert get_allowed_tokens(start_sequence('root ::= "(" root ")" | ""', b"(" * 2000 + b")" * 2000)) == EOS_IDS


@pytest.mark.slow
@pytest.mark.parametrize("gbnf", ['root ::= (("z"{1,1000}){1,1000}){1,1000}', "root ::= (!<think> | .)*"])
def test_excessive_ambiguity_raises_a_limit_error(gbnf):
    with pytest.raises(ValueError, match=r"^grammar: .*(too ambiguous|parses)"):
        is_accepted(gbnf, "z" * 1000)
