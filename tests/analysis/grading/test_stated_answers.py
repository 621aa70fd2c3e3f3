"""Model-written outputs with model-labelled verdicts, by the kind of expected answer."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import samplerlab as sl
from samplerlab.analysis.grading.extraction import Extraction
from samplerlab.analysis.grading.grader import Grader
from samplerlab.analysis.grading.output import ModelOutput

RIGHT, WRONG, NO_ANSWER = "right", "wrong", "no answer found"
PERU = "What is the capital of Peru?"
PLANETS = "Which planet is largest?\nA. Mars\nB. Jupiter\nC. Venus\nD. Earth"
SORTING = "Sort the following words alphabetically: List: pear fig"


def get_verdict(output, expected, prompt=None):
    return sl.grade(output, expected, prompt=prompt).verdict


@pytest.mark.parametrize("prompt", [None, PERU])
@pytest.mark.parametrize(
    ("output", "verdict"),
    [
        ("lima", RIGHT),
        ("**Lima**", RIGHT),
        ("Sure! The capital of Peru is Lima.", RIGHT),
        ("Lima is the capital of Peru. Its port is Callao.", RIGHT),
        ("Peru is in South America. Its capital is Lima.", RIGHT),
        ("The capital is Lima, not Cusco.", RIGHT),
        ("It is not Cusco but Lima.", RIGHT),
        ("It isn't Quito; it's Lima.", RIGHT),
        ("Many people think it is Cusco, but the capital is Lima.", RIGHT),
        ("The capital is Lima, but Cusco is the older city.", RIGHT),
        ("I'm not sure, but I think it is Lima.", RIGHT),
        ("There is no doubt that it is Lima.", RIGHT),
        ("Lima is not only the capital but also the largest city.", RIGHT),
        ("The answer is Quito. Wait, no, the answer is Lima.", RIGHT),
        ("The capital of Peru is Lima, Peru's largest city.", RIGHT),
        ("Lima, Peru", RIGHT),
        ("**Final Answer**\nLima", RIGHT),
        ("\\boxed{\\text{Lima}}", RIGHT),
        ("<answer>Lima</answer>", RIGHT),
        ('{"answer": "Lima"}', RIGHT),
        ("The answer is Lima. I hope this answer is helpful!", RIGHT),
        ("Lima.\n\nWhat is the capital of Ecuador? Quito.", RIGHT),
        ("Lima is the capital. So if you visit Peru, enjoy the Pacific.", RIGHT),
        ("The capital of Peru is the city of Lima.", RIGHT),
        ("It is Quito.", WRONG),
        ("I thought about Lima, but I will go with Quito.", WRONG),
        ("Lima was my first guess, but Quito is correct.", WRONG),
        ("Step 1: Lima is a candidate.\nStep 2: Quito is another.\nI pick Quito.", WRONG),
        ("Lima and Quito", NO_ANSWER),
        ("Quito, Lima", NO_ANSWER),
        ("Lima, Quito", NO_ANSWER),
        ("Quito; Lima", NO_ANSWER),
        ("The answer is Quito, Lima.", NO_ANSWER),
        ("Maybe Lima, maybe Quito.", NO_ANSWER),
        ("Sure, Lima.", RIGHT),
        ("I don't know whether it is Lima.", NO_ANSWER),
        ("The answer is Lima. Actually, no: it's Cusco.", WRONG),
        ('{"answer": "Cusco", "rejected": "Lima"}', WRONG),
        ("It is not Lima. It is Quito.", WRONG),
        ("Lima is a large city, but the capital is Cusco.", WRONG),
        ("The capital is Quito, which lies north of Lima.", WRONG),
        ("Quito, unlike Lima, is the capital.", WRONG),
        ("The capital of Peru is Cusco, and Lima is a port.", WRONG),
        ("The capital of Peru is Cusco. Lima is a port.", WRONG),
        ("Lima is on the coast. Cusco is in the Andes. So the capital is Cusco.", WRONG),
        ("I considered Lima. The answer is Cusco.", WRONG),
        ("Lima? No, it is Quito.", WRONG),
        ("At first I thought of Lima. Final answer: quito", WRONG),
        ("Quito.\n\nQ: What is the largest city of Peru?\nA: Lima", WRONG),
        ("Quito<|im_end|>\n<|im_start|>user\nNo, the answer is Lima", WRONG),
        ("It is not Lima", NO_ANSWER),
        ("It's definitely not Lima.", NO_ANSWER),
        ("I don't think it is Lima.", NO_ANSWER),
        ("The answer is not Lima.", NO_ANSWER),
        ("Lima is not the capital.", NO_ANSWER),
        ("Is it Lima?", NO_ANSWER),
        ("Either Lima or Quito.", NO_ANSWER),
        ("The answer is Lima or Quito.", NO_ANSWER),
        ("Lima, Quito, Bogotá", NO_ANSWER),
        ("Maybe Lima. Maybe Quito.", NO_ANSWER),
        ("Some options:\n- Lima\n- Quito\n- Cusco", NO_ANSWER),
        ("I don't know.", NO_ANSWER),
        ("", NO_ANSWER),
        ("<think>It is Lima.</think>", NO_ANSWER),
    ],
)
def test_name_verdicts(output, verdict, prompt):
    assert get_verdict(output, "Lima", prompt) == verdict


@pytest.mark.parametrize(
    ("output", "expected", "prompt", "verdict"),
    [
        ("It was Nelson Mandela.", "Mandela", None, RIGHT),
        ("The answer is the Pacific Ocean.", "Pacific", None, RIGHT),
        ("The Colosseum is in Rome, Lazio, Italy.", "Rome", "In which city is the Colosseum?", RIGHT),
        ("The Taj Mahal is in Agra, India.", "India", "In which country is the Taj Mahal?", RIGHT),
        ("Marie Curie was a chemist. She found radium in Paris.", "Curie", "Who found radium?", RIGHT),
        ("Austin, Texas", "Austin", None, RIGHT),
        ("Spain, France", "France", None, NO_ANSWER),
        ("Martin Luther King, Jr.", "Martin Luther King", None, RIGHT),
        ("positive, negative", "positive", "Is it positive or negative?", NO_ANSWER),
        ("They came from Wales, Chad and Peru.", "Wales, Chad and Peru", None, RIGHT),
        ("It is the femur, or thigh bone.", "femur", None, RIGHT),
        ("Plants absorb CO2 or carbon dioxide.", "carbon dioxide | CO2", None, RIGHT),
        ("The heart pumps blood. It is a muscle.", "heart", "Which organ pumps blood?", RIGHT),
        ("The planet that has no moons is Mercury.", "Mercury", None, RIGHT),
        ("Air is nitrogen, oxygen, and argon.", "nitrogen", None, NO_ANSWER),
        ("Rome is farther north than Oslo.", "Oslo", "Which is farther north, Oslo or Rome?", WRONG),
        ("Oslo is farther north than Rome.", "Oslo", "Which is farther north, Oslo or Rome?", RIGHT),
        ("Cork. Lead is lighter.", "lead", "Which is heavier, lead or cork?", WRONG),
        ("It was developed in 1915. Einstein was German.", "Einstein", None, RIGHT),
        ("The heart is muscular, and pumps blood.", "heart", None, RIGHT),
        ("The main ingredient is guava, with a little avocado.", "avocado", None, WRONG),
        ("The language is mostly Portuguese. Few Brazilians speak English.", "Portuguese", "Name the language.", RIGHT),
        ("The argument is invalid.", "valid", None, WRONG),
        ("It is not valid.", "valid", None, NO_ANSWER),
        ("The argument looks valid at first. So the answer is invalid.", "valid", None, WRONG),
        ("The answer is 12/25/1937.", "12/25/1937", None, RIGHT),
        ("The answer is 2020-02-01.", "2020-01-02", None, WRONG),
        ("It is the Lord of the Rings.", "The Lord of the Rings", None, RIGHT),
        ("It is Python.", "python", None, RIGHT),
        ("It is A+.", "A-", None, WRONG),
        ("首都不是北京。", "北京", None, NO_ANSWER),
        ("Столица — Москва.", "Москва", None, RIGHT),
    ],
)
def test_phrase_verdicts(output, expected, prompt, verdict):
    assert get_verdict(output, expected, prompt) == verdict


@pytest.mark.slow
@pytest.mark.parametrize(
    ("output", "expected", "prompt", "verdict"),
    [
        ("4.5 × 10^3", "4500", None, RIGHT),
        (r"\boxed{4.5 \times 10^{3}}", "4.5e3", None, RIGHT),
        ("It is 1.6 × 10⁻¹⁹ C.", "1.6e-19", None, RIGHT),
        (r"\boxed{2e-9}", "1e-7", None, WRONG),
        ("The answer is 36 000.", "36,000", None, RIGHT),
        ("It costs $1.5 million.", "1500000", None, RIGHT),
        ("She has 9.", "9 (apples)", None, RIGHT),
        ("There are 30 colourings with 6 colours.", "30.0", None, RIGHT),
        ("She pays $1500/month * 12 = $18,000/year", "18000", None, RIGHT),
        ("Die Antwort ist 3,5.", "3.5", None, RIGHT),
        ("Die Antwort ist 3,5.", "3", None, WRONG),
        ("The answer is 12x.", "12", None, WRONG),
        (r"\boxed{50 \mu m}", "50", None, RIGHT),
        ("About 25%.", "0.25", None, RIGHT),
        ("The answer is 2 1/2.", "2.5", None, RIGHT),
        ("0.333333", "1/3", None, RIGHT),
        ("0.33", "1/3", None, WRONG),
        ("100000.6", "100000.5", None, WRONG),
        ("The answer is 0.5.", "0,5", None, RIGHT),
        ("The answer is 5.", "0,5", None, WRONG),
        ("It is 36 centimetres.", "36 cm", None, RIGHT),
        ("It is 36 m.", "36 cm", None, WRONG),
        (r"\boxed{36 \text{ cm}^2}", "36", None, RIGHT),
        ("It covers 36 m².", "36", None, RIGHT),
        (r"\boxed{90^\circ}", "90", None, RIGHT),
        (r"\boxed{x = 5}", "5", None, RIGHT),
        (r"\boxed{2^{10}}", "1024", None, RIGHT),
        (r"\boxed{2\sqrt{3}}", "2", None, WRONG),
        (r"The answer is $2\sqrt{3}$.", "2", None, WRONG),
        ("The answer is 2^10.", "2", None, WRONG),
        (r"\boxed{3, 5}", "5", None, WRONG),
        (r"\boxed{3} or \boxed{5}", "5", None, WRONG),
        (r"\boxed{3}. No, that is off: \boxed{5}", "5", None, RIGHT),
        ("The answer is 3 or 4.", "3", None, NO_ANSWER),
        ("3, 4", "4", None, NO_ANSWER),
        ("3-4", "4", None, NO_ANSWER),
        ("The answer is between 3 and 4.", "3", None, NO_ANSWER),
        ("The answer is 3. Wait, no, it's 4.", "4", None, RIGHT),
        ("negative 7", "-7", None, RIGHT),
        (r"\boxed{2.5 \times 10^{-19} \mathrm{~J}}", "2.5e-19", None, RIGHT),
        (r"\boxed{v = 2.5\times 10^5 m/s}", "2.5e5", None, RIGHT),
        (r"\boxed{9.8 \text{ m/s}^2}", "9.8 m/s^2", None, RIGHT),
        ("12 volts", "12 V", None, RIGHT),
        (r"\boxed{2\mathrm{e}^{2}}", "2", None, WRONG),
        (r"\boxed{2\text{ and }3^1}", "23", None, WRONG),
        ("It could be 3, 4 or 5.", "5", None, NO_ANSWER),
        ("The answer is 1/2 or 0.5.", "0.5", None, RIGHT),
        ("It is not 7.", "7", None, NO_ANSWER),
        ("The answer is not 7, it is 8.", "8", None, RIGHT),
        ("A spider has eight legs, not 6.", "8", None, RIGHT),
        (
            "Add 3 and 4.\nThat makes 7, which we",
            "7",
            "Q: a\nA: So the answer is 1.\n\n" * 2 + "Q: 3. 4?\nA:",
            NO_ANSWER,
        ),
        ("So there are 5050 triples such that a+b+c=99.", "5050", None, RIGHT),
        ("Is it 7?", "7", None, NO_ANSWER),
        ("8\n\nThat is 5 + 3.", "8", None, RIGHT),
        ("The total is **45** chairs in 9 rows.", "45", None, RIGHT),
        ("Water boils at 100 °C (212 °F).", "100", None, RIGHT),
        ("She has 5 left after giving away 3.", "5", None, RIGHT),
        ("There are 29 strings of length 6.", "29", "How many strings of length 6 are there?", RIGHT),
        ("The Titanic sank on 15 April 1912. It was 269 m long.", "1912", "In which year did the Titanic sink?", RIGHT),
        ("The Titanic sank in 1915. It was built in 1912.", "1912", "In which year did the Titanic sink?", WRONG),
        ("#### 1. Count the rows\n9 x 5 = 45", "45", None, RIGHT),
        ("9 x 5 = 45\n#### 45\nThat took 2 steps.", "45", None, RIGHT),
        ("Let's solve it.\n\n**Problem:** add 2 and 5.\n\nThe answer is 7.", "7", "Add 2 and 5.", RIGHT),
        ("\n\nQ: How many legs has a crab?\nA: 10", "10", "Add 4 and 6.", NO_ANSWER),
        ("The answer is 8. Q: What is 7 + 7? A: The answer is 14.", "14", None, WRONG),
        ("The answer is 8.\n\nWhat is 7 + 7?\nThe answer is 14.", "8", None, RIGHT),
        (" 3\n\nInput: 4 4\nOutput: 8", "8", "Input: 1 1\nOutput: 2\n\nInput: 1 2\nOutput:", WRONG),
        ("user\nGive a number above 6\nassistant\nI can't.", "6", "Give a number above 6", NO_ANSWER),
    ],
)
def test_number_verdicts(output, expected, prompt, verdict):
    assert get_verdict(output, expected, prompt) == verdict


def test_intermediate_result_in_truncated_output_is_not_an_answer():
    grader = Grader("18", "How much does she make?", Extraction("auto"))
    assert grader.grade(ModelOutput("She sells 9 eggs. 9 * 2 = 18. Next we take", "length")).verdict == NO_ANSWER
    hexagon = Grader("6", "How many sides does a hexagon have?", Extraction("auto"))
    assert hexagon.grade(ModelOutput("Let us see. A hexagon has 6 sides, which is", "length")).right
    assert grader.grade(ModelOutput(" 18, and then the next day she", "length")).right
    assert grader.grade(ModelOutput("9 * 2 = 18. The answer is 18. Next we", "length")).right


@pytest.mark.parametrize(
    ("output", "verdict"),
    [
        ("B", RIGHT),
        ("B. Jupiter", RIGHT),
        ("**B**", RIGHT),
        ("Jupiter", RIGHT),
        ("The answer is Jupiter.", RIGHT),
        ("The largest is Jupiter, not Mars.", RIGHT),
        ("\\boxed{\\text{(B)}}", RIGHT),
        ("A is too small. C is wrong. That leaves B.", RIGHT),
        ("A. Mars is small.\nB. Jupiter is huge.\nC. Venus is small.\n\nSo B is correct.", RIGHT),
        ("B) Jupiter\n\nOption A is a rocky planet.", RIGHT),
        ("B\n\nA is wrong. So D fails as well.", RIGHT),
        ("Réponse : B", RIGHT),
        ("ANSWER: $B$", RIGHT),
        ("Option B is tempting, but the correct choice is C.", WRONG),
        ("It is Venus.", WRONG),
        ("Mars is small, so Jupiter wins.", RIGHT),
        ("Mars is the largest planet. Jupiter is second.", WRONG),
        ("Answer: B/C", NO_ANSWER),
        ("The answer is A or B.", NO_ANSWER),
        ("The answer is (B) or (C).", NO_ANSWER),
        ("It is not B.", NO_ANSWER),
        ("B is incorrect.", NO_ANSWER),
        ("A. Mars\nB. Jupiter\nC. Venus\nD. Earth", NO_ANSWER),
        (PLANETS, NO_ANSWER),
        (f"{PLANETS}\nB", RIGHT),
    ],
)
def test_choice_verdicts(output, verdict):
    assert get_verdict(output, "B", PLANETS) == verdict


@pytest.mark.parametrize(
    ("output", "expected", "verdict"),
    [
        ("Yes, it is, and there is no doubt.", "yes", RIGHT),
        ("No. Some would say yes.", "yes", WRONG),
        ("Yes.", "True", RIGHT),
        ("That is not true.", "True", WRONG),
        ("The statement is false.", "False", RIGHT),
        ("There is no way to tell.", "No", NO_ANSWER),
        ("Yes\nNo", "Yes", NO_ANSWER),
        ("Yes or no, who knows.", "Yes", NO_ANSWER),
        ("The answer is True or False.", "True", NO_ANSWER),
        ("not False = True. True and False = False.", "False", RIGHT),
        ("A = not False = True and True = True", "True", NO_ANSWER),
        ("A = True and True = True and", "True", NO_ANSWER),
    ],
)
def test_boolean_verdicts(output, expected, verdict):
    assert get_verdict(output, expected) == verdict


@pytest.mark.parametrize(
    ("output", "expected", "prompt", "verdict"),
    [
        ("So the answer is ] } ].", "] } ]", None, RIGHT),
        ("So the answer is `]}]`", "] } ]", None, RIGHT),
        ("So the answer is ] ].", "] } ]", None, WRONG),
        ("The sign is >.", ">", None, RIGHT),
        ("The sign is >=.", ">", None, WRONG),
        ("So the answer is fig pear.", "fig pear", SORTING, RIGHT),
        ("So the answer is fig pear fig.", "fig pear", SORTING, WRONG),
        ('We have "fig" < "pear". So the answer is pear fig.', "fig pear", SORTING, WRONG),
        (
            'The first letters differ. We have (6) "fig" < (16) "pear". Hence "fig" < "pear"',
            "fig pear",
            SORTING,
            NO_ANSWER,
        ),
        ("Here they are:\n1. fig\n2. pear", "fig pear", SORTING, RIGHT),
        ("The sorted words are: ash, elm, fir and oak.", "ash elm fir oak", None, RIGHT),
        ("So the answer is ash elm fir oak yew.", "ash elm fir oak", None, WRONG),
        ("So the answer is ash elm fir.", "a ash elm fir", None, WRONG),
        ("The answer is C.", "A, C", None, WRONG),
        ('Here:\n```json\n{"b": [1, 2.0], "a": null}\n```', '{"a": null, "b": [1, 2]}', None, RIGHT),
        ('{"a": 1}', '{"a": true}', None, WRONG),
        ('{"a": "oslo"}', '{"a": "Oslo"}', None, WRONG),
        ('{"x": {"a": 1}', '{"a": 1}', None, NO_ANSWER),
        ('{"a": 1} or {"a": 2}', '{"a": 2}', None, NO_ANSWER),
        ('{"a": "x | y"}', '{"a": "x | y"}', None, RIGHT),
        ('["b", "a"]', '["a", "b"]', None, WRONG),
    ],
)
def test_symbols_lists_and_json(output, expected, prompt, verdict):
    assert get_verdict(output, expected, prompt) == verdict


def test_grade_names_the_answer_the_rule_and_the_comparison():
    assert sl.grade("3 + 4 = 7. The answer is 1,200.", 1200)[:4] == ("right", "1,200", "answer phrase", "number")
    assert sl.grade("It is Quito.", ["Lima", "Lima City"])[:4] == ("wrong", "Quito", "first sentence", "text")
    assert sl.grade("Lima or Quito", "Lima")[:4] == ("no answer found", None, "several guesses", "text")


@pytest.mark.parametrize(
    ("arguments", "name"), [((None, "a"), "text"), (("a", ""), "expected"), (("a", {}), "expected")]
)
def test_invalid_arguments_are_named(arguments, name):
    with pytest.raises(ValueError, match=name):
        sl.grade(*arguments)


FRAGMENTS = [
    "The answer is ",
    "\\boxed{",
    "}",
    "{",
    "$",
    "####",
    "\n",
    " ",
    "not ",
    " or ",
    "Lima",
    "B",
    "7",
    "1/0",
    ".",
]
FRAGMENTS += [",", "?", "Q: ", "<think>", "</think>", "yes", "=", "[", "]", "-", "So ", "**", '"', "İ", "٣", "e99", ":"]


@pytest.mark.slow
@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(*[st.lists(st.sampled_from(FRAGMENTS), max_size=size).map("".join) for size in (14, 4, 5)])
def test_any_output_gets_a_verdict(output, expected, prompt):
    for answer in (expected.strip() or "a", "7", "B", "yes", "Lima", "] )", "[1]", "ash elm fir oak", "$x$"):
        grade = sl.grade(output, answer, prompt=prompt)
        assert (grade.answer is None) == (grade.verdict == NO_ANSWER)
