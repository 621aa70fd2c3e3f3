import csv
import io
import json
import re
import zipfile
from datetime import datetime

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mutations import generate_mutations
from openpyxl import Workbook
from prompt_records import dump_jsonl

import samplerlab as sl
from samplerlab.analysis.prompts import limits
from samplerlab.analysis.prompts.api import EXTENSIONS, read_prompts, read_texts
from samplerlab.analysis.prompts.built_in import BUILT_IN_SETS
from samplerlab.analysis.prompts.prompt_set import PromptSet

HEADER = ["prompt", "reference", "answer"]
ROWS = [["Once, long ago; far away", " a café", "007"], ['"Hi," she said\n  twice ', "NA", "1.50"], ["NA", "", ""]]
CLEAN = PromptSet([row[0] for row in ROWS], [" a café", "NA", None], ["007", "1.50", None])
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]


def dump_csv(rows, **options):
    out = io.StringIO()
    csv.writer(out, **options).writerows(rows)
    return out.getvalue().encode()


def dump_workbook(*sheets, style=lambda sheet: None):
    book, out = Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        style(sheet)
    book.save(out)
    return out.getvalue()


VARIATIONS = {
    "clean.csv": dump_csv([HEADER, *ROWS], lineterminator="\n"),
    "bom and crlf.CSV": b"\xef\xbb\xbf" + dump_csv([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "semicolons.csv": b"sep=;\r\n" + dump_csv([HEADER, *ROWS], delimiter=";"),
    "tabs.tsv": dump_csv([HEADER, *ROWS], delimiter="\t"),
    "tabs.txt": dump_csv([HEADER, *ROWS], delimiter="\t"),
    "commas.txt": dump_csv([HEADER, *ROWS]),
    "title.txt": dump_csv([["My title"], HEADER, *ROWS], delimiter="\t"),
    "synonyms.csv": dump_csv([["Questions", "Human text", "Expected_Answer (short)"], *ROWS]),
    "title and gaps.csv": dump_csv([["Prompts"], [], HEADER, ROWS[0], ["", "", ""], HEADER, *ROWS[1:]]),
    "other columns.csv": dump_csv([["", *HEADER[::-1]], *([i, *row[::-1]] for i, row in enumerate(ROWS))]),
    "fenced.csv": b"```csv\n" + dump_csv([HEADER, *ROWS]) + b"```\n",
    "records.json": json.dumps(RECORDS, indent=1).encode(),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}).encode(),
    "columns.json": json.dumps({key: [record[key] for record in RECORDS] for key in HEADER}).encode(),
    "lines.jsonl": dump_jsonl(RECORDS).replace(b'"1.50"', b"1.50").replace(b'"prompt"', b'"Prompt"', 1) + b"\n",
    "lines.json": dump_jsonl(RECORDS),
    "book.xlsx": dump_workbook([["Read me"]], [["My prompts"], [], [None, *HEADER], *([None, *row] for row in ROWS)]),
}


@pytest.mark.parametrize("name", VARIATIONS)
def test_ordinary_variations_read_like_a_clean_file(name):
    assert read_prompts(VARIATIONS[name], name) == CLEAN


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.txt"])
@pytest.mark.parametrize("header", ["", "Prompt\n"])
@pytest.mark.parametrize(
    "prompts",
    [
        ["Well, well, well", '"Stop," he said', " 1,000 years; or more ", "007"],
        ["Once upon a time, there", "In the end, we"],
        ["Tell me a joke", "Write a question, prompt, or poem", "Name a colour"],
        ["A cat", "A dog", "A cow", "A hen", "Text", "A fox"],
    ],
)
def test_one_column_is_never_split(name, header, prompts):
    assert read_prompts((header + "\r\n\r\n".join(prompts)).encode(), name).prompts == prompts


def test_unquoted_tsv_keeps_quotes_and_csv_skips_initial_spaces():
    assert read_prompts(b'prompt\tanswer\n"Go," I said\tyes\n', "a.tsv").prompts == ['"Go," I said']
    assert read_prompts(b'id, prompt\n1, "a, b"\n2, c\n', "a.csv").prompts == ["a, b", "c"]


