"""Generated JSON against jsonschema and pydantic: formats, duplicate keys and schema dialects."""

import calendar
import datetime
import enum
import json
import random
import uuid
from typing import Annotated, Literal

import jsonschema
import numpy as np
import pytest
from json_outputs import assert_valid, generate_finished_outputs, is_accepted
from pydantic import BaseModel, Field, TypeAdapter

from samplerlab.samplers.chain import Chain
from samplerlab.samplers.stages.json_schema import JsonSchema
from samplerlab.samplers.vocabulary import Vocabulary

# Few letters, so that keys collide, and tokens that span the ends of keys and values.
KEY_PIECES = [
    *'{}[]":,ab1 \\/',
    "ab",
    '"a',
    'a"',
    'b":',
    '"a"',
    '":',
    '",',
    "1,",
    ',"',
    ', "a',
    ',"a":',
    '1,"b"',
    '","a"',
]
KEY_PIECES += ['{"a":1,"a"', '{"', '""', '\\"', "},", "</s>"]
KEY_VOCAB = Vocabulary([piece.encode() for piece in KEY_PIECES], lambda text: [], [len(KEY_PIECES) - 1])
DIGIT = {"const": 1}
OBJECT_SCHEMAS = [
    {"type": "object"},
    {"type": "object", "properties": {"a": DIGIT}, "additionalProperties": {"enum": [1, "", '"a":']}},
    {"type": "object", "additionalProperties": DIGIT, "minProperties": 4},
    {"type": "object", "patternProperties": {"^[ab]{1,2}$": DIGIT}, "additionalProperties": False},
    {"type": "object", "patternProperties": {"^a": DIGIT}, "additionalProperties": {"enum": [""]}},
    {"type": "object", "propertyNames": {"enum": ["a", "ab", 'a"', "a/", "\\", ""]}, "additionalProperties": DIGIT},
    {"type": "object", "propertyNames": {"enum": ["a", "b"]}, "additionalProperties": {"$ref": "#"}},
    {"type": "object", "propertyNames": {"maxLength": 1}, "properties": {"a": DIGIT, "ab": DIGIT}, "required": ["a"]},
    {"type": "array", "items": {"type": "object", "propertyNames": {"const": "a"}, "additionalProperties": DIGIT}},
]


class Color(enum.StrEnum):
    RED = "red"
    DARK_RED = "red (dark)"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 10


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: Literal[7, 9] = 9


class Dog(BaseModel):
    kind: Literal["dog", "hound"] = "dog"
    is_loud: bool | None = None


class Leaf(BaseModel):
    kind: Literal["leaf"]
    color: Color = Field(description="Beside a reference.")


class Branch(BaseModel):
    kind: Literal["branch"]
    child: Annotated["Leaf | Branch", Field(discriminator="kind")]


PET = Annotated[Cat | Dog, Field(discriminator="kind")]


def sample_key_texts(schema, seed):
    """Yield each prefix of a uniformly random output, and the tokens allowed after it."""
    sequence, text = Chain([JsonSchema(schema)]).start(seed=seed, vocab=KEY_VOCAB), ""
    logits = np.zeros(len(KEY_PIECES))
    for _ in range(60):
        yield text, [KEY_PIECES[token] for token in np.flatnonzero(sequence.probs(logits))]
        if (token := sequence.sample(logits)) in KEY_VOCAB.eos_token_ids:
            return
        sequence.accept(token)
        text += KEY_PIECES[token]


