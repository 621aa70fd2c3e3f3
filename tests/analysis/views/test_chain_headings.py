from random import Random

import pytest

from samplerlab.analysis.views.chain_headings import abbreviate_chains

PREFIX = "penalties(repeat=1.1, frequency=0.2, presence=0.3, last_n=64) | dry(multiplier=0.8, base=1.75, allowed=2)"
SCHEMA = (
    'json_schema({"type": "object", "properties": {' + '"name": {"type": "string"}, ' * 9 + '"age": %s}}) | ' + PREFIX
)


@pytest.mark.parametrize(
    "template, values",
    [
        (PREFIX + " | %s", ["temperature(0.7)", "temperature(0.75)", "top_p(0.9) | temperature(2)"]),
        (PREFIX + " | %s | " + PREFIX, ["top_k(40)", "top_k(41)"]),
        ("%s | " + PREFIX, ["top_k(40)", "min_p(0.1)"]),
        (SCHEMA, ['{"type": "integer"}', '{"type": "number"}']),
    ],
)
def test_headings_show_the_differing_part(template, values):
    headings = abbreviate_chains([template % value for value in values])
    assert all(value in heading and len(heading) <= 92 for value, heading in zip(values, headings, strict=True))


def test_short_texts_are_unchanged_and_duplicates_get_equal_headings():
    assert abbreviate_chains(["top_k(1)", "", "top_k(2)"]) == ["top_k(1)", "", "top_k(2)"]
    assert abbreviate_chains([PREFIX, PREFIX]) == [PREFIX[:89] + "…"] * 2


def test_distinct_texts_get_distinct_headings():
    random = Random(0)
    for _ in range(300):
        stages = random.choices([*PREFIX.split(" | "), "top_k(4)"], k=8)
        texts = {
            " | ".join([*stages[: random.randint(3, 8)], *random.choices(["a(1)", "a(12)"], k=random.randint(0, 2))])
            for _ in range(4)
        }
        assert len(set(abbreviate_chains(list(texts)))) == len(texts), texts
