import pytest

import samplerlab as sl

QUESTION = "What does this print?"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("code", "print(2)"),
        ("code", "x = 1\ny = x"),
        ("case_facts", "A driver ran a red light."),
        ("search_hits", [{"title": "Tin", "words": "Tin melts early."}]),
        ("picks", ["one", "two"]),
    ],
)
def test_unknown_text_column_needs_a_template_or_a_prompt_column(name, value):
    records = [{"question": QUESTION, name: value, "answer": "2"}]
    with pytest.raises(ValueError, match=f"'{name}' could be part of the question"):
        sl.read_prompts(records)
    assert sl.read_prompts(records, column="question").prompts == [QUESTION]
    assert sl.read_prompts(records, template=f"{{{name}}}\n{{question}}").prompts[0].endswith(f"\n{QUESTION}")


def test_column_that_alone_distinguishes_the_questions_needs_a_template():
    records = [{"prompt": "Translate.", "word": word, "answer": answer} for word, answer in (("un", 1), ("deux", 2))]
    with pytest.raises(ValueError, match=r"\{word\}\\n\{prompt\}"):
        sl.read_prompts(records)


@pytest.mark.parametrize(
    "fields",
    [
        {"code": "A12"},
        {"Notes": "This is a hard one."},
        {"canonical_solution": "return f(x)", "test": "assert f(1) == 2"},
        {"cot_content": "Let us think about it."},
        {"paraphrases": ["What is its output?", "What is printed?"]},
        {"human": " It prints a digit.", "nucleus": " It prints a letter."},
        {"ctx_a": "What does this print"},
        {"rendered": f"User: {QUESTION}"},
    ],
)
def test_metadata_and_duplicate_columns_are_ignored(fields):
    assert sl.read_prompts([{"question": QUESTION, **fields}]).prompts == [QUESTION]


@pytest.mark.parametrize("name", ["answers", "candidates"])
def test_list_column_with_a_label_column_is_read_as_choices(name):
    prompts = sl.read_prompts([{"question": QUESTION, name: ["one", "two"], "label": 1}])
    assert (prompts.prompts, prompts.answers) == ([f"{QUESTION}\nA. one\nB. two"], ["B"])


def test_answer_number_is_the_answer_where_answer_is_empty():
    assert sl.read_prompts([{"question": QUESTION, "answer": None, "answer_number": 18}]).answers == ["18"]