@pytest.mark.slow
@pytest.mark.parametrize("schema", OBJECT_SCHEMAS)
def test_no_key_repeats_and_no_output_causes_a_conflict(schema):
    finished = [text for seed in range(25) for text, allowed in sample_key_texts(schema, seed) if "</s>" in allowed]
    assert finished
    for text in finished:
        assert_valid(schema, text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"a":1,"a":1}', False),
        ('{"":1, "b":{"c":[]}, "":1}', False),
        (r'{"é\"":1,"é\"":1}', False),
        (r'{"/":1,"\/":1}', False),
        ('{"a":1,"ab":1,"A":1}', True),
        ('{"a":{"a":{"a":1}},"b":[{"a":1},{"a":1},"a","a"]}', True),
        (r'{"a":"a","b":",\"a\":","a\\":1}', True),
    ],
)
def test_keys_are_unique_within_one_object_only(text, expected):
    assert is_accepted({}, text) == expected


@pytest.mark.slow
def test_the_mask_is_exact_for_a_finite_key_set():
    schema = {"type": "object", "propertyNames": {"enum": ["a", "ab", "b"]}, "additionalProperties": DIGIT}
    orders = [random.Random(seed).sample(["a", "ab", "b"], seed % 4) for seed in range(200)]
    language = {json.dumps(dict.fromkeys(keys, 1), separators=(",", ":")) for keys in orders}
    assert len(language) == 16
    compact_pieces = [piece for piece in KEY_PIECES if " " not in piece]
    for seed in range(30):
        for text, allowed in sample_key_texts(schema, seed):
            prefix = text.replace(" ", "")
            expected = {
                p for p in compact_pieces if any(f"{document}</s>".startswith(prefix + p) for document in language)
            }
            assert set(allowed) & set(compact_pieces) == expected, text


def test_a_copy_has_its_own_keys():
    first = Chain([JsonSchema({})]).start(vocab=KEY_VOCAB)
    first.accept(KEY_PIECES.index('{"'))
    second = first.copy()
    for sequence, key in ((first, "a"), (second, "b")):
        for piece in (key, '":', "1,"):
            sequence.accept(KEY_PIECES.index(piece))
    logits = np.zeros(len(KEY_PIECES))
    assert [sequence.probs(logits)[KEY_PIECES.index('"a"')] > 0 for sequence in (first, second)] == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "suffix"), [("date", ""), ("date-time", "T23:59:59Z")])
def test_dates_follow_the_calendar(name, suffix):
    schema = {"type": "string", "format": name}
    for year in (4, 100, 400, 1900, 1996, 2000, 2023, 2024, 2100, 9999):
        assert is_accepted(schema, f'"{year:04}-02-29{suffix}"') == calendar.isleap(year), year
    for month in range(1, 13):
        last_day = calendar.monthrange(2023, month)[1]
        assert [is_accepted(schema, f'"2023-{month:02}-{last_day + day}{suffix}"') for day in (0, 1)] == [True, False]
    assert not is_accepted(schema, f'"0000-01-01{suffix}"')


def test_a_format_holds_beside_a_pattern_and_has_no_60th_second():
    schema = {"type": "string", "format": "date", "pattern": "-02-29$"}
    assert [is_accepted(schema, f'"{day}"') for day in ("2024-02-29", "2023-02-29", "2024-02-28")] == [
        True,
        False,
        False,
    ]
    assert [is_accepted({"format": "time"}, f'"10:00:{second}Z"') for second in (59, 60)] == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uri", "uri-reference", "uuid"],
)
def test_random_strings_of_a_format_pass_its_checker(name):
    assert name in jsonschema.Draft202012Validator.FORMAT_CHECKER.checkers
    outputs = list(generate_finished_outputs(schema := {"type": "string", "format": name}, 12))
    assert outputs
    for text in outputs:
        assert_valid(schema, text)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("annotation", "examples"),
    [
        (dict[Color, bool], ['{"red (dark)":true,"red":false}', "{}"]),
        (dict[Literal["a"], bool], ['{"a":true}']),
        (dict[datetime.date, bool], ['{"2024-02-29":true}']),
        (dict[uuid.UUID, bool], ['{"12345678-1234-1234-1234-123456789abc":true}']),
        (dict[Annotated[str, Field(max_length=2)], bool], ['{"ab":true}']),
        (PET, ['{"kind":"cat"}', '{"kind":"hound","is_loud":null}']),
        (dict[Color, PET | None], ['{"red":{"kind":"dog"},"red (dark)":null}']),
        (Annotated[PET | Leaf, Field(discriminator="kind")], ['{"kind":"cat"}', '{"kind":"leaf","color":"red"}']),
        (Branch, ['{"kind":"branch","child":{"kind":"branch","child":{"kind":"leaf","color":"red"}}}']),
    ],
)
def test_pydantics_schemas_give_values_that_pydantic_and_jsonschema_accept(annotation, examples):
    schema = (adapter := TypeAdapter(annotation)).json_schema()
    outputs = list(generate_finished_outputs(schema, 10))
    assert outputs and all(is_accepted(schema, text) for text in examples)
    for text in outputs:
        assert_valid(schema, text)
        adapter.validate_json(text)


