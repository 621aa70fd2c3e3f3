"""Generates and validates outputs under a JSON schema, with a small vocabulary and no model."""

import json
import re
from decimal import Decimal

import jsonschema
import numpy as np

from samplerlab.samplers.chain import Chain
from samplerlab.samplers.distribution import ConflictError
from samplerlab.samplers.stages.json_schema import JsonSchema
from samplerlab.samplers.vocabulary import Vocabulary

WORDS = [b'{"', b'":', b'",', b'"}', b'"a"', b'"b"', b"],", b"true", b"null", b"10", b"  ", "é".encode()]
PIECES = [bytes([byte]) for byte in range(256)] + WORDS + [b"</s>"]
EOS_TOKEN_ID = len(PIECES) - 1
VOCAB = Vocabulary(PIECES, lambda text: list(text.encode()), [EOS_TOKEN_ID])
CLOSING_LOGITS = np.array([4.0 * bool(re.search(rb'["\]}\d,]|</s>', piece)) for piece in PIECES])  # ends outputs early


def start_sequence(schema, seed=0):
    return Chain([JsonSchema(schema)]).start(seed=seed, vocab=VOCAB)


def is_accepted(schema, text):
    sequence = start_sequence(schema)
    for token in [*text.encode(), EOS_TOKEN_ID]:
        try:
            if not sequence.probs(CLOSING_LOGITS)[token]:
                return False
        except ConflictError:
            return False
        sequence.accept(token)
    return True


def generate_finished_outputs(schema, count):
    for seed in range(count):
        sequence, output = start_sequence(schema, seed), b""
        while len(output) < 150:
            if (token := sequence.sample(CLOSING_LOGITS)) == EOS_TOKEN_ID:
                yield output.decode()
                break
            sequence.accept(token)
            output += PIECES[token]


def reject_repeated_keys(pairs):
    assert len(dict(pairs)) == len(pairs), f"a key is repeated in {pairs}"
    return dict(pairs)


def assert_valid(schema, text):
    """Validate `text` against `schema` with decimals, since a float rounds 0.99999999999999999 up to a bound of 1."""
    decimal_schema = json.loads(json.dumps(schema), parse_float=Decimal)
    value = json.loads(
        text,
        parse_float=lambda digits: Decimal(digits) if len(digits) < 60 else float(digits),
        object_pairs_hook=reject_repeated_keys,
    )
    jsonschema.Draft202012Validator(
        decimal_schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER
    ).validate(value)
