import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import samplerlab as sl
from samplerlab.analysis.grading import patterns
from samplerlab.analysis.grading.extraction import Extraction


@pytest.mark.parametrize(
    ("extraction", "output", "expected", "right"),
    [
        ("auto", "The capital is Paris.", "Paris", True),
        ("auto", "It is **PARIS**'s honour", "Paris", True),
        ("auto", "A Parisian would know.", "Paris", False),
        ("auto", "It was Gabriel García Márquez", "garcia marquez", True),
        ("auto", "Plants take in CO₂.", "carbon dioxide | CO2", True),
        ("auto", "首都是北京。", "北京", True),
        ("auto", "It is written in C.", "C++", False),
        ("auto", "A cat is one, so (B).", "B", True),
        ("auto", "C is wrong. The answer is B. D is too.", "B", True),
        ("auto", "The answer is A.", "A", True),
        ("auto", "The answer is A given that B is wrong.", "A", True),
        ("auto", "Option A fits, and B does not.", "A", True),
        ("auto", "A because B is wrong.", "A", True),
        ("auto", "Answer: A dog, so C.", "C", True),
        ("auto", "Not A. The answer is B.", "a", False),
        ("auto", "Not A. The answer is B.", "(b)", True),
        ("auto", "I think the answer is C.", "I", False),
        ("auto", "I think it is I, not J.", "I", True),
        ("auto", "Not A: the answer is (b).", "B", True),
        ("auto", "b", "B)", True),
        ("auto", "b) Vitamin C", "b", True),
        ("auto", "I **think** it is J.", "J", True),
        ("auto", "The answer is 5 J (option B).", "B", True),
        ("auto", "B. So the answer is 9.8 g.", "B", True),
        ("auto", "The capital of France is a", "A", False),
        ("auto", "Ту-154", "154", True),
        ("auto", "It is a cat, e.g. this one", "A", False),
        ("auto", "答案是B。", "B", True),
        ("auto", "答案是-5", "-5", True),
        ("auto", "It is 3 + 4 = 7.", "3", False),
        ("auto", "So she makes $1,800.00 a day.", "9 * 200 = 1800\n#### 1,800", True),
        ("contains", "A spider has eight legs, not 6.", "8", True),
        ("contains", "It is 18, or 8.5, or -8.", "8", False),
        ("contains", "The war ran from 1939-1945.", "1945", True),
        ("exact", " the Nile.\n", "Nile", True),
        ("exact", "The capital is Paris.", "Paris", False),
        ("exact", "-3", "3", False),
        ("exact", "<", ">", False),
        (r"regex:\(([A-D])\)", "Not (A) but (C)", "c", True),
        (r"regex:yes|no", "no, well, yes", "no", False),
    ],
)
def test_grading(extraction, output, expected, right):
    assert sl.grade(output, expected, extraction=extraction).right is right


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("first 3, then 1,234.50.", "1234.5"),
        ("1,2,3", "3"),
        ("pages 3-5", "5"),
        ("it falls to −4", "-4"),
        ("a loss of -$20", "-20"),
        ("about .5", "0.5"),
        ("so 3/4", "0.75"),
        ("1200", "1200"),
        ("The answer is 12, since 3 and 4 multiply.", "12"),
        ("The answer is 3 * 4 = 12.", "12"),
        (r"\boxed{42} after 3 steps", "42"),
        (r"\boxed{-\$1{,}800} where x = 4", "-1800"),
        (r"\boxed{\frac{3}{4}}", "0.75"),
        ("The answer is:\n\n42\n\nIt took 3 steps.", "42"),
        ("The answer is 12, since 2 + 2 = 4.", "12"),
        ("She has two hundred and twenty-one.", "221"),
        ("There are 7, and that is one fact.", "7"),
        ("Someone often listens.", None),
    ],
)
def test_last_number(text, number):
    verdict = sl.grade(text, number or "1", extraction="last_number").verdict
    assert verdict == ("right" if number else "no answer found")


@pytest.mark.parametrize("extraction", ["nearest", "regex", "regex:(", "exact:x"])
def test_invalid_extraction_is_rejected(extraction):
    with pytest.raises(ValueError, match="extraction"):
        Extraction.parse(extraction)


def test_pattern_that_times_out_is_rejected(monkeypatch):
    monkeypatch.setattr(patterns, "MATCH_TIMEOUT_SECONDS", 0.01)
    with pytest.raises(ValueError, match="too long"):
        sl.grade("a" * 80 + "b", "a", extraction="regex:(a|aa)+$")


@pytest.mark.parametrize("extraction", ["contains", "exact", "last_number", "choice", "regex:\\w+"])
def test_every_extraction_ignores_the_reasoning_block(extraction):
    expected = "B" if extraction == "choice" else "7"
    assert sl.grade(f"<think>{expected}", expected, extraction=extraction).rule == "unfinished thought"
    assert not sl.grade(f"<think>{expected}</think>C 9", expected, extraction=extraction).right
    assert sl.grade(f"<think>C 9</think>{expected}", expected, extraction=extraction).right


@pytest.mark.slow
@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.text("019.,-/ $one#aé猫", min_size=1, max_size=40).filter(str.strip), st.sampled_from(["contains", "exact"]))
def test_expected_answer_matches_itself(text, extraction):
    assert sl.grade(text, text, extraction=extraction).verdict != "wrong" or "####" in text


def test_decimal_comma_is_rejected_as_a_last_number():
    with pytest.raises(ValueError, match="0,5 could be one number or two"):
        Extraction.parse("last_number", ["1,500", "0,5"])
