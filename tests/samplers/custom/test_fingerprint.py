"""Runs store the fingerprints of custom stages, which hash the `repr` of any Sampler Lab object that a stage refers to.

A change to one of these representations would prevent the runs that are already stored from being resumed.
"""

import re

import pytest

import samplerlab as sl

MISSING = "<Missing.MISSING: 'missing'>"


@pytest.mark.parametrize(
    ("parameter", "kind", "allowed", "converter", "choices"),
    [
        (sl.number("Help.", 0), "number", "a number of at least 0", "number.<locals>.convert", ()),
        (sl.integer("Help.", 1), "integer", "a whole number of at least 1", "integer.<locals>.convert", ()),
        (sl.choice("Help.", ("a", "b")), "choice", "'a' or 'b'", "choice.<locals>.convert", ("a", "b")),
        (sl.text("Help."), "text", "text", "text.<locals>.<lambda>", ()),
    ],
)
def test_the_repr_of_a_parameter_is_stable(parameter, kind, allowed, converter, choices):
    assert re.sub(r" at 0x\w+", "", repr(parameter)) == (
        f"Parameter(kind={kind!r}, help='Help.', allowed={allowed!r}, convert=<function {converter}>, "
        f"default={MISSING}, off={MISSING}, advanced=False, slider=None, choices={choices})"
    )


@pytest.mark.usefixtures("restore_stage_registry")
def test_the_repr_of_a_custom_stage_class_is_stable():
    @sl.stage
    def keep_logits(logits, tokens):
        return logits

    assert repr(keep_logits) == "<class 'samplerlab.samplers.custom.keep_logits'>"
