"""Finds the header of a table of cells, and converts the remaining rows to records."""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import NamedTuple

from samplerlab.analysis.prompts.limits import MAX_COLUMNS, check_columns, check_rows
from samplerlab.analysis.prompts.mapping.columns import ColumnMatcher, format_names, normalize_name
from samplerlab.analysis.prompts.mapping.rows import build_table
from samplerlab.analysis.prompts.readers.records import unwrap_envelopes
from samplerlab.analysis.prompts.table import ParsedTable, SourceRecord
from samplerlab.analysis.prompts.values import mark_cell
from samplerlab.analysis.views.formatting import format_count

MAX_HEADER_SEARCH_ROWS = 20
MAX_TITLE_ROWS = 3  # rows that may precede the header of a single-column file


class CellRow(NamedTuple):
    location: str  # for error messages, such as "line 3"
    cells: list[str]


def find_header(lines: Sequence[CellRow], columns: ColumnMatcher) -> tuple[int, int] | None:
    """Return the number of roles that the most likely header in `lines` matches and its index, or None.

    A title row can also contain a column name, so a row that matches several roles takes precedence.
    """
    candidates = []
    for index, (_, cells) in enumerate(lines[:MAX_HEADER_SEARCH_ROWS]):
        role_count, next_rows = (
            len(columns.find_roles(cells[:MAX_COLUMNS])),
            lines[index + 1 : index + MAX_HEADER_SEARCH_ROWS],
        )
        # A single match could be part of a prompt, so the row's position or width must also fit a header.
        if len(cells) == 1:
            is_plausible = not index or (
                index <= MAX_TITLE_ROWS and (normalize_name(cells[0]) == "prompt" or not _is_sentence(cells[0]))
            )
        else:
            is_plausible = 2 * sum(len(line.cells) > 1 for line in next_rows) >= len(next_rows)
        if role_count > 1 or (role_count and is_plausible):
            candidates.append((role_count, index))
    if not candidates and len(lines) > 1:  # the prompt may be inside a cell, as when pandas saves a batch file
        first_record = dict(zip(lines[0].cells[:MAX_COLUMNS], map(mark_cell, lines[1].cells), strict=False))
        if (fields := unwrap_envelopes(first_record, columns)) != first_record and columns.find_roles(list(fields)):
            return 1, 0
    return max(candidates, key=lambda header: min(header[0], 2), default=None)  # a data row can also match many roles


def find_headerless_choices(lines: Sequence[CellRow], columns: ColumnMatcher) -> list[CellRow] | None:
    """Return the data rows if `lines` has MMLU's headerless format (question, choices, answer letter), else None."""
    if columns.required_role != "prompt":
        return None
    rows = [CellRow(line.location, _trim_cells(line.cells)) for line in lines[:MAX_HEADER_SEARCH_ROWS]]
    title_count = next((index for index, row in enumerate(rows) if len(row.cells) > 1), len(rows))
    if title_count > MAX_TITLE_ROWS or title_count == len(rows):
        return None
    width = len(rows[title_count].cells)
    letters = set(ascii_uppercase[: width - 2])
    is_consistent = all(
        len(row.cells) == width and row.cells[-1].strip().upper() in letters for row in rows[title_count:]
    )
    if (
        not (is_consistent and 4 <= width <= len(ascii_uppercase) + 2)
        or len(columns.find_roles(rows[title_count].cells)) > 1
    ):
        return None
    return [CellRow(line.location, _trim_cells(line.cells)) for line in lines[title_count:]]


def read_cell_rows(lines: Sequence[CellRow], columns: ColumnMatcher) -> ParsedTable:
    """Parse non-blank `lines`, which have a header near the top, MMLU's headerless format, or a single column."""
    check_rows(len(lines) - 1)
    if body := find_headerless_choices(lines, columns):
        names = ["question", *ascii_uppercase[: len(body[0].cells) - 2], "answer"]
        for line in body:
            if len(line.cells) != len(names):
                raise ValueError(
                    f"{line.location} has {len(line.cells)} cells, and the rows above it have {len(names)}"
                )
        table = _read_body(names, body, columns)
        table.notes.insert(0, "There is no header: each row is a question, its choices and the answer's letter.")
        title_count = len(lines) - len(body)
    elif (header := find_header(lines, columns)) is None:
        used_indices = {i for line in lines for i, cell in enumerate(line.cells) if cell.strip()}
        if len(used_indices) > 1 or (lines and columns.options.column is not None):
            raise columns.make_missing_column_error(
                max(lines[:MAX_HEADER_SEARCH_ROWS], key=lambda line: len(line.cells)).cells
            )
        records = [
            SourceRecord(line.location, {columns.required_role: mark_cell(line.cells[i])})
            for line in lines
            for i in used_indices
        ]
        table = build_table([columns.required_role], records, columns)
        table.notes[0] = f"There is no header, so every row is a {columns.required_role}."
        return table
    else:
        title_count = header[1]
        table = _read_body(lines[title_count].cells, lines[title_count + 1 :], columns)
    if title_count:
        table.notes.append(f"Skipped {format_count(title_count, 'row')} above the header.")
    return table


def _read_body(names: list[str], body: Sequence[CellRow], columns: ColumnMatcher) -> ParsedTable:
    check_columns(len(names))
    if duplicate_names := [
        names[index] for index in columns.find_roles(names).values() if names.count(names[index]) > 1
    ]:
        raise ValueError(f"two columns are named {format_names(duplicate_names[:1])}. Rename one")
    normalized_header, records = [normalize_name(name) for name in names], []
    unique_names = [name if name not in names[:index] else f"{name} #{index + 1}" for index, name in enumerate(names)]
    all_names: dict[str, None] = {}
    for location, cells in body:
        if any(cell.strip() for cell in cells[len(names) :]):
            raise ValueError(
                f"{location} has {len(cells)} cells and the header {len(names)}. "
                "Name every column, and put double quotes around text that holds the separator"
            )
        matches_header = (
            normalize_name(cells[0]) == normalized_header[0]
            and [normalize_name(cell) for cell in cells] == normalized_header
        )
        if not matches_header or (cells != names and _is_sentence(cells[0])):
            padded = [*map(mark_cell, cells), *[""] * (len(names) - len(cells))]
            fields = {key: cell for name, key, cell in zip(names, unique_names, padded, strict=False) if name.strip()}
            records.append(SourceRecord(location, unwrap_envelopes(fields, columns)))
            all_names |= dict.fromkeys(records[-1].fields)
    table = build_table(list(all_names) or names, records, columns)
    if len(records) < len(body):
        table.notes.append(f"Skipped {format_count(len(body) - len(records), 'repeat')} of the header.")
    return table


def _trim_cells(cells: list[str]) -> list[str]:
    """Remove the empty cells that a spreadsheet adds at either end of `cells`."""
    nonblank_indices = [index for index, cell in enumerate(cells) if cell.strip()]
    return cells[nonblank_indices[0] : nonblank_indices[-1] + 1] if nonblank_indices else []


def _is_sentence(cell: str) -> bool:
    return cell.rstrip().endswith((".", ":", "?", "!"))
