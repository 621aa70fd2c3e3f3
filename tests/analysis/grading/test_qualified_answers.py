"""Bounds, scale words and verification steps. The outputs are model-written and the verdicts model-labelled."""

import pytest

import samplerlab as sl

RIGHT, WRONG, NO_ANSWER = "right", "wrong", "no answer found"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("output", "verdict"),
    [
        ("less than 18", NO_ANSWER),
        ("She has fewer than eighteen apples.", NO_ANSWER),
        ("The answer is more than $18.", NO_ANSWER),
        ("The answer is **greater than 18**.", NO_ANSWER),
        ("It is less than or equal to 18.", NO_ANSWER),
        ("It takes just under 18 minutes.", NO_ANSWER),
        ("It costs over $18.", NO_ANSWER),
        ("So x < 18.", NO_ANSWER),
        (r"The answer is $x \geq 18$.", NO_ANSWER),
        (r"We get 18, so \boxed{\text{less than 18}}", WRONG),
        (r"\boxed{x < 18}", WRONG),
        ("<answer>more than 18</answer>", WRONG),
        ("She has 17, which is less than 18.", WRONG),
        ("She has 18, which is less than 20.", RIGHT),
        ("The answer must be less than 20. So she has 18.", RIGHT),
        ("The answer is 18 more than Tom.", RIGHT),
        ("She has left over 18 apples.", RIGHT),
        ("9 + 9 -> 18", RIGHT),
        ("9 + 9 => 18", RIGHT),
        ("It is <b>18</b>.", RIGHT),
        ("Answer:\n> 18", RIGHT),
        ("The answer is > 18.", NO_ANSWER),
        ("She needs at least 18 boxes.", RIGHT),
        ("She can buy no more than 18 boxes.", RIGHT),
    ],
)
def test_bound_is_not_a_stated_value(output, verdict):
    assert sl.grade(output, "18").verdict == verdict


@pytest.mark.parametrize(
    ("output", "expected", "prompt", "verdict"),
    [
        ("18 million", "18", None, WRONG),
        ("The answer is eighteen billion.", "18", "How many eggs are left?", WRONG),
        (r"\boxed{18 \text{ thousand}}", "18", None, WRONG),
        ("It is 18 millions.", "18", None, WRONG),
        ("18", "18 million", None, WRONG),
        ("18 billion", "18", "What is the revenue in millions?", WRONG),
        ("18 million", "18", "What is the revenue in millions?", RIGHT),
        ("18", "18 million", "How many million people live there?", RIGHT),
        ("18 million", "18,000,000", None, RIGHT),
        ("18%", "18", None, RIGHT),
    ],
)
def test_scale_word_is_optional_only_if_the_question_uses_it(output, expected, prompt, verdict):
    assert sl.grade(output, expected, prompt=prompt).verdict == verdict


@pytest.mark.parametrize(
    "verification",
    [
        "\nCheck: 18 + 2 = 20",
        " Check: 18 + 2 = 20, so the total is 20.",
        "\n\n**Verification:** 18 + 2 = 20 ✓\n20 = 20",
        "\nCheck the answer: 18 + 2 = 20",
        "\nLet's double-check: 18 + 2 = 20.",
        "\nTo verify, 18 + 2 = 20.",
        "\n\n### Check\n\nAdding the rest gives 20.\nThat is the total of 20.",
    ],
)
@pytest.mark.parametrize("answer", ["20 - 2 = 18.", "So she has 18 apples.", "Answer: 18."])
def test_verification_does_not_replace_the_answer(answer, verification):
    assert sl.grade(answer + verification, "18").verdict == RIGHT
    assert sl.grade(answer + verification, "20").verdict == WRONG


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("She has 17.\nCheck: 17 + 2 = 19, which is wrong. So she has 18.", "18"),
        ("She has 17.\nCheck: 20 - 2 = 18. The answer is 18.", "18"),
        ("She has 9 pairs.\nCheck: 4 + 5 = 9\nSo she has 18 socks.", "18"),
        ("She has 9 pairs.\nCheck: 4 + 5 = 9\nDoubling gives 18.", "18"),
        ("Check: 20 - 2 = 18", "18"),
        ("Tip: $3\nCheck: $18", "18"),
        ("It is $2n$.\nCheck: $2n + 1$", "$2n$"),
        ("Lima\nCheck: Quito is in Ecuador, so the capital of Ecuador is Quito.", "Lima"),
        ("It is 18.\nCheck: done", "contains:Check: done"),
    ],
)
def test_answer_is_found_around_a_verification_label(output, expected):
    assert sl.grade(output, expected).verdict == RIGHT


def test_last_number_extraction_ignores_bounds_and_verification_labels():
    for output in ("She has 18.\nCheck: 18 + 2 = 20", "The answer is less than 20. It is 18."):
        assert sl.grade(output, "20", extraction="last_number").verdict == RIGHT
