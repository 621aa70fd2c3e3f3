import json
import re

import jsonschema

import samplerlab as sl

SUM_GRAMMAR = 'root ::= term ((" + " | " - ") term){1,2} "."\nterm ::= [0-9]{1,3} | "-" term'
PET_SCHEMA = {
    "type": "object",
    "properties": {"animal": {"enum": ["cat", "dog"]}, "age": {"type": "integer", "minimum": 1, "maximum": 20}},
    "required": ["animal", "age"],
    "additionalProperties": False,
}


def test_outputs_match_the_grammar(gpt2):
    chains = [f"grammar({SUM_GRAMMAR!r}) | top_k(20)", f"grammar({SUM_GRAMMAR!r}) | beam(3)"]
    for chain in chains:
        for output in sl.generate(gpt2, "A sum:", chain, n=3, max_tokens=30):
            assert re.fullmatch(r"-*\d{1,3}( [+-] -*\d{1,3}){1,2}\.", output.text), output.text


def test_outputs_fit_the_schema(smollm2):
    outputs = sl.generate(smollm2, "Describe a pet in JSON.", f"json_schema({PET_SCHEMA!r})", n=4, max_tokens=60)
    assert len(outputs) == 4
    for output in outputs:
        jsonschema.validate(json.loads(output.text), PET_SCHEMA)
