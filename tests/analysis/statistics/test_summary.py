import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samplerlab.analysis.metrics.api import text_metrics
from samplerlab.analysis.prompts.api import read_texts
from samplerlab.analysis.prompts.prompt_set import PromptSet
from samplerlab.analysis.statistics import measurements
from samplerlab.analysis.statistics.findings import MAX_FINDINGS
from samplerlab.analysis.statistics.result import LOWER, NO_DIFFERENCE, TOO_FEW_PROMPTS
from samplerlab.analysis.statistics.summary import HUMAN_LABEL, summarize_generations, summarize_text_set

pytestmark = pytest.mark.filterwarnings("error")
PROMPTS = PromptSet([f"prompt {index}" for index in range(30)])


def make_text_generator(seed, word_count=30):
    return lambda *indices: " ".join(
        f"w{rank}" for rank in np.random.default_rng([seed, *indices]).zipf(1.3, word_count)
    )


def generate_looping_text(prompt, sample):
    return f"round and round {prompt} we go " * 5


def build_generations(generators, prompt_count=12, sample_count=3, surprisals=None):
    rows = [
        {"setting": label, "prompt_index": prompt, "sample": sample, "text": generate_text(prompt, sample)}
        | {"finish_reason": "length"}
        | ({"surprisal": np.full(30, surprisals[label] + prompt / 100, np.float32)} if surprisals else {})
        for label, generate_text in generators.items()
        for prompt in range(prompt_count)
        for sample in range(sample_count)
    ]
    return pd.DataFrame(rows)


def get_row(table, setting, metric):
    return table.set_index(["setting", "metric"]).loc[(setting, metric)]


def test_significant_difference_is_the_first_finding():
    summary = summarize_generations(
        build_generations({"greedy": generate_looping_text, "warm": make_text_generator(0)}), PROMPTS
    )
    assert summary.findings[0].startswith("warm loops less often than greedy: loop rate 0.0% against 100.0%")
    row = get_row(summary.comparisons, "warm", "self_bleu")
    assert row["verdict"] == LOWER and row["main"] and row["low"] < row["difference"] < row["high"] < 0
    assert (
        "3 comparisons: 1 setting against the baseline, greedy, on loop rate, diversity and self-BLEU"
        in summary.test_description
    )


def test_inconclusive_finding_states_the_largest_plausible_difference():
    summary = summarize_generations(
        build_generations({"a": make_text_generator(0), "b": make_text_generator(1)}), PROMPTS, baseline="b"
    )
    row = get_row(summary.comparisons, "a", "self_bleu")
    assert set(summary.comparisons["verdict"]) == {NO_DIFFERENCE}
    assert summary.findings[0].startswith("Against b, there is no detectable difference")
    assert f"{max(-row['low'], row['high']):.3f}" in summary.findings[0]


def test_finding_states_the_means_over_the_paired_prompts():
    frame = build_generations({"a": make_text_generator(0), "b": generate_looping_text}, prompt_count=20)
    is_unpaired = frame["prompt_index"] >= 10
    frame.loc[is_unpaired, "text"] = generate_looping_text(0, 0)
    summary = summarize_generations(frame[~is_unpaired | (frame["setting"] == "a")], PROMPTS)
    assert get_row(summary.table, "a", "loop_rate")["value"] == 0.5
    assert "loop rate 100.0% against 0.0% on the 10 prompts where both have a value (+100.0" in summary.findings[0]


def test_identical_settings_are_reported():
    summary = summarize_generations(
        build_generations({"a": make_text_generator(0), "b": make_text_generator(0)}), PROMPTS
    )
    assert summary.findings == ["b generated exactly the same texts as a."]
    assert (summary.comparisons["p"] == 1).all()


