import pytest

from samplerlab.analysis.grading.matchers.assertions import join_assertions
from samplerlab.analysis.prompts.api import read_prompts
from samplerlab.analysis.prompts.prompt_set import PromptSet


def test_promptfoo_tables_and_tests():
    answer = join_assertions(["icontains:Lima", "not-contains:Quito"])
    data = b"ask,__expected1,__expected2,__prefix,__metric\nPeru?,icontains:Lima,not-contains:Quito,Capital of ,x\n"
    assert read_prompts(data, "a.csv") == PromptSet(["Capital of Peru?"], answers=[answer])
    assertions = [{"type": "icontains", "value": "Lima"}, {"type": "not-contains", "value": "Quito"}]
    assert read_prompts([{"vars": {"ask": "Peru?"}, "assert": assertions}]) == PromptSet(["Peru?"], answers=[answer])
    with pytest.raises(ValueError, match=r"line 2: .*llm-rubric"):
        read_prompts(b"question,__expected\nPeru?,llm-rubric:Is polite\n", "a.csv")


def test_several_promptfoo_variables_need_a_template():
    data = b"language,input,__expected\nFrench,Hello,icontains:bonjour\n"
    with pytest.raises(ValueError, match=r"need a prompt template .*\{language\} \{input\}"):
        read_prompts(data, "a.csv")
    assert read_prompts(data, "a.csv", template="Into {{language}}: {{ input }}").prompts == ["Into French: Hello"]
