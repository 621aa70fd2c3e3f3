"""Reader for XLSX workbooks."""

import io
import re
import warnings
import zipfile
from datetime import datetime, time
from typing import Any

from samplerlab.analysis.prompts.limits import MAX_COLUMNS, check_bytes, check_cells, check_rows
from samplerlab.analysis.prompts.mapping.columns import ColumnMatcher
from samplerlab.analysis.prompts.readers.headers import CellRow, find_header, read_cell_rows
from samplerlab.analysis.prompts.readers.workbook_limits import check_workbook_limits
from samplerlab.analysis.prompts.table import ParsedTable


def read_workbook(data: bytes, columns: ColumnMatcher) -> ParsedTable:
    """Parse the first visible sheet of `data` that has a header, or else the first non-empty one."""
    try:
        sheets = _read_visible_sheets(data)
    except Exception as error:  # a damaged workbook can make openpyxl raise anything
        raise ValueError(f"cannot be read as an XLSX workbook ({str(error)[:200]})") from None
    title = next((title for title, lines in sheets.items() if find_header(lines, columns)), next(iter(sheets), ""))
    table = read_cell_rows(sheets.get(title, []), columns)
    if len(sheets) > 1:
        table.notes.insert(0, f"Read only the sheet {title!r}, of {len(sheets)}.")
    return table


def _read_visible_sheets(data: bytes) -> dict[str, list[CellRow]]:
    from openpyxl import load_workbook

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_workbook_limits(archive)
    sheets: dict[str, list[CellRow]] = {}
    cell_count = character_count = 0  # file size bounds neither: sheets are sparse and strings are shared
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
        for sheet in load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
            if sheet.sheet_state != "visible":
                continue
            sheet.reset_dimensions()  # the stored dimensions are often wrong
            for number, row in enumerate(sheet.iter_rows(), 1):
                check_cells(cell_count := cell_count + 1 + min(len(row), MAX_COLUMNS))
                if not row:
                    continue
                cells = ["" if cell.value is None else _format_cell(cell) for cell in row[: MAX_COLUMNS + 1]]
                check_bytes(character_count := character_count + sum(map(len, cells)))
                while cells and not cells[-1].strip():
                    cells.pop()
                if cells:
                    sheets.setdefault(sheet.title, []).append(CellRow(f"row {number}", cells))
                    check_rows(len(sheets[sheet.title]) - 1)
    for lines in sheets.values():  # pad the header too, so that a cell with no heading is an unnamed column
        width = max(len(line.cells) for line in lines)
        check_cells(width * len(lines))
        for line in lines:
            line.cells.extend([""] * (width - len(line.cells)))
    return sheets


def _format_cell(cell: Any) -> str:
    """Return `cell` approximately as a spreadsheet displays it: 7 with the number format 000 is "007"."""
    from openpyxl.utils.escape import unescape

    value = cell.value
    if isinstance(value, str):
        return unescape(value).replace("\r\n", "\n")
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, int | float) and not isinstance(value, bool):
        if cell.number_format.endswith("%"):
            return f"{100 * value:.15g}%"
        return f"{value:.15g}".zfill(len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0)
    return str(value)