@pytest.mark.slow
def test_diversity_is_measured_within_each_prompt_in_any_row_order(monkeypatch):
    monkeypatch.setattr(measurements, "_TEXT_BATCH_SIZE", 7)
    summary = summarize_generations(
        build_generations({"a": make_text_generator(0)}).sample(frac=1, random_state=0), PROMPTS
    )
    for key in ("self_bleu", "distinct_2", "vendi", "zipf"):
        expected = [
            text_metrics(make_text_generator(0)(prompt, sample) for sample in range(3))[key] for prompt in range(12)
        ]
        assert list(summary.per_prompt.query("metric == @key")["value"]) == pytest.approx(expected)
        assert get_row(summary.table, "a", key)["value"] == pytest.approx(np.mean(expected))
    pooled = get_row(summary.table, "a", "pooled_distinct_2")
    assert pooled["value"] == pytest.approx(
        text_metrics(make_text_generator(0)(prompt, 0) for prompt in range(12))["distinct_2"]
    )
    assert np.isnan(pooled["low"])


def test_text_length_and_sample_count_do_not_affect_diversity():
    frame = pd.concat(
        [
            build_generations({"short": make_text_generator(0, 20)}, sample_count=2),
            build_generations({"long": make_text_generator(0, 80)}, sample_count=5),
        ]
    )
    summary = summarize_generations(frame, PROMPTS)
    assert (summary.matched_sizes.word_count, summary.matched_sizes.sample_count) == (20, 2)
    for key in ("self_bleu", "distinct_1", "compression_ratio"):
        assert get_row(summary.comparisons, "long", key)["difference"] == 0
    assert get_row(summary.comparisons, "long", "length")["difference"] == 60


def test_setting_with_very_short_texts_is_excluded_from_length_matching():
    frame = build_generations({"a": make_text_generator(0), "stubs": lambda prompt, sample: "Yes." * (sample > 0)})
    frame.loc[frame["setting"] == "stubs", "finish_reason"] = "eos"
    summary = summarize_generations(frame, PROMPTS)
    assert summary.matched_sizes.word_count == 30
    assert summary.outcome_rates[["empty", "cut_off", "left_out"]].to_numpy().tolist() == [[0, 1, 0], [1 / 3, 0, 1]]
    assert "33% of the texts of stubs are empty." in summary.findings


def test_gibberish_is_not_recommended_and_low_surprisal_does_not_rank():
    frame = build_generations(
        {"greedy": generate_looping_text, "hot": make_text_generator(0), "warm": make_text_generator(1)},
        surprisals={"greedy": 1, "hot": 14, "warm": 4},
    )
    summary = summarize_generations(frame, PROMPTS)
    assert summary.axes == ("clean_rate", "self_bleu")
    assert list(summary.table.query("metric == 'clean_rate'")["value"]) == [0, 0, 1]
    assert summary.findings[0].startswith("warm does better than greedy")
    assert not any(text.startswith("hot ") for text in summary.findings)
    assert any(text.startswith("100% of the texts of hot are gibberish") for text in summary.findings)
    assert summarize_generations(frame.assign(judge_surprisal=3.0), PROMPTS).axes.quality == "judge_surprisal"


def test_per_token_metrics_match_their_definitions():
    arrays = [np.array(values, np.float32) for values in ([1, 3], [2, 4, 30], [])]
    frame = pd.DataFrame({"setting": "a", "prompt_index": 0, "text": ["ab", "cde", ""], "surprisal": arrays})
    summary = summarize_generations(frame, PROMPTS)
    values = summary.table.set_index("metric")["value"]
    assert values[["surprisal", "perplexity", "bits_per_byte"]].tolist() == pytest.approx([8, 256, 8])
    assert list(summary.per_text["surprisal_sd"][:2]) == pytest.approx([np.std(a, ddof=1) for a in arrays[:2]])
    assert summary.position_means[["position", "value", "texts"]].to_numpy().tolist() == [
        [1, 1.5, 2],
        [2, 3.5, 2],
        [3, 30, 1],
    ]
    assert summary.histograms.query("share > 0")["low"].tolist() == [1, 2, 3, 4, 19.5]


@pytest.mark.parametrize(
    ("finish_reason", "surprisal", "ends"),
    [
        ("eos", [1, 3, 20], [1, 2, 2]),
        ("eos", [1, 3, 20], None),
        ("stop", [1, 3, 9, 9], [1, 2, 3, 4]),
        ("length", [1, 3], [1, 2]),
    ],
)
def test_bits_per_byte_counts_only_tokens_with_bytes_in_the_text(finish_reason, surprisal, ends):
    row = {"setting": "a", "prompt_index": 0, "text": "ab", "finish_reason": finish_reason}
    frame = pd.DataFrame([row | {"surprisal": surprisal, "ends": ends}])
    values = summarize_generations(frame, PROMPTS).table.set_index("metric")["value"]
    assert values[["bits_per_byte", "surprisal"]].tolist() == pytest.approx([2, np.mean(surprisal)])


