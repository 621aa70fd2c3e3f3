import re
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mutations import generate_mutations
from stage_settings import BUILT_IN_STAGES

from samplerlab.samplers.chain import Chain
from samplerlab.samplers.stage import STAGES

TEN_VALUES = list(range(1, 11))
deterministic_settings = settings(derandomize=True, database=None, deadline=None, max_examples=200)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  ", ""),
        ("top_k(k=40.0)|\n temperature( .80 )", "top_k(40) | temperature(0.8)"),
        ("greedy()", "greedy"),
        ("top_p(0.9, 1)", "top_p(0.9)"),
        ("top_p(0.9, drop_crossing=True, min_keep=3)", "top_p(0.9, min_keep=3, drop_crossing=true)"),
        ("penalties(1.1, last_n=64)", "penalties(repeat=1.1, last_n=64)"),
        ("~greedy | ~top_h(None)", "~greedy | ~top_h(null)"),
        ("logit_bias({13: -inf, 'a|b': +2})", 'logit_bias({13: -inf, "a|b": 2})'),
        ("top_k([5])", "top_k(5)"),
        ("logit_bias({1: -0.0})", "logit_bias({1: 0})"),
        ("ban(['f', 'a f'])", 'ban(["f", "a f"])'),
    ],
)
def test_chain_text_is_normalized(text, expected):
    assert str(Chain.parse(text)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("top_p(1.5)", "top_p: p must be a number from 0 to 1, not 1.5"),
        ("top_k(2.5)", "top_k: k must be a whole number"),
        ("top_k(true)", "top_k: k must be"),
        ("top_k('3')", "top_k: k must be"),
        ("top_k([])", "top_k: k must be"),
        pytest.param(f"top_k(0x{'f' * 9000})", "top_k: k must be", id="a number too long to print"),
        ("penalties(repeat=0)", "penalties: repeat must be a number above 0"),
        ("mirostat(feedback='both')", "mirostat: feedback must be 'after' or 'before'"),
        ("logit_bias({1: inf})", "logit_bias: bias must be"),
        ("ban([-1])", "ban: tokens must be"),
        ("ban(['\\ud800'])", "ban: tokens must be"),
        ("dry(1, breakers=[[]])", "dry: breakers must be"),
        ("top_p", "top_p: p needs a value, as in top_p(0.9)"),
        ("top_p(q=1)", "top_p: there is no parameter 'q'; it takes p, min_keep"),
        ("top_p(0.5, enabled=false)", "top_p: there is no parameter 'enabled'"),
        ("top_p(0.5, p=0.5)", "top_p: p is given twice"),
        ("greedy(1)", "greedy: too many arguments"),
        ("top_k(1 + 1)", "top_k: k cannot be read"),
        ("top_k(print('run'))", "top_k: k cannot be read"),
        ("topk(4)", "unknown stage 'topk'. Did you mean top_k?"),
        ("zzz", "The stages are adaptive_p, allow"),
        ("top_k(4) |", "chain cannot be read"),
        ("top_k(4), top_p(0.5)", "Write stages joined by |"),
        ("greedy | top_k(4)", "greedy picks the token, so it must be the last"),
        ("top_k([1, 2])", "grid of 2 chains where one is needed"),
        (" | ".join(["xtc(0.5)"] * 5), "more than 4 random stages"),
        (" | ".join([f"top_k({TEN_VALUES})"] * 5), "grid of 100,000 chains; the limit is 10,000"),
        pytest.param(" | ".join(["top_k(1)"] * 65), "65 stages; the limit is 64", id="many stages"),
        pytest.param(f"grammar({'#' * 5000!r}, {['root'] * 100})", "values come to over", id="a grid of long values"),
        pytest.param(f"top_k({'k' * 9000}=1)", f"no parameter '{'k' * 50}';", id="a long name"),
        ("ban([f'{a}'])", "values must be numbers"),
        ("ban(['f', # it's\n Rf'{a}'])", "values must be numbers"),
        pytest.param("a|" * 90_000 + "a", "chain ", id="very many stages"),
        pytest.param("ban(" + "[" * 5000 + "]" * 5000 + ")", "chain ", id="deep lists"),
        pytest.param("~" * 100_000 + "greedy", "chain ", id="deep operators"),
        pytest.param(" " * 200_001 + "greedy", "the limit is 200,000", id="long text"),
        (None, "chain must be text"),
    ],
)
def test_parse_error_names_the_invalid_part(text, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        Chain.parse(text)


def test_grids_multiply_with_the_last_list_varying_fastest():
    chains = Chain.grid("top_k([1, 2]) | ban([3, 4]) | ~top_p([0.8, 0.9])")
    assert list(map(str, chains)) == [f"top_k({k}) | ban([3, 4]) | ~top_p({p})" for k in (1, 2) for p in (0.8, 0.9)]


def test_a_grid_does_not_copy_a_long_value_into_every_chain():
    text = f"ban({['x' * 100_000]}) | top_k({TEN_VALUES}) | top_k({TEN_VALUES}) | top_k({TEN_VALUES})"
    tracemalloc.start()
    try:
        assert len(Chain.grid(text)) == 1000
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


def test_a_disabled_stage_keeps_its_index_and_has_no_effect():
    trace = Chain.parse("~greedy | top_k(2)").trace([3, 2, 1])
    assert [(effect.survivors, effect.changed) for effect in trace.effects] == [(3, False), (2, True)]
    assert trace.removed_by.tolist() == [-1, -1, 1]


def test_numpy_numbers_are_formatted_as_python_literals():
    one = np.int64(1)
    stages = [STAGES["dry"](np.float32(0.5), breakers=[one, [one, one]]), STAGES["ban"]([one]), STAGES["top_k"](one)]
    assert Chain.parse(str(Chain(stages))).stages[0].values["breakers"] == (1, (1, 1))


@pytest.mark.slow
def test_concurrent_parsing_preserves_the_warning_filters():
    before, text = list(warnings.filters), f"ban({list(range(3000))}) | ban(['\\d'])"
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(Chain.parse, [text] * 40))) == 1
    assert warnings.filters == before