def test_a_tagged_union_needs_its_tag_and_an_int_enum_key_is_its_digits():
    assert not is_accepted(TypeAdapter(PET).json_schema(), "{}")
    schema = (adapter := TypeAdapter(dict[Level, bool])).json_schema()
    assert is_accepted(schema, text := '{"10":true,"1":true}') and not is_accepted(schema, '{"2":true}')
    assert adapter.validate_json(text).keys() == set(Level)


def test_options_with_a_shared_tag_are_rejected():
    options = [{"properties": {"kind": {"enum": tags}}, "required": ["kind"]} for tags in (["a", "b"], ["b"])]
    with pytest.raises(ValueError, match="oneOf cannot be enforced"):
        JsonSchema({"oneOf": options, "discriminator": {"propertyName": "kind"}})


@pytest.mark.parametrize(
    ("note", "expected"),
    [
        ({"type": "string", "nullable": True}, ['"a"', "null"]),
        ({"type": "string", "nullable": False}, ['"a"']),
        ({"enum": ["a"], "nullable": True}, ['"a"', "null"]),
        ({"allOf": [{"$ref": "#/components/schemas/Count"}], "nullable": True}, ["1", "null"]),
    ],
)
def test_nullable_allows_null(note, expected):
    schema = {"type": "object", "properties": {"note": note}, "required": ["note"], "additionalProperties": False}
    schema["components"] = {"schemas": {"Count": {"type": "integer", "format": "int32"}}}
    assert [value for value in ('"a"', "1", "null") if is_accepted(schema, f'{{"note": {value}}}')] == expected


@pytest.mark.parametrize(
    "reference", ["#weight", "#/properties/weight", "parcel.json#weight", "unit.json", "#/definitions/a~1b%20c"]
)
def test_draft_4_ids_are_accepted_and_can_be_referred_to(reference):
    schema = {
        "$schema": "http://json-schema.org/draft-04/schema#",
        "id": "http://example.com/parcel.json",
        "type": "object",
        "properties": {"weight": {"id": "#weight", "type": "integer"}, "id": {"$ref": reference}},
        "required": ["weight"],
        "definitions": {"unit": {"id": "unit.json", "type": "integer"}, "a/b c": {"type": "integer"}},
    }
    texts = ('{"weight": 3}', '{"weight": 3, "id": 4}', '{"weight": "3"}', '{"weight": 3, "id": "4"}')
    assert [is_accepted(schema, text) for text in texts] == [True, True, False, False]


def test_keywords_that_constrain_nothing_are_ignored():
    annotations = {
        "javaType": "A",
        "enumNames": ["One"],
        "markdownDescription": "A",
        "propertyOrder": 1,
        "_comment": "A",
    }
    vacuous = {"then": False, "uniqueItems": True, "dependencies": {}, "$defs": {"unused": {"not": {}}}}
    schema = annotations | vacuous | {"type": "integer", "contentSchema": {"not": {}}}
    assert is_accepted(schema, "1") and not is_accepted(schema, "true")
