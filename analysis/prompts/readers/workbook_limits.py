"""Checks a workbook's XML against the size limits in constant memory, before openpyxl parses it."""

import zipfile
from contextlib import suppress
from typing import IO
from xml.parsers import expat

from samplerlab.analysis.prompts import limits

_MAX_ROW_ELEMENTS = 100_000  # a sheet has 16,384 columns
_MAX_OTHER_ELEMENTS = 500_000  # outside rows and shared strings: styles, hyperlinks, merged ranges


def check_workbook_limits(archive: zipfile.ZipFile) -> None:
    limits.check_bytes(sum(entry.file_size for entry in archive.infolist()))
    counter = _ElementCounter()
    for entry in archive.infolist():
        # openpyxl reads neither the calculation chain nor pivot caches, which have an element for each cell.
        if not any(name in entry.filename for name in ("calcChain", "pivotCache", "drawings/")):
            with archive.open(entry) as part, suppress(expat.ExpatError):  # an image, or damage that openpyxl reports
                counter.count_part(part)


class _ElementCounter:
    def __init__(self) -> None:
        self._cell_count = self._entry_count = self._other_count = 0
        self._depth = self._row_count = self._row_element_count = 0
        self._row_depth: int | None = None  # of the open row or shared string
        self._has_value = False

    def count_part(self, part: IO[bytes]) -> None:
        self._depth, self._row_count, self._row_depth = 0, 0, None
        parser = expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler = self._start_element, self._end_element
        parser.StartDoctypeDeclHandler = _reject_doctype
        while chunk := part.read(2**20):
            parser.Parse(chunk)

    def _start_element(self, name: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        limits.check_depth(self._depth)
        name = name.rpartition(":")[2]
        if self._row_depth is not None:
            self._row_element_count += 1
            limits.check_count(self._row_element_count, _MAX_ROW_ELEMENTS, "XML elements in one row")
            if name == "c":
                self._cell_count += 1
                limits.check_cells(self._cell_count)
            elif name in ("v", "is") and not self._has_value:
                self._has_value, self._row_count = True, self._row_count + 1
                limits.check_rows(self._row_count - 1)
        elif name in ("row", "si"):
            self._row_depth, self._row_element_count, self._has_value = self._depth, 0, False
            self._entry_count += 1
            limits.check_count(self._entry_count, limits.MAX_CONTAINERS, "rows and distinct strings")
        else:
            self._other_count += 1
            limits.check_count(self._other_count, _MAX_OTHER_ELEMENTS, "styles and other XML elements")

    def _end_element(self, name: str) -> None:
        if self._depth == self._row_depth:
            self._row_depth = None
        self._depth -= 1


def _reject_doctype(*declaration: object) -> None:
    raise ValueError("the XML has a DOCTYPE declaration, whose entities could expand without limit")
