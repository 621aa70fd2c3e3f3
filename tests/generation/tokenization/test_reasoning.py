import pytest

import samplerlab as sl
from samplerlab.generation.tokenization.reasoning import has_open_reasoning, split_reasoning

HARMONY = "<|channel|>analysis<|message|>Quito?<|end|><|start|>assistant<|channel|>final<|message|>Lima"


@pytest.mark.parametrize(
    "text",
    [
        "<think>Quito?</think>Lima",
        "\n<think>\nQuito?\n</think>\n\nLima",
        "Quito?\n</think>\n\nLima",
        "[THINK]Quito?[/THINK]Lima",
        "◁think▷Quito?◁/think▷Lima",
        "<|channel>thought\nQuito?<channel|>Lima",
        "<think>Qui</think><think>to?</think>Lima",
        "Lima <thinking>Quito?</thinking>",
        HARMONY,
    ],
)
def test_reasoning_and_response_are_separated(text):
    split = split_reasoning(text)
    assert (split.reasoning, split.response, split.is_finished) == ("Quito?", "Lima", True)
    assert (text[: split.start] + text[split.end :]).strip() == "Lima"


@pytest.mark.parametrize(
    ("text", "starts_in_reasoning"),
    [("<think>Lima, but", False), ("Lima, but", True), ("", True), ("<think>a</think>\n<think>Lima", False)],
)
def test_unfinished_reasoning_has_no_response(text, starts_in_reasoning):
    split = split_reasoning(text, starts_in_reasoning=starts_in_reasoning)
    assert (split.response, split.is_finished, split.end) == ("", False, len(text))


@pytest.mark.parametrize("text", [" Lima ", "", "Some models write <think> first."])
def test_text_without_reasoning_is_unchanged(text):
    assert split_reasoning(text) == ("", text, 0, 0, True)


@pytest.mark.parametrize(
    ("prompt", "is_open"),
    [
        ("<|im_start|>assistant\n<think>\n", True),
        ("<｜Assistant｜><think>", True),
        ("<|im_start|>assistant\n<think>\nFirst,", True),
        ("<|im_start|>assistant\n<think>\n\n</think>\n\n", False),
        ("Think inside <think> tags.<|im_end|>\n<|im_start|>assistant\n", False),
        ("<|im_start|>user\n<think> means what?<|im_end|>\n<|im_start|>assistant\n", False),
        ("Hello", False),
    ],
)
def test_prompt_can_open_a_reasoning_block(prompt, is_open):
    assert has_open_reasoning(prompt) is is_open


def test_completion_continues_the_reasoning_block_of_its_prompt(tiny_model):
    inside, outside = sl.generate(tiny_model, ["Why?\n<think>\n", "Why?\n"], "ignore_eos", max_tokens=4, chat=False)
    assert (inside.reasoning, inside.response, inside.reasoning_split.is_finished) == (inside.text.strip(), "", False)
    assert (outside.reasoning, outside.response) == ("", outside.text)
