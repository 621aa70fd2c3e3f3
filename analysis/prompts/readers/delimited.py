"""Readers for TXT, CSV and TSV files."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from samplerlab.analysis.prompts.limits import (
    MAX_CHARACTERS,
    MAX_COLUMNS,
    MAX_LINE_CHARACTERS,
    MAX_ROWS,
    check_cells,
    check_columns,
    check_lines,
)
from samplerlab.analysis.prompts.mapping.columns import ColumnMatcher, normalize_name
from samplerlab.analysis.prompts.mapping.rows import build_table
from samplerlab.analysis.prompts.readers.headers import (
    MAX_HEADER_SEARCH_ROWS,
    MAX_TITLE_ROWS,
    CellRow,
    find_header,
    find_headerless_choices,
    read_cell_rows,
)
from samplerlab.analysis.prompts.table import ParsedTable, SourceRecord
from samplerlab.analysis.views.formatting import format_count

SEPARATORS = ",\t;|"
_QUOTED_BREAK = re.compile(r'(?:^|\t)"[^"\t\n]*+\n[^"\t]*+"(?:\t|$)', re.MULTILINE)
_QUOTED_OR_LINE = re.compile(r'(?:"((?:[^"]++|"")*+)"|([^\n]*+))(?:\n|\Z)')


class _QuotingError(ValueError):
    """The csv module rejected a row."""


def read_lines(text: str, columns: ColumnMatcher) -> ParsedTable:
    """Parse each non-blank line of `text` as one value, unmodified."""
    check_lines(text)
    return _build_line_table(_iter_nonblank_lines(re.finditer(r"[^\r\n]+", text)), columns, [])


def read_txt(text: str, columns: ColumnMatcher) -> ParsedTable:
    """Parse `text` as one value per line, or as a delimited table if it has a header."""
    check_lines(text)
    lines = _iter_nonblank_lines(re.finditer(r"[^\r\n]+", text))
    first_lines = list(islice(lines, MAX_TITLE_ROWS + 2))
    has_header = any(
        _is_table_header(line, index, columns) for index, (_, line) in enumerate(first_lines[: MAX_TITLE_ROWS + 1])
    )
    if (
        columns.options.column is not None
        or has_header
        or find_headerless_choices(_read_first_rows(text, "\t"), columns)
    ):
        return read_delimited(text, columns)
    for index, (_, line) in enumerate(first_lines[:-1]):
        if line.strip().isalpha() and (
            normalize_name(line) == columns.required_role if index else columns.find_roles([line])
        ):
            title_note = f" and {format_count(index, 'line')} above it" if index else ""
            notes = [f"Skipped the header {line.strip()!r}{title_note}."]
            return _build_line_table(chain(first_lines[index + 1 :], lines), columns, notes, line.strip())
    return _build_line_table(chain(first_lines, lines), columns, [])


def _build_line_table(
    lines: Iterable[tuple[int, str]], columns: ColumnMatcher, notes: list[str], name: str = ""
) -> ParsedTable:
    name = name or columns.options.column or columns.required_role
    records = [SourceRecord(f"line {number}", {name: line}) for number, line in islice(lines, MAX_ROWS + 1)]
    return ParsedTable(build_table([name], records, columns).rows, notes)


def _is_table_header(line: str, line_index: int, columns: ColumnMatcher) -> bool:
    """Return whether `line` is a table header.

    Prose that contains column names has other words and a space after each comma.
    """
    for separator in (separator for separator in SEPARATORS if separator in line):
        role_count = len(columns.find_roles(cells := line.split(separator, MAX_COLUMNS)))
        min_role_count = 1 if separator == "\t" and line_index == 0 else 2
        if role_count >= min_role_count and (role_count == len(cells) or f"{separator} " not in line):
            return True
    return False


def read_delimited(text: str, columns: ColumnMatcher) -> ParsedTable:
    """Parse `text` with the separator for which a header matches the most roles.

    A single-column file is never split.
    """
    check_lines(text)
    text = re.sub(r"\A\"?sep=.\"?$", "", text, count=1, flags=re.MULTILINE)  # a hint for Excel
    first_rows = {separator: _read_first_rows(text, separator) for separator in SEPARATORS}
    for separator, lines in first_rows.items():
        if find_headerless_choices(lines, columns):
            return read_cell_rows(_read_rows(text, separator), columns)
    headers = [
        (found[0], len(lines[found[1]].cells), separator, lines[found[1]].cells)
        for separator, lines in first_rows.items()
        if (found := find_header(lines, columns))
    ]
    if headers:
        _, width, separator, names = max(headers, key=lambda header: header[:2])
        if width > 1:
            skip_initial_space = all(name.startswith(" ") for name in names[1:] if name)
            return read_cell_rows(_read_rows(text, separator, skip_initial_space), columns)
    else:
        for separator, lines in first_rows.items():
            if _is_table(lines, separator):
                return read_cell_rows(_read_rows(text, separator), columns)
    cells = (
        CellRow(f"line {number}", [cell.replace('""', '"') if quoted else cell])
        for number, cell, quoted in _iter_single_column_cells(text)
        if cell.strip() or (quoted and columns.required_role == "text")  # an empty completion is valid
    )
    return read_cell_rows(list(islice(cells, MAX_ROWS + 2)), columns)


def _iter_nonblank_lines(matches: Iterator[re.Match[str]]) -> Iterator[tuple[int, str]]:
    line_number, previous_offset = 1, 0
    for match in matches:
        if match[0].strip():
            line_number += match.string.count("\n", previous_offset, match.start())
            previous_offset = match.start()
            yield line_number, match[0]


def _iter_single_column_cells(text: str) -> Iterator[tuple[int, str, bool]]:
    """Yield the line number, content and quoted flag of each cell in `text`.

    Quotes are removed only if they enclose the entire cell, so a line may start with quoted speech.
    """
    line_number = 1
    for match in _QUOTED_OR_LINE.finditer(text):
        yield line_number, match[1] or match[2] or "", match[1] is not None
        line_number += match[0].count("\n")


def _read_rows(text: str, separator: str, skip_initial_space: bool = False) -> list[CellRow]:
    try:
        return _collect_lines(_iter_rows(text, separator, skipinitialspace=skip_initial_space, strict=True))
    except _QuotingError:
        if separator != "\t" or _QUOTED_BREAK.search(text):
            raise
    return _collect_lines(_iter_rows(text, separator, quoting=csv.QUOTE_NONE))  # many TSV writers never quote


def _collect_lines(lines: Iterator[CellRow]) -> list[CellRow]:
    collected, cell_count, width = [], 0, 0
    for line in islice(lines, MAX_ROWS + 2):
        collected.append(line)
        check_columns(width := max(width, len(line.cells)))
        check_cells(cell_count := cell_count + width)
    return collected


def _iter_rows(text: str, separator: str, **dialect: Any) -> Iterator[CellRow]:
    line_number, row_length = 1, 0

    def iterate_lines() -> Iterator[str]:
        """Yield the lines of `text`. Unlike StringIO, this makes no copy and limits the length of a multi-line row."""
        nonlocal row_length
        for match in re.finditer(r".*\n|.+", text):
            if (row_length := row_length + len(match[0])) > MAX_LINE_CHARACTERS + 1:
                raise ValueError(
                    f"the row at line {line_number} has more than {MAX_LINE_CHARACTERS:,} characters, "
                    "which is the limit"
                )
            yield match[0]

    reader = csv.reader(iterate_lines(), delimiter=separator, **dialect)
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield CellRow(f"line {line_number}", cells)
            line_number, row_length = reader.line_num + 1, 0
    except csv.Error as error:
        raise _QuotingError(
            f"line {line_number} has a stray double quote or a cell over {MAX_CHARACTERS:,} characters ({error}). "
            "Put double quotes around the whole cell, and double those inside it"
        ) from None


def _read_first_rows(text: str, separator: str) -> list[CellRow]:
    lines: list[CellRow] = []
    with suppress(ValueError):  # `separator` is only a candidate; the full read reports errors
        for location, cells in islice(_iter_rows(text, separator), MAX_HEADER_SEARCH_ROWS):
            lines.append(CellRow(location, cells[: MAX_COLUMNS + 1]))
    return lines


def _is_table(lines: list[CellRow], separator: str) -> bool:
    """Return whether headerless `lines` have columns.

    A separator that is usually followed by a space is punctuation.
    """
    if not lines:
        return False
    width, row_count = Counter(len(line.cells) for line in lines).most_common(1)[0]
    if width == 1 or row_count < 0.7 * len(lines):
        return False
    rows = [line.cells for line in lines if len(line.cells) == width]
    has_identifier_header = len(rows) > 1 and all(re.fullmatch(r" ?\w*", cell, re.ASCII) for cell in rows[0])
    unspaced_row_count = sum(any(cell[:1] != " " for cell in cells[1:]) for cells in rows)
    return separator == "\t" or has_identifier_header or unspaced_row_count > len(rows) / 2
