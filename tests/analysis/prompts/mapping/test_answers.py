import json

from prompt_records import LETTERED, MMLU_ROW

from samplerlab.analysis.prompts.api import read_prompts, read_texts
from samplerlab.analysis.prompts.prompt_set import PromptSet


def test_rows_that_share_a_prompt_keep_their_own_answers():
    prompts = read_prompts(b"prompt,answer\nPick.,A\nPick.,B\nPick.,a\nPick.,\n", "a.csv")
    assert prompts == PromptSet(["Pick.", "Pick."], answers=["A", "B"])


def test_answer_column_selects_the_answers():
    assert read_prompts(b"prompt,answer,key\nQ,a,b\n", "a.csv", answer_column="Key").answers == ["b"]


def test_file_of_texts_has_the_same_prompts_and_answers():
    texts = read_texts(json.dumps({"canary": "x", "outputs": [MMLU_ROW | {"prediction": "B"}]}).encode(), "a.json")
    assert texts.prompts == PromptSet([LETTERED], answers=["B"])
    assert list(texts.generations.text) == ["B"]
