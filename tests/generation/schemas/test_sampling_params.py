import pytest

import samplerlab as sl
from samplerlab import SamplingParams


def test_defaults_equality_and_repr():
    params = SamplingParams(n=2, stop="x")
    assert (params.max_tokens, params.best_of, params.top_k, str(params.chain)) == (16, 2, -1, "")
    assert params == SamplingParams(n=2, best_of=2, stop=["x"]) != SamplingParams(n=2)
    assert "n=2" in repr(params)
    with pytest.raises(TypeError):
        SamplingParams(2)


def test_none_means_the_default_except_for_max_tokens():
    assert SamplingParams.from_optional(n=None, top_p=None, best_of=None) == SamplingParams()
    assert SamplingParams.from_optional(max_tokens=None).max_tokens is None


@pytest.mark.parametrize(
    "keywords, kind, chain",
    [
        ({"temperature": 9e-6, "top_p": 0.5}, "greedy", "greedy"),
        ({"temperature": 1e-5}, "random", "temperature(1e-5)"),
        (
            {"top_p": 0.9, "top_k": 5, "min_p": 0.1, "temperature": 0.7, "repetition_penalty": 1.2},
            "random",
            "penalties(repeat=1.2, last_n=-1) | temperature(0.7) | min_p(0.1) | top_k(5) | top_p(0.9)",
        ),
        (
            {"use_beam_search": True, "best_of": 3, "temperature": 0, "early_stopping": "never"},
            "beam",
            "beam(3, 1, 'never')",
        ),
    ],
)
def test_parameters_convert_to_a_chain(keywords, kind, chain):
    params = SamplingParams(**keywords)
    assert (params.sampling_type, params.chain) == (kind, sl.Chain.parse(chain))


@pytest.mark.parametrize(
    "keywords",
    [
        *({"top_p": value} for value in (0, 1.01, float("nan"))),
        *({"min_p": value} for value in (-0.1, 1.1)),
        *({"repetition_penalty": value} for value in (0, 2.1)),
        *({"top_k": value} for value in (0, -2, 1.5)),
        *({name: 0} for name in ("n", "max_tokens")),
        *({name: -1} for name in ("temperature", "min_tokens")),
        {"best_of": 1, "n": 2},
        {"min_tokens": 17},
        {"best_of": 1, "use_beam_search": True},
        {"length_penalty": 2},
        {"early_stopping": True},
        {"early_stopping": "soon", "use_beam_search": True, "best_of": 2},
        {"best_of": 2, "temperature": 0},
        {"output_kind": "all"},
    ],
)
def test_invalid_value_names_its_field(keywords):
    with pytest.raises(ValueError, match=next(iter(keywords))):
        SamplingParams(**keywords)


@pytest.mark.parametrize("use_beam_search", [False, True])
def test_generate_and_stream_accept_sampling_params(tiny_model, use_beam_search):
    params = SamplingParams(n=2, best_of=3, use_beam_search=use_beam_search, min_tokens=16, output_kind="final")
    texts = [text.token_ids for text in sl.generate(tiny_model, "a", params)]
    assert [len(tokens) for tokens in texts] == [16, 16]
    assert texts == [text.token_ids for text in sl.generate(tiny_model, "a", params.chain, **params.options)]
    assert texts == [text.token_ids for text in sl.stream(tiny_model, "a", params)]