scalars = st.sampled_from(
    ["0", "1", "-1", "0.5", "1e999", "nan", "-inf", "true", "null", "'a'", "b''", "1j", "...", "x"]
)
values = st.recursive(
    scalars,
    lambda inner: st.builds(
        str.format, st.sampled_from(["[{}, {}]", "{{{}: {}}}", "({},)", "-{}", "*{}"]), inner, inner
    ),
    max_leaves=4,
)
keywords = st.sampled_from(["", "", "", "min_keep=", "p=", "self=", "**"])
arguments = st.lists(st.builds(str.__add__, keywords, values), max_size=2).map(", ".join)
calls = st.builds("{}{}({})".format, st.sampled_from(["", "~"]), st.sampled_from(list(BUILT_IN_STAGES)), arguments)


@pytest.mark.slow
@deterministic_settings
@given(st.text() | st.text("top_k()[]{}|~,=.'\"\\#\n\0 01-") | calls | st.lists(calls, max_size=3).map("|".join))
def test_any_text_gives_chains_or_a_value_error(text):
    can_parse(text)


@pytest.mark.slow
def test_any_mutation_of_an_example_gives_chains_or_a_value_error():
    examples = [f"~top_k([1, 2]) | {STAGES[name].example}" for name in BUILT_IN_STAGES]
    assert {
        can_parse(text) for seed, example in enumerate(examples) for text in generate_mutations(example, 150, seed)
    } == {
        True,
        False,
    }


def can_parse(text):
    try:
        chains = Chain.grid(text)
    except ValueError as error:
        assert re.match(r"chain |\w+: |\w+ picks", str(error)) and len(str(error)) < 1000
        return False
    assert chains and all(Chain.parse(str(chain)) == chain for chain in chains[:20])
    return True


@pytest.mark.slow
@deterministic_settings
@given(st.text(min_size=1), st.floats(-1e29, 1e29))
def test_any_string_and_number_round_trip_through_chain_text(word, bias):
    assert Chain.parse(str(STAGES["logit_bias"]({word: bias}))).stages[0].values == {"bias": {word: bias}}