def test_position_means_of_long_texts_are_binned():
    frame = build_generations({"a": make_text_generator(0)}, 1, 1).assign(
        entropy=[np.arange(1, 1001, dtype=np.float32)]
    )
    position_means = summarize_generations(frame, PROMPTS).position_means
    assert len(position_means) <= 64
    assert list(position_means["value"]) == pytest.approx(list(position_means["position"]))


def test_per_token_metrics_are_not_compared_between_models():
    frame = build_generations(dict.fromkeys("abc", make_text_generator(0)), surprisals={"a": 3, "b": 4, "c": 5})
    comparisons = summarize_generations(frame.assign(model=frame["setting"] == "c"), PROMPTS).comparisons
    assert list(comparisons.query("metric == 'surprisal'")["setting"]) == ["b"]
    assert list(comparisons.query("metric == 'bits_per_byte'")["setting"]) == ["b", "c"]


def test_answer_metrics_match_their_definitions():
    prompts = PromptSet(PROMPTS.prompts, answers=[None] + ["7"] * 29)
    summary = summarize_generations(
        build_generations({"a": lambda prompt, sample: ["It is 7.", "8", "8", "Who knows?"][sample]}, sample_count=4),
        prompts,
    )
    rows = summary.table.set_index("metric").loc[["accuracy", "pass_at_k", "majority_vote"]]
    assert list(rows["value"]) == [0.25, 1, 0] and set(rows["prompts"]) == {11}
    assert (summary.axes.quality, summary.matched_sizes.k, summary.outcome_rates["unparsed"][0]) == (
        "accuracy",
        4,
        0.25,
    )
    assert list(summary.per_text["answer"][4:7]) == ["7", "8", "8"]


def test_references_give_the_human_row_and_mauve():
    prompts = PromptSet(PROMPTS.prompts, [make_text_generator(9)(index) for index in range(30)])
    frame, rng = (
        build_generations({"near": make_text_generator(0), "far": make_text_generator(1)}, 30, 2),
        np.random.default_rng(0),
    )
    human, unused = rng.normal(size=(30, 4)) + 3, np.full((30, 4), np.nan)
    near, far = (np.stack([side, unused], 1).reshape(60, 4) for side in (human, -human))
    summary = summarize_generations(frame, prompts, features={"near": near, "far": far, HUMAN_LABEL: human})
    assert list(summary.table["setting"].unique()) == ["near", "far", HUMAN_LABEL]
    assert HUMAN_LABEL not in {*summary.settings, *summary.comparisons["setting"]}
    assert list(summary.table.query("metric == 'mauve'")["value"]) == pytest.approx([1, 0], abs=0.01)
    assert summary.matched_sizes.mauve_text_count == 30 and "noisy" in " ".join(summary.notes)
    with pytest.raises(ValueError, match="features of 'near' has 30 rows for 60 texts"):
        summarize_generations(frame, prompts, features={"near": human, HUMAN_LABEL: human})


def test_a_stopped_run_is_compared_on_shared_prompts():
    summary = summarize_generations(
        build_generations({"a": make_text_generator(0), "b": make_text_generator(1)}).iloc[:-13], PROMPTS
    )
    assert get_row(summary.comparisons, "b", "length")["prompts"] == 8
    assert get_row(summary.comparisons, "b", "self_bleu")["prompts"] == 7
    assert "8 to 12 prompts" in " ".join(summary.notes)


@pytest.mark.parametrize(("prompts", "samples"), [(1, 1), (1, 8), (5, 2)])
def test_too_few_prompts_are_described_and_not_tested(prompts, samples):
    summary = summarize_generations(
        build_generations({"a": generate_looping_text, "b": make_text_generator(0)}, prompts, samples), PROMPTS
    )
    assert set(summary.comparisons["verdict"]) == {TOO_FEW_PROMPTS}
    assert "too few for a significance test" in summary.findings[0]
    assert "loop rate from 0.0% (b) to 100.0% (a)" in summary.findings[1]
    assert summary.table["low"].isna().all() == (prompts == 1)


