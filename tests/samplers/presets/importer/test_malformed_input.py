"""Every input gives a preset or a ValueError, and the error message names the invalid key or line."""

import json
import struct
from pathlib import Path
from random import Random

import pytest
from mutations import generate_mutations
from random_presets import EXPORT_TARGETS
from tiny_gguf import write_tiny_gguf

import samplerlab as sl
from samplerlab.samplers.presets.engines.registry import FORMS

MULTI_STAGE_CHAIN = (
    "logit_bias({5: 1, 6: -inf}) | penalties(1.1, last_n=64) | dry(1) | top_k(9) | min_p(0.1) | temperature(0.7)"
)
GGUF_KEY = struct.pack("<Q22sIB", 22, b"general.sampling.top_k", 0, 1)
EDGE_CASE_VALUES = [
    None,
    True,
    False,
    -1,
    0,
    1.5,
    1e308,
    10**400,
    float("nan"),
    "",
    "x",
    "[",
    "\ud800",
    [],
    [[]],
    [None],
    [1],
    ["a"],
]
EDGE_CASE_VALUES += [
    [[1, None]],
    [[[], 1]],
    [[{}, 1]],
    [{"text": "[[1]]", "value": 1}],
    {},
    {"a": {}},
    {"checked": True, "value": []},
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('{"do_sample": true,\n "top_p": 0.9,\n "top_k" 4}', "line 3"),
        ('{"do_sample": true, "temperature": "hot"}', "temperature must be a number"),
        ('{"do_sample": "yes"}', "do_sample must be"),
        ('{"do_sample": true, "top_p": 90}', "top_p must be a number from 0 to 1"),
        ('{"do_sample": true, "top_k": 2.5}', "top_k must be a whole number"),
        ('{"do_sample": true, "min_p": NaN}', "min_p must be"),
        ('{"n_predict": 1, "logit_bias": [[1]]}', "logit_bias must be token ids"),
        ('{"n_predict": 1, "grammar": "root ::= ("}', "grammar"),
        ('{"operation": {"fields": [{"key": "llm.prediction.minPSampling", "value": {"value": 1}}]}}', "minPSampling"),
        ('{"operation": {"fields": 3}}', "operation.fields"),
        ('{"n_predict": 1, "dry_sequence_breakers": "[oops"}', "dry_sequence_breakers"),
        ('{"name": "x"}', "no sampling setting"),
        ("[1, 2]", "no sampling setting"),
        ("top_k: 4\ntop_p: [0.9\n", "line 3"),
        ("top_k: 4\ntop_p: 0,9\n", "line 2: top_p must be"),
        ("top_k: &a [1]\ntop_p: *a", "line 2: YAML aliases"),
        ("top_k: !!python/name:os.getcwd", "line 1"),
        ("top_k: !!timestamp {=: a}", "line 1: top_k has a value"),
        ('{"top_k": ' + "9" * 5000 + "}", "thousands of digits"),
        (b"\xef\xbb\xbftop_k: 1\n\xe9", "line 2 is not UTF-8"),
        ("\n\n```yaml\ntop_k: 1\ntop_p: x\n```", "line 5: top_p"),
        ("grammar = " + "a" * 9000 + "".join(f"\n[{n}]" for n in range(100)), "with inherited keys"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 9000) + GGUF_KEY * 9000, "5,000 keys"),
        ("dynamic_temperature: true\ndynatemp_low: 2", "dynatemp_low"),
        ("FROM x\nPARAMETER temperature\n", "line 2: temperature has no value"),
        ("FROM x\n\nPARAMETER top_k many\n", "line 3: top_k must be"),
        ("FROM x\nPARAMTER top_k 3\n", "line 2: 'PARAMTER'"),
        ('FROM x\nSYSTEM """Be\nbrief\n', "line 2: .* never closed"),
        ("--top-k 3 \\\n --temp --top-p 1", "line 2: temp needs a value"),
        ("--temp 1 --grammar 'root", "line 1: a quotation mark"),
        ("--top-k 3 –temp 1", "typographic dash"),
        ("–temp 1 --top-k 3", "typographic dash"),
        ("vllm serve m --temperature 0.3", "this starts vllm"),
        ("[a]\ntemp 1\n", "line 2"),
        ("[a]\n\ntemp = warm\n", "line 3: temp must be"),
        ("Dear all,\nhello", "line 1"),
        (" \n", "empty"),
        ("nowhere/preset.json", "cannot be read"),
        ("top_k: 1".encode("utf-16"), "not UTF-8"),
        (b"GGUF\3\0\0\0", "corrupt or truncated"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 2**60), "limit"),
        (b"#" * 500_001, "limit"),
        (b'{"a":' * 90_000, "nested too deeply"),
        (b'{"a":' * 81 + b"1" + b"}" * 81, "limit is 80 levels"),
        (b'{ // a\n"a":' * 81 + b"1" + b"}" * 81, "limit is 80 levels"),
        ('{ // calm\n"top_k": 4,\n"top_p" 1}', "line 3"),
        (b"a: " + b"[" * 90_000, "nesting"),
        (b"A=aa\n" + b"A=$A$A\n" * 60 + b"llama-server --temp 1", "variables expand"),
        (b"#!/bin/sh\n" + b"{ " * 9000 + b"llama-server --temp 1" + b"; }" * 9000, "nested too deeply"),
        (b"llama-server --temp 1 --top-k 1\n" * 300, "200 sections"),
        (b"a = [1, 1]\n" + b"a = [a, a]\n" * 60 + b"SamplingParams(top_k=a)", "limit"),
        ("task: a\ngeneration_kwargs:\n\ttemperature: 1", "line 3.* tab"),
        ('{"model_param": "a.gguf", "contextsize": 64}', "no gendefaults"),
        (b"a;" * 30_000 + b"llama-server --temp 1", "script exceeds the limit"),
        (b"-a " * 9000, "limit"),
        (b"--sampler-seq " + b"k" * 9000, "limit"),
        (3, "path, bytes or text"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_the_error_message_identifies_the_invalid_input(source, message):
    with pytest.raises(ValueError, match=message):
        sl.import_preset(source)


def test_an_unknown_or_mismatched_engine_is_rejected():
    with pytest.raises(ValueError, match="engine must be one of"):
        sl.import_preset("--temp 1", "llamafile")
    with pytest.raises(ValueError, match="is for ollama"):
        sl.import_preset("FROM x", "vllm")


def classify_import(source, engine=None):
    try:
        preset = sl.import_preset(source, engine)
    except ValueError as error:
        assert len(str(error)) < 1000
        return "rejected"
    assert sl.Chain.parse(str(preset.chain)) == preset.chain
    return "imported"


@pytest.mark.slow
@pytest.mark.parametrize("form", [f for f in FORMS if f.file_format == "json"], ids=lambda f: f"{f.engine} {f.name}")
def test_edge_case_values_under_every_key_are_imported_or_rejected(form):
    outcomes, random = set(), Random(0)
    for name in (*form.canonical_keys, *form.unmodelled):
        for value in random.sample(EDGE_CASE_VALUES, 9):
            for part in reversed(name.split("/")):
                value = {part: value}
            outcomes.add(classify_import(json.dumps(dict.fromkeys(form.identifying_keys[:1], 1) | value), form.engine))
    assert outcomes == {"imported", "rejected"}


@pytest.mark.slow
@pytest.mark.parametrize("target", EXPORT_TARGETS, ids=str)
def test_mutated_exports_are_imported_or_rejected(target):
    texts = generate_mutations(sl.export_preset(MULTI_STAGE_CHAIN, *target).text, 80)
    assert {classify_import(text.encode(), target[0]) for text in texts} == {"imported", "rejected"}


@pytest.mark.slow
def test_mutated_exports_without_an_engine_are_imported_or_rejected():
    texts = [
        text
        for target in EXPORT_TARGETS
        for text in generate_mutations(sl.export_preset(MULTI_STAGE_CHAIN, *target).text, 20, seed=1)
    ]
    assert {classify_import(text.encode()) for text in texts} == {"imported", "rejected"}


def test_a_mutated_gguf_header_is_imported_or_rejected(tmp_path):
    data = write_tiny_gguf(tmp_path / "a.gguf", temp=0.5).read_bytes()[:9000]
    random, outcomes = Random(0), set()
    for _ in range(200):
        offset = random.randrange(1500)
        outcomes.add(classify_import(data[:offset] + random.randbytes(1) + data[offset + random.randint(0, 2) :]))
    assert outcomes == {"imported", "rejected"}


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((Path(__file__).parents[1] / "cases").glob("*.*")), ids=lambda path: path.name)
def test_mutated_scripts_code_and_prose_are_imported_or_rejected(path):
    texts = generate_mutations(path.read_text(encoding="utf-8"), 40)
    engine = "vllm" if path.suffix == ".txt" else None
    assert {classify_import(text.encode(), engine) for text in texts} == {"imported", "rejected"}