def test_workbook_cells_use_their_number_format():
    def set_number_formats(sheet):
        sheet["A2"].number_format, sheet["A3"].number_format = "000", "0%"

    data = dump_workbook([["prompt"], [7], [0.25], [12.0], [datetime(2024, 2, 1)]], style=set_number_formats)
    assert read_prompts(data, "a.xlsx").prompts == ["007", "25%", "12", "2024-02-01"]


def test_chats_and_lists_of_answers():
    for data in (
        dump_jsonl([{"messages": CHAT}]),
        dump_jsonl([CHAT]),
        dump_jsonl([[CHAT]]),
        dump_jsonl([{"prompts": [CHAT]}]),
    ):
        assert read_prompts(data, "a.jsonl").prompts == [CHAT]
    assert read_prompts(dump_csv([["messages"], [json.dumps(CHAT)]]), "a.csv").prompts == [CHAT]
    assert read_prompts(dump_jsonl([{"question": "Q", "answers": ["a", 2]}]), "a.json") == PromptSet(
        ["Q"], answers=["a | 2"]
    )


def test_instruction_keeps_its_input():
    records = [{"instruction": "Translate.", "input": "Hola", "output": "Hello"}, {"instruction": "Sing.", "input": ""}]
    assert read_prompts(dump_jsonl(records), "a.jsonl") == PromptSet(["Translate.\n\nHola", "Sing."], ["Hello", None])


def test_notes_describe_used_columns_and_skipped_rows():
    notes = " ".join(read_prompts(b"My set\nid,Question\n1,a\n2,\n3,a\n4,b \n", "a.csv").notes)
    for part in ("2 prompts", "from 'Question'", "not use 'id'", "1 row above", "no prompt (first: line 4)"):
        assert part in notes
    assert "1 duplicate prompt (first: line 5)" in notes and "space at the end of 1 prompt" in notes


def test_column_can_be_chosen():
    assert read_prompts(b"prompt,My Words\na,b\n", "a.csv", column="my words").prompts == ["b"]
    with pytest.raises(ValueError, match="'other' is not among 'prompt', 'My Words'"):
        read_prompts(b"prompt,My Words\na,b\n", "a.csv", column="other")


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.csv", b"foo,bar\nx y,z\n", "no column is named 'prompt'; found 'foo', 'bar'"),
        ("a.csv", b"foo, bar\nx y, z\n", "no column is named"),
        ("a.csv", b"prompt,answer\nWell, then,4\n", "line 2 has 3 cells"),
        ("a.csv", b'prompt,answer\na,1\n"open,2\nb,3\n', "line 3 has a stray double quote"),
        ("a.csv", b"prompt,prompt\na,b\n", "two columns are named 'prompt'"),
        ("a.csv", "prompt\ncafé".encode("cp1252"), "line 2 is not UTF-8"),
        ("a.txt", "plain".encode("utf-16-le"), "UTF-8"),
        ("a.tsv", b'prompt\tanswer\n"Hi" there\t1\n"a\nb"\t2\n', "line 2 has a stray double quote"),
        ("a.csv", b"prompt\n", "no prompt"),
        ("a.jsonl", b'"a"\n{"prompt": }\n', "line 2, column 12"),
        ("a.jsonl", b'{"prompt": "a"}\n{"prompt": {"b": 1}}', "line 2: the prompt must be text"),
        ("a.json", b'["\\ud800"]', "Unicode"),
        ("a.json", b"[" * 100_000, "nested"),
        ("a.json", b'{"prompt": ["a", "b"], "answer": ["c"]}', "different lengths"),
        ("a.txt", b"x" * 100_001, "limit is 100,000"),
        ("a.json", dump_jsonl([CHAT * 5000]), "item 1: the prompt has .* limit is 100,000"),
        ("a.json", dump_jsonl([{"prompt": "a", "answer": ["b"] * 50_000}]), "the answer has .* limit is 100,000"),
        ("a.csv", b"," * 1_000_001, "a line has more"),
        ("a.csv", b"\n" * 5_000_001, "lines, which is the limit"),
        ("a.xlsx", b"PK not a workbook", "XLSX"),
        ("a.pdf", b"text", "TXT, CSV"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_names_the_file_and_the_cause(name, data, message):
    with pytest.raises(ValueError, match=f"^{name}: .*{message}"):
        read_prompts(data, name)


def test_too_many_rows_or_bytes_are_rejected(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 2)
    for name in ("clean.csv", "records.json", "lines.jsonl", "book.xlsx"):
        with pytest.raises(ValueError, match="more than 2 rows"):
            read_prompts(VARIATIONS[name], name)
    monkeypatch.setattr(limits, "MAX_BYTES", len(VARIATIONS["book.xlsx"]))
    with pytest.raises(ValueError, match="MB"):  # once unpacked
        read_prompts(VARIATIONS["book.xlsx"], "book.xlsx")


def rewrite_workbook_part(book, part, edit):
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(book)) as old, zipfile.ZipFile(out, "w") as new:
        for name in old.namelist():
            new.writestr(name, edit(old.read(name).decode()) if part in name else old.read(name))
    return out.getvalue()


