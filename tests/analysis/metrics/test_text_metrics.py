import gzip
import subprocess
import sys
from collections import Counter
from math import isnan

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu
from scipy.stats import linregress
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics.pairwise import cosine_similarity

from samplerlab.analysis.metrics import sample_diversity
from samplerlab.analysis.metrics.api import text_metrics
from samplerlab.analysis.metrics.ngrams import Corpus
from samplerlab.analysis.metrics.registry import METRICS, compute_group_metrics
from samplerlab.analysis.metrics.words import split_words, truncate_words

property_settings = settings(max_examples=30, deadline=None, derandomize=True, database=None)


def make_texts_strategy(min_words, **sizes):
    return st.lists(st.lists(st.sampled_from("abcd"), min_size=min_words, max_size=14).map(" ".join), **sizes)


def list_ngrams(text, n):
    words = text.split()
    return [tuple(words[i : i + n]) for i in range(len(words) - n + 1)]


@property_settings
@given(make_texts_strategy(0, min_size=1, max_size=6))
def test_self_bleu_equals_nltks(texts):
    words = [text.split() for text in [*texts, "a b c a b"]]
    smoothing = SmoothingFunction().method1
    expected = [
        sentence_bleu(words[:i] + words[i + 1 :], hypothesis, smoothing_function=smoothing)
        for i, hypothesis in enumerate(words)
    ]
    assert text_metrics(map(" ".join, words))["self_bleu"] == pytest.approx(np.mean(expected), abs=1e-12)


@property_settings
@given(make_texts_strategy(4, min_size=1, max_size=6))
def test_counting_metrics_follow_their_definitions(texts):
    actual, diversity = text_metrics(texts), 1
    for n in (1, 2, 3, 4):
        ngram_lists = [list_ngrams(text, n) for text in texts]
        total = sum(map(len, ngram_lists))
        assert actual[f"distinct_{n}"] == pytest.approx(len(set().union(*ngram_lists)) / total)
        if n > 1:
            assert actual[f"rep_{n}"] == pytest.approx(1 - sum(len(set(ngrams)) for ngrams in ngram_lists) / total)
            diversity *= 1 - actual[f"rep_{n}"]
    joined = " ".join(texts).encode()
    assert actual["diversity"] == pytest.approx(diversity)
    assert actual["compression_ratio"] == len(joined) / len(gzip.compress(joined))
    assert actual["length"] == pytest.approx(len(joined.split()) / len(texts))


@property_settings
@given(make_texts_strategy(4, min_size=1, max_size=6))
def test_vendi_equals_that_of_scikit_learns_similarities(texts):
    counts = [CountVectorizer(ngram_range=(n, n), token_pattern=r"\S+").fit_transform(texts) for n in (1, 2, 3, 4)]
    eigenvalues = np.linalg.eigvalsh(np.mean([cosine_similarity(table) for table in counts], 0) / len(texts))
    eigenvalues = eigenvalues[eigenvalues > 0]
    assert text_metrics(texts)["vendi"] == pytest.approx(np.exp(-(eigenvalues * np.log(eigenvalues)).sum()))


def test_vendi_counts_distinct_short_texts():
    assert text_metrics(["yes", "no way", "it could well be so"] * 3)["vendi"] == pytest.approx(3)


def test_vendi_subsamples_a_large_group_evenly(monkeypatch):
    monkeypatch.setattr(sample_diversity, "VENDI_MAX_TEXTS", 4)
    assert text_metrics(["a"] * 10 + ["b"] * 10)["vendi"] == pytest.approx(2)


def test_zipf_equals_scipy_slope_over_most_frequent_words():
    words = [f"w{rank}" for rank in np.random.default_rng(0).zipf(1.1, 20_000)]
    counts = sorted(Counter(words).values(), reverse=True)
    assert len(counts) > 5000
    slope = linregress(np.log(np.arange(1, 5001)), np.log(counts[:5000])).slope
    assert text_metrics([" ".join(words)])["zipf"] == pytest.approx(-slope)


@pytest.mark.slow
@property_settings
@given(make_texts_strategy(0, min_size=9, max_size=9))
def test_groups_are_measured_independently(texts):
    corpus = Corpus(texts, 3)
    for key, values in (compute_group_metrics(corpus, "inside") | compute_group_metrics(corpus, "across")).items():
        expected = [text_metrics(texts[start : start + 3])[key] for start in (0, 3, 6)]
        np.testing.assert_allclose(values, expected, atol=1e-9, err_msg=key)


def test_undefined_values_are_nan():
    assert all(map(isnan, text_metrics([]).values()))
    assert {key for key, value in text_metrics(["", " "]).items() if not isnan(value)} == {"loop_rate", "length"}
    assert isnan(text_metrics(["one text has no other to match"])["self_bleu"])
    short = text_metrics(["two words", "two more"])
    assert short["rep_2"] == 0
    assert isnan(short["rep_3"]) and isnan(short["diversity"]) and isnan(short["self_bleu"])


@property_settings
@given(st.lists(st.text(st.characters(exclude_categories=()), max_size=30), max_size=4))
def test_any_texts_give_declared_metrics_within_their_bounds(texts):
    for key, value in text_metrics(texts).items():
        low, high = METRICS[key].bounds
        assert isnan(value) or low <= value <= high + 1e-12


@pytest.mark.parametrize("texts", [None, 3, b"bytes", ["fine", None]])
def test_non_string_input_is_rejected(texts):
    with pytest.raises(ValueError, match="texts"):
        text_metrics(texts)


def test_metrics_detect_repetition_and_overlap_in_chinese():
    text, other = "今天早上我们去公园散步，看见很多人在湖边钓鱼。", "他把那本旧书还给图书馆以后就坐火车回家了。"
    assert text_metrics(text)["diversity"] > 0.9
    assert text_metrics("我不知道。" * 10)["diversity"] < 0.01
    assert text_metrics([text, other])["self_bleu"] < 0.1
    assert text_metrics([text, text.replace("早上", "下午")])["self_bleu"] > 0.7


def test_unspaced_scripts_split_by_character_and_the_rest_by_space():
    assert split_words("用Python写 two words, 안녕 하세요 น้ำ") == [
        *"用",
        "Python",
        *"写",
        "two",
        "words,",
        "안녕",
        "하세요",
        "น้",
        "ำ",
    ]


@property_settings
@given(st.text("ab \n\x1c\u3000猫が", max_size=20), st.integers(0, 8))
def test_truncate_words_returns_a_prefix_with_count_words(text, count):
    prefix = truncate_words(text, count)
    assert text.startswith(prefix)
    assert split_words(prefix) == split_words(text)[:count]


def test_shares_format_as_percent_and_differences_as_points():
    assert METRICS["loop_rate"].format_value(0.125) == "12.5%"
    assert METRICS["loop_rate"].format_difference(-0.02) == "-2.0 points"
    assert METRICS["entropy"].format_difference(0.5) == "+0.50 bits"


@pytest.mark.slow
def test_measuring_does_not_import_torch():
    modules = ("metrics.api", "metrics.features", "prompts.api", "statistics.summary")
    code = (
        "".join(f"import samplerlab.analysis.{name}\n" for name in modules) + "import sys; exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("table", [dict, pd.DataFrame])
def test_dict_and_dataframe_are_rejected(table):
    with pytest.raises(ValueError, match="a column of strings"):
        text_metrics(table({"text": ["one two"]}))