@pytest.mark.slow
def test_many_settings_give_bounded_and_deterministic_findings():
    frame = build_generations(
        {"greedy": generate_looping_text} | {f"t{index}": make_text_generator(index) for index in range(15)}, 14, 2
    )
    summary = summarize_generations(frame, PROMPTS, seed=3)
    assert len(summary.findings) <= MAX_FINDINGS and "13 other settings" in summary.findings[0]
    pd.testing.assert_frame_equal(summary.comparisons, summarize_generations(frame, PROMPTS, seed=3).comparisons)


def test_external_texts_need_only_a_text_column():
    data = (
        build_generations({"x": generate_looping_text, "y": make_text_generator(0)}, sample_count=1)[
            ["setting", "text"]
        ]
        .to_csv()
        .encode()
    )
    summary = summarize_text_set(read_texts(data, "texts.csv"))
    assert summary.findings[0].startswith("y loops less often than x")
    assert summary.axes == ("loop_rate", "diversity") and "no prompts" in summary.notes[0]
    assert summary.outcome_rates["cut_off"].isna().all() and summary.position_means.empty


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda frame: frame.iloc[:0], {}, "empty"),
        (lambda frame: frame.drop(columns="text"), {}, "text column"),
        (lambda frame: frame.assign(prompt_index=30), {}, "prompt_index"),
        (lambda frame: frame.iloc[[0] * 1001].assign(setting=range(1001)), {}, "1,001 settings"),
        (lambda frame: frame, {"baseline": "z"}, "baseline"),
        (lambda frame: frame, {"extraction": "z"}, "extraction"),
    ],
)
def test_invalid_input_raises_value_error(change, options, message):
    with pytest.raises(ValueError, match=message):
        summarize_generations(change(build_generations({"a": make_text_generator(0)}, 1, 1)), PROMPTS, **options)


TEXTS = st.sampled_from(
    [
        "",
        " ",
        "7",
        "猫",
        "one two three",
        make_text_generator(0)(0),
        make_text_generator(1)(0),
        generate_looping_text(0, 0),
    ]
)
TOKENS = st.sampled_from([None, [], [2.0], [np.nan, np.inf], [14.0] * 30])


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 7), TEXTS, TOKENS), min_size=1, max_size=60),
    st.booleans(),
)
@pytest.mark.slow
def test_any_ragged_run_gives_a_consistent_summary(rows, labelled):
    frame = pd.DataFrame(rows, columns=["setting", "prompt_index", "text", "surprisal"])
    summary = summarize_generations(frame, PromptSet(PROMPTS.prompts, *[["7", None] * 15] * 2) if labelled else PROMPTS)
    table = summary.table
    assert np.isfinite(table["value"]).all()
    assert not ((table["low"] > table["value"]) | (table["high"] < table["value"])).any()
    assert set(summary.axes) <= set(summary.metrics)
    assert summary.findings and "nan" not in " ".join([*summary.findings, *summary.notes, summary.test_description])


def test_a_setting_of_short_texts_does_not_lower_the_matched_word_count():
    def generate_one_short_text(prompt, sample):
        return make_text_generator(1, 9 if prompt == sample == 0 else 30)(prompt, sample)

    assert (
        summarize_generations(
            build_generations({"long": generate_one_short_text, "terse": make_text_generator(2, 3)}), PROMPTS
        ).matched_sizes.word_count
        == 30
    )


def test_the_pool_does_not_depend_on_the_order_of_the_settings():
    sizes = {"all": 30, "most": 16, "few": 9}
    parts = [
        build_generations({label: make_text_generator(size)}, prompt_count=size, sample_count=1)
        for label, size in sizes.items()
    ]
    assert [
        summarize_generations(pd.concat(order), PROMPTS).matched_sizes.pooled_text_count
        for order in (parts, parts[::-1])
    ] == [16, 16]
