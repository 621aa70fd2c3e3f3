"""Grading of external text files through `samplerlab metrics`. The files in cases/ are model-written."""

import json
from itertools import groupby
from pathlib import Path

import pytest

from samplerlab.cli import main

CASES = Path(__file__).parent / "cases"


def read_rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


SETS = {name: list(rows) for name, rows in groupby(read_rows(CASES / "grading.jsonl"), key=lambda row: row["set"])}


@pytest.fixture
def measure(tmp_path, capsys):
    def measure_rows(rows):
        (path := tmp_path / "texts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        assert main(["metrics", str(path), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return measure_rows


def list_correctness(result):
    return [grade["verdict"] == "right" for grade in result["grades"]]


@pytest.mark.slow
@pytest.mark.parametrize("name", [*SETS, "all in one file"])
def test_verdict_is_independent_of_other_rows(name, measure):
    rows = SETS.get(name) or read_rows(CASES / "grading.jsonl")
    assert list_correctness(measure(rows)) == [row["right"] for row in rows]


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((CASES / "outputs").iterdir()), ids=lambda path: path.stem)
def test_external_output_verdicts(path, measure):
    rows = read_rows(path)
    known = {"echoed-prompt": [False] * 2, "own-answer": [True] * 4, "samples-in-a-list": [True, False, True, True]}
    assert list_correctness(measure(rows)) == (known.get(path.stem) or [row["right"] for row in rows])


def test_row_without_an_answer_shares_that_of_its_prompt(measure):
    rows = [{"prompt": "p", "text": "4"}, {"prompt": "p", "text": "5", "answer": "4"}, {"prompt": "p", "text": "4"}]
    assert [(grade["prompt_index"], grade["verdict"]) for grade in measure(rows)["grades"]] == [
        (0, "right"),
        (0, "wrong"),
        (0, "right"),
    ]


def test_wrong_unanswered_and_cut_off_are_counted_separately(measure):
    texts = ["It is 4.", "It is 5.", "I can't say.", "<think>It is 4"]
    result = measure([{"prompt": f"p{index}", "text": text, "answer": "4"} for index, text in enumerate(texts)])
    (shares,) = result["comparison"]["shares"]
    assert (shares["wrong"], shares["unparsed"], shares["cut_off"]) == (0.25, 0.5, 0.25)
    assert [(grade["answer"], grade["rule"]) for grade in result["grades"][1:]] == [
        ("5", "last number"),
        (None, "nothing stated"),
        (None, "unfinished thought"),
    ]


def test_terminal_lists_each_verdict_with_its_answer_and_rule(capsys):
    assert main(["metrics", str(CASES / "grading.jsonl"), "--grades"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "A 2 1 wrong (A) C answer phrase, compared as choice" in lines
    assert "A 16 1 no answer found Lima – several guesses" in lines
    assert "No answer found ↓ 23.5%" in lines


def test_assertion_that_cannot_be_checked_is_an_error(tmp_path, capsys):
    (tmp_path / "texts.csv").write_text("text,answer\nHello,llm-rubric: is polite\n")
    assert main(["metrics", str(tmp_path / "texts.csv")]) == 1
    assert "'llm-rubric' cannot be checked" in capsys.readouterr().err


def test_empty_text_with_a_reasoning_column_is_unfinished(measure):
    rows = [{"text": text, "reasoning_content": "It is 4", "answer": "4"} for text in ("", "4")]
    assert [grade["rule"] == "unfinished thought" for grade in measure(rows)["grades"]] == [True, False]


def test_file_in_the_shape_of_bbhs_outputs(tmp_path, capsys):
    example = "Sort the words.\n\nQ: List: yew ash\nA: So the answer is ash yew.\n\nQ: List: pear fig\nA:"
    predictions = ["So the answer is fig pear.", "So the answer is fig pear pear.", 'We have "fig" < "pear"']
    rows = [{"input": example, "prediction": prediction, "target": "fig pear"} for prediction in predictions]
    (tmp_path / "outputs.json").write_text(json.dumps({"canary": "none", "outputs": rows}))
    assert main(["metrics", str(tmp_path / "outputs.json"), "--json"]) == 0
    assert list_correctness(json.loads(capsys.readouterr().out)) == [True, False, False]
