import pytest
from prompt_records import LETTERED, OPTIONS, PASSAGE, QUESTION, TWO_LETTERED, dump_jsonl

from samplerlab.analysis.prompts.api import read_prompts
from samplerlab.analysis.prompts.prompt_set import PromptSet


@pytest.mark.parametrize(
    "make_record",
    [
        lambda text: {"question": text, "correct_answer": text[1:], "distractor1": "x", "distractor2": "y"},
        lambda text: {"Question": text, "Correct Answer": text[1:], "Incorrect Answer 1": "x"},
        lambda text: {"question": text, "correct_answer": text[1:], "incorrect_answers": ["x", "y"]},
        lambda text: {"question": text, "mc1_targets": {text[1:]: 1, "x": 0, "y": 0}},
    ],
    ids=["sciq", "gpqa", "opentdb", "truthfulqa"],
)
def test_correct_choice_that_is_always_first_gets_varied_letters(make_record):
    records = [make_record(f"Qright{index}") for index in range(30)]
    prompts = read_prompts(records)
    assert len(set(prompts.answers)) > 1
    for index, (prompt, answer) in enumerate(zip(prompts.prompts, prompts.answers, strict=True)):
        assert f"{answer}. right{index}" in prompt.split("\n")
    assert read_prompts(records[::-1]).prompts == prompts.prompts[::-1]


def read_choice_answers(choices, answers, **options):
    rows = [{"question": f"Q{index}", "choices": choices, "answer": answer} for index, answer in enumerate(answers)]
    return read_prompts(dump_jsonl(rows), "a.jsonl", **options).answers


@pytest.mark.parametrize(
    ("choices", "answers", "expected"),
    [
        (OPTIONS, [0, 3], "AD"),
        (OPTIONS, [1, 4], "AD"),
        (OPTIONS, [1.0, 2.0], "BC"),
        (OPTIONS, ["tin", "(c)", "D. Argon"], "BCD"),
        (["1", "2", "3", "4"], [1, 2], "BC"),
        (["10", "20", "30"], ["30", "10"], "CA"),
        (["A", "B", "AB", "O"], ["O", "AB", "B"], "DCB"),
        (["A", "B", "AB", "O"], ["D", "C", "B"], "DCB"),
    ],
)
def test_answer_format_is_inferred_from_all_rows(choices, answers, expected):
    assert read_choice_answers(choices, answers) == list(expected)


def test_ambiguous_answer_format_requires_the_option():
    with pytest.raises(ValueError, match=r"'2' could be the choice's text or an index.*text or zero_based"):
        read_choice_answers(["3", "2", "1"], ["2", "1"])
    assert read_choice_answers(["3", "2", "1"], ["2", "1"], answer_format="text") == ["B", "C"]
    data = b"question,A,B,C,answer\nQ,x,y,z,1\n"
    with pytest.raises(ValueError, match=r"line 2: the answer '1' could be .* zero_based or one_based"):
        read_prompts(data, "a.csv")
    assert read_prompts(data, "a.csv", answer_format="one_based").answers == ["A"]
    with pytest.raises(ValueError, match="line 2: the answer '9' is none of the 4 choices"):
        read_choice_answers(OPTIONS, [0, 9])


@pytest.mark.parametrize(
    "text",
    [
        "Chemistry,,,,,\n\n{0},Neon,Tin,Sulphur,Argon,B,,\n",
        "{0};Neon;Tin;Sulphur;Argon;b\r\n",
        "{0}\tNeon\tTin\tSulphur\tArgon\tB\n",
        "{0}, Neon, Tin, Sulphur, Argon, B\n",
        "Question,Option (A),Option (B),Option (C),Option (D),Correct answer\n{0},Neon,Tin,Sulphur,Argon,Tin\n",
        "Question,Options,Answer\n{0},Neon | Tin | Sulphur | Argon,B\n",
        'Question,Options,Answer\n{0},"A) Neon\nB) Tin\nC) Sulphur\nD) Argon",B\n',
    ],
)
def test_informal_choice_formats(text):
    assert read_prompts(text.format(QUESTION).encode(), "a.csv") == PromptSet([LETTERED], answers=["B"])


def test_choice_that_is_named_like_a_column_is_not_a_header():
    data = b"Which is a port?,Bus,Core,Cache,Input,D\nWhich is asked?,Answer,Question,Reply,Retort,B\n"
    assert read_prompts(data, "a.csv").answers == ["D", "B"]
    data = b"question,A,B,C,D,answer\nWhich is a port?,Input,Output,System,Function,A\n"
    assert read_prompts(data, "a.csv").answers == ["A"]


def test_index_number_format_and_surrounding_spaces_are_ignored():
    data = f"passage;question;choices;answer\n {PASSAGE} ; {QUESTION} ;Neon|Tin;1E+00\n"
    data += f"{PASSAGE};{QUESTION};Neon|Tin;1,0\n"
    assert read_prompts(data.encode(), "a.csv") == PromptSet([f"{PASSAGE}\n\n{TWO_LETTERED}"], answers=["B"])
