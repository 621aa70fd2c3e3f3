"""Files that exceed a limit are rejected before they are parsed."""

import io
import json
import subprocess
import sys
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from samplerlab.analysis.prompts import limits
from samplerlab.analysis.prompts.api import read_prompts
from samplerlab.analysis.prompts.readers import json_limits

MEMORY_LIMIT_BYTES, CPU_LIMIT_SECONDS = 768 * 2**20, 30
# The limits are set after the imports. RLIMIT_DATA counts from the present size, which depends on the libraries.
READER_SCRIPT = f"""
import resource, sys
from samplerlab.analysis.prompts.api import read_prompts, read_texts

if sys.argv[1].endswith(".parquet"):
    import pyarrow.compute, pyarrow.parquet
    pyarrow.set_memory_pool(pyarrow.system_memory_pool())  # the default allocator reserves address space in advance
data_size = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (data_size + {MEMORY_LIMIT_BYTES}, -1))
resource.setrlimit(resource.RLIMIT_CPU, ({CPU_LIMIT_SECONDS}, -1))
try:
    (read_texts if sys.argv[2] == "texts" else read_prompts)(sys.argv[1])
except ValueError as error:
    print(error)
"""


def make_workbook(part, make_xml):
    book, source, result = Workbook(), io.BytesIO(), io.BytesIO()
    book.active.append(["prompt"])
    book.save(source)
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(result, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new:
        for name in old.namelist():
            new.writestr(name, make_xml(old.read(name)) if part in name else old.read(name))
    return result.getvalue()


def append_rows(rows):
    return make_workbook("sheet1", lambda xml: xml.replace(b"</sheetData>", rows + b"</sheetData>"))


def make_parquet(column):
    pq.write_table(pa.table({"prompt": column}), buffer := io.BytesIO(), store_schema=False)
    return buffer.getvalue()


def repeat_string(text, count):
    return pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), count), [text])


def make_shared_passage():
    questions = [{"question": str(index)} for index in range(100_000)]
    return json.dumps({"context": "x" * 90_000, "qas": questions}).encode()


OVERSIZED_FILES = {
    "objects.json": (lambda: b"[" + b"{}," * 20_000_000 + b"{}]", "200,000 rows"),
    "records.texts.json": (lambda: b'{"data": [' + b'{"text":"a"},' * 4_500_000 + b"{}]}", "200,000 rows"),
    "numbers.jsonl": (lambda: b"1\n" * 30_000_000, "200,000 rows"),
    "objects.jsonl": (lambda: b'{"prompt":"a"}\n' * 4_000_000, "200,000 rows"),
    "wide rows.jsonl": (lambda: (b'{"prompt":"a","x":[' + b"{}," * 200 + b"{}]}\n") * 100_000, "lists and objects"),
    "values.jsonl": (lambda: (b'{"prompt":"a","x":[' + b'"ab",' * 100 + b"1]}\n") * 190_000, "15,000,000 values"),
    "deep.json": (lambda: b"[" * 30_000_000 + b"]" * 30_000_000, "64 levels"),
    "passage.json": (make_shared_passage, "characters in all"),
    "lines.txt": (lambda: b"a story\n" * 4_900_000, "200,000 rows"),
    "line.texts.txt": (lambda: b"a" * 90_000_000, "a line has more"),
    "rows.csv": (lambda: b"prompt,answer\n" + b"a story,1\n" * 4_900_000, "200,000 rows"),
    "cells.csv": (lambda: b"prompt" + b",x" * 899 + b"\n" + (b"ab," * 899 + b"ab\n") * 35_000, "5,000,000 cells"),
    "columns.tsv": (lambda: b"prompt\tanswer\n" + (b"ab\t" * 300_000 + b"\n") * 100, "1,000 columns"),
    "one row.csv": (lambda: b"prompt,answer\n" + (b"ab," * 300_000 + b'"\n",') * 100, "the row at line 2"),
    "rows.xlsx": (lambda: append_rows(b"<row><c><v>1</v></c></row>" * 3_000_000), "200,000 rows"),
    "one row.xlsx": (lambda: append_rows(b"<row>" + b"<c/>" * 20_000_000 + b"</row>"), "in one row"),
    "styles.xlsx": (
        lambda: make_workbook("styles", lambda xml: xml.replace(b"</cellXfs>", b"<xf/>" * 15_000_000 + b"</cellXfs>")),
        "styles",
    ),
    "entities.xlsx": (lambda: make_workbook("sheet1", lambda xml: b'<!DOCTYPE a [<!ENTITY b "c">]>' + xml), "DOCTYPE"),
    "rows.parquet": (lambda: make_parquet(repeat_string("a", 10_000_000)), "200,000 rows"),
    "repeats.parquet": (lambda: make_parquet(repeat_string("a" * 90_000, 100_000)), "once it is decoded"),
}


