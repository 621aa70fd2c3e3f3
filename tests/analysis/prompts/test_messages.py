import pytest
from prompt_records import CASES, dump_jsonl, make_chat

from samplerlab.analysis.prompts.api import read_prompts
from samplerlab.analysis.prompts.prompt_set import PromptSet


def test_continue_reply_keeps_the_final_assistant_message():
    prompts = read_prompts(CASES / "from-and-value.json", continue_reply=True)
    assert prompts == PromptSet([make_chat("Name a cold country.", "Iceland.")])
    assert prompts.continues_reply
    assert not read_prompts(CASES / "from-and-value.json").continues_reply


def test_image_is_rejected_instead_of_dropped():
    content = [{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {"url": "a.png"}}]
    with pytest.raises(ValueError, match="part of type 'image_url'"):
        read_prompts([{"messages": [{"role": "user", "content": content}]}])


def test_numbers_in_tool_definitions_stay_numbers():
    tool = {"name": "roll", "parameters": {"minimum": 1, "multipleOf": 0.5}}
    prompts = read_prompts(dump_jsonl([{"prompt": "Go.", "tools": [tool]}]), "a.jsonl")
    assert prompts.prompts[0][0]["tools"][0]["function"] == tool