@pytest.mark.parametrize("cells", [["A1", "A900000"], ["ALL1", "ALL2", "ALL3"], ["ALL1", "A2", "A3"]], ids=str)
def test_sparse_workbook_is_subject_to_the_cell_limit(monkeypatch, cells):
    def fill_cells(sheet):
        for cell in cells:
            sheet[cell] = "prompt"

    monkeypatch.setattr(limits, "MAX_CELLS", 2500)
    with pytest.raises(ValueError, match="more than 2,500 cells"):
        read_prompts(dump_workbook([], style=fill_cells), "a.xlsx")


def test_duplicate_sheet_entries_count_toward_the_size_limit(monkeypatch):
    def repeat_sheet_entries(xml):
        before, sheets, after = re.split("</?sheets>", xml)
        return f"{before}<sheets>{sheets * 9}</sheets>{after}"

    monkeypatch.setattr(limits, "MAX_BYTES", 100_000)
    book = dump_workbook([["a" * 30_000]])
    assert read_prompts(book, "a.xlsx")
    with pytest.raises(ValueError, match="MB, which is the limit"):
        read_prompts(rewrite_workbook_part(book, "xl/workbook.xml", repeat_sheet_entries), "a.xlsx")


def is_readable(data, name):
    results = []
    for read in (read_texts, read_prompts):
        try:
            results.append(read(data, name).notes)
        except ValueError as error:
            assert str(error).startswith(f"{name}: ") and len(str(error)) < 1000
    return any(results)


@pytest.mark.slow
def test_mutated_file_gives_a_result_or_a_value_error():
    chats = [{"messages": CHAT, "text": "a", "answers": ["b", 1]}] * 2
    files = VARIATIONS | {"chats.jsonl": dump_jsonl(chats), "chats.csv": dump_csv([["prompt"], [json.dumps(CHAT)]])}
    book = files.pop("book.xlsx")
    damaged = [(text.encode(), name) for name, data in files.items() for text in generate_mutations(data.decode(), 60)]
    assert {is_readable(*file) for file in damaged} == {True, False}
    books = (
        rewrite_workbook_part(book, "sheet3", lambda xml, seed=seed: next(generate_mutations(xml, 1, seed)))
        for seed in range(40)
    )
    assert {is_readable(data, "a.xlsx") for data in books} == {True, False}


PIECES = ["prompt", "text", "answer", '"prompt":', '"text":', '"a"', "null", "1", *'",;\t\n\r []{}:', "```"]


@pytest.mark.slow
@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join), st.sampled_from(EXTENSIONS))
def test_any_input_gives_a_result_or_a_value_error(text, extension):
    is_readable(text.encode(), f"a.{extension}")


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.text('ab ,;|\t"\n', min_size=1, max_size=8).filter(str.strip), min_size=1, max_size=5, unique=True),
    st.sampled_from(",;\t"),
    st.booleans(),
)
def test_csv_module_output_round_trips(prompts, separator, is_single_column):
    rows = [[cell] if is_single_column else [cell, "x"] for cell in ["prompt", *prompts]]
    assert read_prompts(dump_csv(rows, delimiter=separator), "a.csv").prompts == prompts


