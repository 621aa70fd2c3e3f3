import json
import random
import re

import jsonschema
import numpy as np
import pytest
from json_outputs import CLOSING_LOGITS, PIECES, assert_valid, generate_finished_outputs, is_accepted, start_sequence

from samplerlab.samplers.chain import Chain
from samplerlab.samplers.grammar.schemas import parse_schema
from samplerlab.samplers.stages.json_schema import JsonSchema

PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": "integer", "minimum": 0, "maximum": 120}},
    "required": ["name"],
    "additionalProperties": False,
}
TREE = {
    "$defs": {"tree": {"anyOf": [{"type": "null"}, {"type": "array", "items": {"$ref": "#/$defs/tree"}}]}},
    "$ref": "#/$defs/tree",
}


def generate_schema(rng, depth):
    def generate_subschema():
        return generate_schema(rng, depth - 1)

    def sample_keywords(**keywords):
        return {keyword: value for keyword, value in keywords.items() if rng.random() < 0.5}

    low = rng.randrange(-20, 20)
    match rng.randrange(9 if depth else 5):
        case 0:
            return {"type": "integer"} | sample_keywords(minimum=low, exclusiveMaximum=low + 9, multipleOf=3)
        case 1:
            return {"type": "number", "exclusiveMinimum": low / 4, "maximum": low / 4 + 1.5}
        case 2:
            return {"type": "string"} | sample_keywords(
                minLength=2, maxLength=4, pattern=rng.choice(["^[a-c]+$", '[0-9]"'])
            )
        case 3:
            return {"enum": rng.sample([1, 10, 1.5, "a", "ab", 'é"\n', None, [1], {"a": True}], 3)}
        case 4:
            return {"type": rng.sample(["boolean", "null", "string", "integer"], 2)}
        case 5:
            return {"type": "array", "items": generate_subschema()} | sample_keywords(
                prefixItems=[generate_subschema()], minItems=2, maxItems=3
            )
        case 6:
            return {"anyOf": [generate_subschema(), generate_subschema()]}
    object_schema = {"type": "object", "properties": {"a": generate_subschema(), "b": generate_subschema()}}
    return object_schema | sample_keywords(
        required=["b"], additionalProperties=rng.choice([False, generate_subschema()])
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "schema",
    [
        PERSON,
        TREE,
        {"type": "string", "format": "ipv4"},
        {"type": "string", "format": "uuid"},
        {"type": "integer", "minimum": -(2**63), "maximum": 1e30},
        {"allOf": [{"type": "integer", "minimum": 5}, {"maximum": 7}]},
        {"oneOf": [{"type": "string"}, {"type": "null"}]},
        {"type": "object", "patternProperties": {"^a": {"const": 1}}, "additionalProperties": {"const": 2}},
        *(generate_schema(random.Random(seed), 2) for seed in range(40)),
    ],
)
def test_finished_outputs_validate(schema, capfd):
    outputs = list(generate_finished_outputs(schema, 5))
    assert outputs
    for text in outputs:
        assert_valid(schema, text)
    assert capfd.readouterr().err == ""


@pytest.mark.slow
@pytest.mark.parametrize("style", [{}, {"indent": 2}, {"indent": "\t"}, {"separators": (",", ":")}])
@pytest.mark.parametrize("schema", [PERSON, TREE, {}])
def test_acceptance_agrees_with_jsonschema(schema, style):
    people = [{"name": 'Zoë "Z"\n', "age": 120}, {"name": ""}, {"name": "a", "age": 121}, {"name": "a", "b": 1}, {}]
    for value in [*people, None, [[None, []], None], [[1]], -1.5e-7]:
        text = json.dumps(value, ensure_ascii=False, **style)
        assert is_accepted(schema, text) == jsonschema.Draft202012Validator(schema).is_valid(value), text


@pytest.mark.parametrize(
    ("bounds", "valid_text", "invalid_text"),
    [
        ({"exclusiveMinimum": 0, "maximum": 0.5}, "0.001", "0"),
        ({"exclusiveMinimum": 1, "exclusiveMaximum": 1.5}, "1.25", "1"),
        ({"minimum": -1.25, "exclusiveMaximum": -1}, "-1.1", "-1"),
    ],
)
def test_a_narrow_range_excludes_its_exclusive_bound(bounds, valid_text, invalid_text):
    assert is_accepted({"type": "number"} | bounds, valid_text) and not is_accepted(
        {"type": "number"} | bounds, invalid_text
    )


def test_an_escaped_key_cannot_duplicate_a_declared_key():
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}}
    assert is_accepted(schema, r'{"a":1,"b":"x\n"}') and not is_accepted(schema, r'{"a":1,"\u0061":"x"}')


def test_pydantic_formats_are_supported():
    assert is_accepted({"type": "string", "format": "path"}, '"a/b"')
    schema, uuid = {"type": "string", "format": "uuid4"}, '"12345678-1234-{}234-a234-123456789abc"'
    assert is_accepted(schema, uuid.format(4)) and not is_accepted(schema, uuid.format(1))


