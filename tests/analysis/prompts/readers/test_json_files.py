import json

import pandas as pd
import pytest
from prompt_records import PASSAGE

from samplerlab.analysis.prompts.api import read_prompts
from samplerlab.analysis.prompts.prompt_set import PromptSet


def test_squad_questions_inherit_their_paragraph():
    questions = [{"question": text, "answers": [{"text": "Tin", "answer_start": 0}]} for text in ("Who?", "What?")]
    article = {"title": "Tin", "paragraphs": [{"context": PASSAGE, "qas": questions}]}
    prompts = read_prompts(json.dumps({"version": "1.1", "data": [article]}).encode(), "dev.json")
    assert prompts == PromptSet([f"{PASSAGE}\n\nWho?", f"{PASSAGE}\n\nWhat?"], answers=["Tin", "Tin"])


@pytest.mark.parametrize("orient", ["columns", "index", "records", "table"])
def test_each_layout_of_pandas_json_is_read(orient):
    frame = pd.DataFrame({"question": ["a?", "b?"], "answer": ["x", "y"]})
    assert read_prompts(frame.to_json(orient=orient).encode(), "a.json") == PromptSet(["a?", "b?"], answers=["x", "y"])


def test_several_splits_in_one_file_are_rejected_by_name():
    with pytest.raises(ValueError, match="each of 'train', 'test' is a list of records"):
        read_prompts({"train": [{"prompt": "a"}], "test": [{"prompt": "b"}]})


def test_json_may_have_comments_and_trailing_commas():
    text = '// 5" of "notes\n[{"prompt": "See http://a, ] /* b */", /* c */ "answer": 1.50,},\n]'
    assert read_prompts(text.encode(), "a.json") == PromptSet(["See http://a, ] /* b */"], answers=["1.50"])
    with pytest.raises(ValueError, match="line 3, column 12 is not valid JSON"):
        read_prompts(b'/* a\nb */\n{"prompt": }', "a.json")