def test_prompt_set_accepts_every_source_type(tmp_path):
    (path := tmp_path / "mine.csv").write_bytes(VARIATIONS["clean.csv"])
    for source in (CLEAN, path, str(path), RECORDS, CLEAN.to_records(), pd.DataFrame(CLEAN.to_records())):
        assert PromptSet.from_source(source) == CLEAN
    assert PromptSet.from_source(["a", CHAT]).prompts == ["a", CHAT]
    assert PromptSet.from_lines("prompt\r\n\n a, b \n").prompts == ["prompt", " a, b "]


@pytest.mark.parametrize(
    ("source", "message"),
    [("storys", "stories, factual"), ("missing.csv", "cannot be read"), (3, "not a int"), ([], "no prompt")],
)
def test_invalid_source_is_rejected(source, message):
    with pytest.raises(ValueError, match=message):
        PromptSet.from_source(source)


@pytest.mark.parametrize("name", BUILT_IN_SETS)
def test_built_in_sets_are_large_enough_and_credited(name):
    prompts = PromptSet.from_source(name)
    assert len(prompts) >= 60
    assert "Model-written" in prompts.notes[0]
    assert not any(prompt[-1].isspace() for prompt in prompts.prompts)


def test_no_factual_question_contains_its_answer():
    factual = PromptSet.from_source("factual")
    for prompt, answer in zip(factual.prompts, factual.answers, strict=True):
        assert not sl.grade(prompt, answer, extraction="contains").right
        assert sl.grade(f"{prompt} It is {answer.split(' | ')[-1]}.", answer, prompt=prompt).right


def test_exported_generations_read_back_with_their_empty_and_repeated_texts():
    rows = [("m", "greedy", "p", "x"), ("m", "greedy", "p", "x"), ("n", "greedy", CHAT, ""), ("n", "greedy", "p", "\n")]
    read = read_texts(
        dump_jsonl(dict(zip(("model", "chain", "prompt", "text"), row, strict=True)) for row in rows), "a.jsonl"
    )
    assert read.texts_by_setting == {"m · greedy": ["x", "x"], "n · greedy": ["", "\n"]}
    assert read.generations[["prompt_index", "sample"]].to_numpy().tolist() == [[0, 0], [0, 1], [1, 0], [0, 0]]
    assert read.prompts.prompts == ["p", CHAT]


def test_texts_for_one_instruction_with_different_inputs_have_different_prompts():
    read = read_texts(b"instruction,input,output,answer\nAdd.,1 1,2,2\nAdd.,1 2,3,3\n", "a.csv")
    assert read.prompts == PromptSet(["Add.\n\n1 1", "Add.\n\n1 2"], answers=["2", "3"])


def test_texts_without_prompts_get_separate_prompt_indices():
    read = read_texts(b"System,Output\nA,one\nA,two\nB,three\n", "a.csv")
    assert not read.has_prompts
    assert list(read.generations["prompt_index"]) == [0, 1, 0]


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
def test_single_column_header_is_distinguished_from_a_prompt(name):
    assert read_prompts(b"My list\nPrompt \nA dog\n", name).prompts == ["A dog"]
    assert read_prompts(b"The sea\nQuestion:\nA dog\n", name).prompts == ["The sea", "Question:", "A dog"]


@pytest.mark.parametrize("line", ["Problems", "Question, answer, repeat", "Define: text, context, question, answer"])
def test_prose_line_is_not_a_header(line):
    assert read_prompts(f"A poem\n{line}\nSing, please\n".encode(), "a.txt").prompts == ["A poem", line, "Sing, please"]


def test_column_of_texts_keeps_empty_ones_and_those_like_its_header():
    assert list(read_texts(b'text\nText.\n""\n\nb\n', "a.csv").generations.text) == ["Text.", "", "b"]


def test_cells_parse_as_lists_and_a_duplicate_row_supplies_missing_values():
    rows = [HEADER, ["a", "", ""], ["a", "hello", '["x", "z"]'], [json.dumps(CHAT, indent=1), "", "[1, 2]"]]
    assert read_prompts(dump_csv(rows), "a.csv") == PromptSet(["a", CHAT], ["hello", None], ["x | z", "[1, 2]"])