def read_with_resource_limits(path):
    command = [sys.executable, "-c", READER_SCRIPT, path, "texts" if ".texts." in path.name else "prompts"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    path.unlink()
    assert result.returncode == 0, result.stderr[-2000:]
    return result.stdout


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
@pytest.mark.parametrize("name", OVERSIZED_FILES)
def test_oversized_file_is_rejected_within_memory_and_cpu_limits(name, tmp_path):
    make_data, message = OVERSIZED_FILES[name]
    (path := tmp_path / name).write_bytes(make_data())
    assert message in read_with_resource_limits(path)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
def test_file_of_five_gigabytes_is_not_read_whole(tmp_path):
    with (path := tmp_path / "sparse.jsonl").open("wb") as file:
        file.truncate(5 * 2**30)
    assert "more than 100 MB" in read_with_resource_limits(path)


def test_nesting_limit_is_exact():
    def make_nested(depth):
        return ('{"prompt": "[[[\\"{{", "meta": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}").encode()

    assert read_prompts(make_nested(64), "a.json").prompts == ['[[["{{']
    with pytest.raises(ValueError, match="nested more than 64 levels"):
        read_prompts(make_nested(65), "a.json")


def test_deeply_nested_cell_is_text():
    cell = "[" * 40_000 + "]" * 40_000
    assert read_prompts(f"prompt,answer\n{cell},{cell}\n".encode(), "a.csv").prompts == [cell]


def test_infinite_iterable_is_rejected(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 10)
    with pytest.raises(ValueError, match="more than 10 rows"):
        read_prompts(iter(lambda: "a", None))


def measure_containers(value):
    """Return the depth of `value`, the length of its longest container, and its number of containers."""
    if not isinstance(value, list | dict):
        return 0, 0, 0
    inner = [(0, 0, 0), *map(measure_containers, value.values() if isinstance(value, dict) else value)]
    depths, lengths, counts = zip(*inner, strict=True)
    return 1 + max(depths), max(len(value), *lengths), 1 + sum(counts)


STRINGS = st.text('\\"[]{},é', max_size=5)
JSON_VALUES = st.recursive(
    STRINGS | st.integers(0, 9),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(STRINGS, inner, max_size=5),
    max_leaves=6,
)


@pytest.mark.slow
@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(JSON_VALUES, min_size=2, max_size=3), st.sampled_from([1, 7, 1000]))
def test_scan_agrees_with_the_parsed_value_at_any_chunk_length(value, chunk_length):
    text = json.dumps(value, ensure_ascii=False)
    for name, measured in zip(("MAX_DEPTH", "MAX_ROWS", "MAX_CONTAINERS"), measure_containers(value), strict=True):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(json_limits, "_CHUNK_LENGTH", chunk_length)
            patch.setattr(limits, name, measured)
            json_limits.check_json_limits(text)
            patch.setattr(limits, name, measured - 1)
            with pytest.raises(ValueError, match="which is the limit"):
                json_limits.check_json_limits(text)