def test_whitespace_is_bounded():
    gaps = ["", " ", "\n" + " " * 32, "  ", "\n\n", "\n" + " " * 33]
    assert [gap for gap in gaps if is_accepted({}, f"[1,{gap}2]")] == gaps[:3]
    assert not is_accepted({}, " 1")
    assert not is_accepted({}, "1 ")


def test_fixed_text_is_allowed_in_every_tokenization():
    probs = start_sequence({"const": "a"}).probs(CLOSING_LOGITS)
    assert {PIECES[token] for token in np.flatnonzero(probs)} == {b'"', b'"a"'}


def test_annotations_and_the_declared_draft_change_nothing():
    annotations = {"$schema": "http://json-schema.org/draft-04/schema#", "title": "A", "default": {"not": 1}}
    schema = annotations | {"const": [1, 1], "uniqueItems": False, "x-guidance": {"whitespace_pattern": " +"}}
    assert [is_accepted(schema, text) for text in ("[1, 1]", "[1,  1]", "2")] == [True, False, False]


def test_a_property_may_have_the_name_of_a_keyword():
    schema = {"properties": {"not": {"const": 1}, "x-a": {"const": 2}}, "additionalProperties": False}
    assert is_accepted(schema, '{"not": 1, "x-a": 2}')


@pytest.mark.parametrize(
    "schema", [PERSON, {}, {"enum": [1.0, -0.0, 1e-7, None, True, "😀'\"\\", []], "default": 1e30}]
)
def test_the_text_form_round_trips(schema):
    chain = Chain([JsonSchema(schema)])
    assert Chain.parse(str(chain)) == chain == Chain.parse(f"json_schema({json.dumps(schema)!r})")
    assert Chain.parse(str(chain)).stages[0].schema == schema


def test_the_stage_copies_the_schema():
    schema = {"enum": [1]}
    stage = JsonSchema(schema)
    schema["enum"].append(2)
    assert stage.schema == {"enum": [1]}


def test_a_long_chain_of_references_compiles():
    links = {str(i): {"$ref": f"#/$defs/{i + 1}"} for i in range(2500)}
    assert is_accepted({"$ref": "#/$defs/0", "$defs": links | {"2500": {"const": 1}}}, "1")


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"items": {"uniqueItems": True}}, "'uniqueItems' at '#/items'"),
        ({"properties": {"a": {"anyOf": [{"not": {}}]}}}, "'not' at '#/properties/a/anyOf/0'"),
        ({"maxlength": 3}, "'maxlength'"),
        ({"if": {}, "then": {}}, "'if'"),
        ({"requried": ["a"]}, "misspelling of 'required'"),
        ({"max_items": 3}, "misspelling of 'maxItems'"),
        ({"nullable": "yes"}, "'nullable'"),
        ({"dependencies": {"a": ["b"]}}, "'dependencies'"),
        ({"propertyNames": {"pattern": "^a", "maxLength": 3}}, "'propertyNames'"),
        ({"properties": {"a\n": {}}}, "'properties'"),
        ({"const": [2**53 + 1]}, "'const'"),
        ({"minimum": 1e30}, "'minimum'"),
        ({"multipleOf": -2}, "'multipleOf'"),
        ({"$ref": "other.json"}, "'$ref'"),
        ({"$ref": "#/$defs/absent"}, "/$defs/absent"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "oneOf cannot be enforced"),
        ({"format": "colour"}, "format: colour"),
        ({"pattern": "(?=a)"}, "pattern cannot be used"),
        ({"type": "text"}, "type: text"),
        ({"required": "a"}, "required"),
        ({"type": "integer", "minimum": 3, "maximum": 2}, "minimum (3)"),
        ('{"type": ', "not valid JSON"),
        ('{"const": NaN}', "not valid JSON"),
        ('{"const": "\\ud800"}', "not valid JSON"),
        ({1: 2}, "keys must be text"),
        ([PERSON], "must be a JSON Schema"),
        pytest.param('{"items":' * 70 + "{}" + "}" * 70, "nested too deeply", id="deep"),
        pytest.param("[" * 50_000, "nested too deeply", id="deeper"),
        pytest.param({"title": "a" * 100_000}, "the limit is 100,000", id="long"),
    ],
)
def test_invalid_schemas_and_unenforceable_keywords_are_rejected(schema, message):
    with pytest.raises(ValueError, match=rf"\Ajson_schema: .*{re.escape(message)}.*\Z"):
        Chain.parse(f"json_schema({schema!r})")


@pytest.mark.parametrize("serialize", [json.dumps, dict])
def test_the_nesting_limit_is_64_levels_and_ignores_brackets_in_strings(serialize):
    schema = {"title": '"[{' * 100}
    for _ in range(63):
        schema = {"items": schema}
    assert parse_schema(serialize(schema)) == schema
    with pytest.raises(ValueError, match="nested too deeply; the limit is 64"):
        parse_schema(serialize({"items": schema}))
