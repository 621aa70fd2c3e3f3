"""Run archives are untrusted input: malformed ones are rejected, and size limits are enforced."""

import io
import json
import random
import struct
import zipfile
from hashlib import sha256
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import samplerlab as sl
from samplerlab.analysis.runs import parts

VALID_ARCHIVE = (Path(__file__).parents[1] / "fixtures" / "run-format-1.zip").read_bytes()
with zipfile.ZipFile(io.BytesIO(VALID_ARCHIVE)) as fixture:
    MEMBERS = {name: fixture.read(name) for name in fixture.namelist()}
PART = "parts/m0-p0-c0.parquet"
TEXTS = pq.read_table(pa.BufferReader(MEMBERS[PART]))


def build_archive(changes, root="", method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, data in (MEMBERS | changes).items():
            if data is not None:
                archive.writestr(root + name, data)
    return buffer.getvalue()


def edit_manifest(plan=(), **fields):
    saved = json.loads(MEMBERS["run.json"])
    return {"run.json": json.dumps(saved | fields | {"plan": saved["plan"] | dict(plan)})}


def replace_prompts(*records):
    data = "".join(json.dumps(record) + "\n" for record in records).encode()
    return {"prompts.jsonl": data} | edit_manifest({"prompts_sha256": sha256(data).hexdigest()})


def replace_column(name, values):
    return TEXTS.set_column(TEXTS.schema.get_field_index(name), name, values)


MALFORMED_ARCHIVES = {
    "empty": (b"", "not a .zip"),
    "truncated": (VALID_ARCHIVE[:-30], "not a .zip"),
    "bzip2": (build_archive({}, method=zipfile.ZIP_BZIP2), "another method"),
    "no manifest": (build_archive({"run.json": None, "my-run.json": MEMBERS["run.json"]}), "no run.json"),
    "manifest is a list": (build_archive({"run.json": "[1]"}), "run.json is damaged"),
    "manifest is nested": (build_archive({"run.json": "[" * 100_000}), "run.json is damaged"),
    "no such baseline": (build_archive(edit_manifest(baseline=2)), "run.json is damaged"),
    "no shapes": (build_archive(edit_manifest(shapes=[])), "run.json is damaged"),
    "oversized plan": (build_archive(edit_manifest({"samples": 10**12})), "run.json is damaged"),
    "newer": (build_archive(edit_manifest(format=2)), "Upgrade"),
    "no prompts": (build_archive({"prompts.jsonl": None}), "prompts.jsonl is missing"),
    "too few prompts": (build_archive(replace_prompts({"prompt": "a"})), "prompts.jsonl is damaged"),
    "numbers for messages": (
        build_archive(replace_prompts({"prompt": [1]}, {"prompt": "a"})),
        "prompts.jsonl is damaged",
    ),
    "empty message": (build_archive(replace_prompts({"prompt": [{}]}, {"prompt": "a"})), "prompts.jsonl is damaged"),
    "parent": (build_archive({"parts/../../escaped": "x"}), "outside the archive"),
    "backslashes": (build_archive({"..\\escaped": "x"}), "outside the archive"),
    "absolute": (build_archive({}, root="/"), "outside the archive"),
    "drive": (build_archive({}, root="C:/"), "outside the archive"),
}
CORRUPT_PARTS = {
    "missing": None,
    "not Parquet": b"PAR1 PAR1",
    "missing column": parts.encode_table(TEXTS.drop_columns("rank")),
    "a column of another type": parts.encode_table(replace_column("text", pa.array(range(8)))),
    "missing row": parts.encode_table(TEXTS.slice(1)),
    "duplicate row": parts.encode_table(TEXTS.take([0, *range(7)])),
    "another run's prompt": parts.encode_table(replace_column("prompt_index", pa.array([9] * 8, pa.int32()))),
    "no text": parts.encode_table(replace_column("text", pa.nulls(8, pa.string()))),
    "no token": parts.encode_table(replace_column("token_ids", pa.array([[None] * 12] * 8, pa.list_(pa.int32())))),
    "negative surprisals": parts.encode_table(
        replace_column("surprisal", pa.array([[-1e30] * 12] * 8, pa.list_(pa.float32())))
    ),
    "too few surprisals": parts.encode_table(replace_column("surprisal", pa.array([[1]] * 8, pa.list_(pa.float32())))),
}


@pytest.mark.parametrize("case", MALFORMED_ARCHIVES)
def test_a_malformed_archive_is_refused_with_the_reason(case):
    data, reason = MALFORMED_ARCHIVES[case]
    with pytest.raises(ValueError, match=f"^run: this file cannot be opened: .*{reason}"):
        sl.open_run(data)


@pytest.mark.parametrize("case", CORRUPT_PARTS)
def test_corrupt_part_is_skipped_and_other_parts_open(case):
    run = sl.open_run(build_archive({PART: CORRUPT_PARTS[case]}))
    assert (run.is_complete, len(run.generations), len(run.references)) == (False, 0, 2)
    assert run.damaged_files == ([] if case == "missing" else [PART])
    with pytest.raises(ValueError, match="0 of 8 texts are finished" + ("" if case == "missing" else ". Damaged")):
        _ = run.summary


def test_archive_with_a_root_directory_opens_and_unknown_files_are_ignored():
    run = sl.open_run(build_archive({"notes.txt": "mine", "parts/m9-p0-c0.parquet": MEMBERS[PART]}, root="my run/"))
    assert run.is_complete and set(run.encode_files()) == set(MEMBERS)


@pytest.mark.parametrize(
    "changes",
    [
        {"padding": bytes(2**21)},
        {
            PART: parts.encode_table(replace_column("text", pa.array(["a" * 2**18] * 8)))
        },  # stored once, and unpacked eight times
        {PART: parts.encode_table(replace_column("rank", pa.array([[0] * 2**16] * 8, pa.list_(pa.float32()))))},
    ],
    ids=["member", "texts", "step columns"],
)
def test_a_small_archive_cannot_unpack_beyond_the_limit(changes):
    data = build_archive(changes)
    assert len(data) < 2**15 and sl.open_run(VALID_ARCHIVE, max_bytes=2**20).is_complete
    with pytest.raises(ValueError, match="unpacks to more than 1 MB"):
        sl.open_run(data, max_bytes=2**20)


@pytest.mark.parametrize(
    ("size", "reason"),
    [(2**32 - 2, "it unpacks to more than 2,048 MB"), (2**27, "run.json unpacks to more than 64 MB"), (9, "damaged")],
)
def test_a_members_declared_size_is_limited_and_no_more_is_read(size, reason):
    data = bytearray(build_archive({}))
    struct.pack_into("<I", data, data.index(b"PK\x01\x02") + 24, size)  # in the directory's entry for run.json
    with pytest.raises(ValueError, match=reason):
        sl.open_run(bytes(data))


@pytest.mark.slow
def test_bit_flips_never_yield_altered_texts():
    rng, expected, outcomes = random.Random(0), TEXTS["text"].to_pylist(), set()
    for _ in range(150):
        data = bytearray(VALID_ARCHIVE)
        data[rng.randrange(len(data)) if rng.random() < 0.5 else -rng.randrange(1, 450)] ^= 1 << rng.randrange(8)
        try:
            run = sl.open_run(bytes(data))
        except ValueError as error:
            outcomes.add(str(error)[:4])
        else:
            outcomes.add(run.is_complete)
            assert PART not in run.tables or run.tables[PART]["text"].to_pylist() == expected
    assert outcomes == {"run:", True, False}
