import pandas as pd
import pytest
from prompt_records import CASES, LETTERED, MMLU_ROW, QUESTION, dump_jsonl, make_chat

from samplerlab.analysis.prompts.api import read_prompts
from samplerlab.analysis.prompts.prompt_set import PromptSet


@pytest.mark.parametrize(
    ("template", "prompt", "answer"),
    [
        ("On {Subject}: {question}\n{choices}\nAnswer:", f"On chemistry: {LETTERED}\nAnswer:", "B"),
        ("{question} (A) {choices[0]} (B) {choices[1]}", f"{QUESTION} (A) Neon (B) Tin", "B"),
        ("{question}", QUESTION, "Tin"),
        (r'{prompt} \boxed{} {{x}} {"a": {"b": 1}}', QUESTION + r' \boxed{} {x} {"a": {"b": 1}}', "Tin"),
    ],
)
def test_template_builds_the_prompt(template, prompt, answer):
    files = {"a.jsonl": dump_jsonl([MMLU_ROW]), "a.csv": pd.DataFrame([MMLU_ROW]).to_csv().encode()}
    for name, data in files.items():
        assert read_prompts(data, name, template=template) == PromptSet([prompt], answers=[answer])


def test_template_applies_to_any_source():
    assert read_prompts(b"left,right\n1,2\n,\n", "a.csv", template="{left}+{right}=").prompts == ["1+2="]
    assert read_prompts(b"one\ntwo\n", "a.txt", template="Say {prompt}.").prompts == ["Say one.", "Say two."]
    assert read_prompts("factual", template="Q: {prompt}\nA:").prompts[0] == "Q: What is the capital of France?\nA:"
    chats = read_prompts(CASES / "fine-tuning.jsonl", template="{messages} Think first.")
    assert chats.prompts[0] == make_chat("Name a cold country. Think first.", system="Be brief.")
    assert read_prompts([{"a": "{b}", "b": "x"}], template="{a}{b}").prompts == ["{b}x"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"template": "{question} {bodyy}"}, "field 'bodyy' is not among the columns 'question', 'subject'"),
        ({"template": "No field"}, "names none of the columns"),
        ({"template": "{question.__class__}"}, "has no such entry"),
        ({"template": 3}, "template must be text"),
        ({"answer_column": "key"}, "answer column 'key' is not among"),
        ({"answer_format": "index"}, "answer_format must be one of"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        read_prompts([MMLU_ROW], **options)
