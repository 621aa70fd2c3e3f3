import pytest

import samplerlab as sl
from samplerlab.analysis.grading.matchers.assertions import join_assertions


@pytest.mark.parametrize(
    ("assertion", "passing", "failing"),
    [
        ("equals: Lima", "Lima", "It is Lima"),
        ('equals:{"a": 1, "b": 2}', '{"b":2,"a":1}', '{"a": 1}'),
        ("contains:Lima", "Limassol", "LIMA"),
        ("icontains:Lima", "It is not LIMA", "Quito"),
        ("not-contains:Lima", "Quito", "Lima"),
        ("contains-any:Lima, Quito", "Quito", "quito"),
        ('contains-all:"1,000",Lima', "Lima 1,000", "Lima 1 000"),
        ("icontains-any:Lima,Quito", "quito", "Cusco"),
        ("icontains-all:Lima,Quito", "quito, lima", "lima"),
        ("starts-with:Yes", "Yes, it is", "Well, Yes"),
        (r"regex:^\d{4}$ | never", "a never", "never"),
        ("is-json", "[1]", "It is [1]"),
        ("not-is-json", "NaN", "1"),
        ("contains-json", 'It is {"a": 1}.', "It is {a}"),
        ('is-json:{"required": ["a"]}', '{"a": 1}', '{"b": 1}'),
        ("icontains:Lima", "<think>Quito</think>Lima", "<think>Lima</think>Quito"),
    ],
)
def test_assertion_has_promptfoos_meaning(assertion, passing, failing):
    assert (sl.grade(passing, assertion).verdict, sl.grade(failing, assertion).verdict) == ("right", "wrong")


@pytest.mark.parametrize(
    ("assertion", "name"),
    [
        ("llm-rubric: is polite", "llm-rubric"),
        ("javascript:output.length < 9", "javascript"),
        ("python: file://check.py", "python"),
        ("similar(0.8):Hello", "similar"),
        ("not-is-refusal", "is-refusal"),
        ("file://check.js", "file"),
        ("contains:", "contains"),
        ("regex:(", "regex"),
        ("is-json:[", "is-json"),
    ],
)
def test_assertion_that_cannot_be_checked_is_rejected_by_name(assertion, name):
    with pytest.raises(ValueError, match=f"prompt 1: .*'{name}'"):
        sl.grade("text", assertion)


def test_all_assertions_of_a_row_must_hold():
    expected = join_assertions(["icontains:lima", " ", "not-contains:Quito"])
    assert sl.grade("Lima", expected).right
    assert sl.grade("Lima, Quito", expected)[::2][:2] == ("wrong", "not-contains")
    assert join_assertions(["Lima"]) == "equals:Lima" and join_assertions([""]) is None
