"""Excel's xlsx."""

import contextlib
import io
import re
import warnings
import zipfile
from typing import Any

from hardshot.errors import ServiceError
from hardshot.intake.entries import clean_name
from hardshot.intake.tables.sheet import Budget, Line, cell_at, check_xml, refusal, too_large

_MOST_PARTS = 200
_MOST_UNPACKED_BYTES = 16 * 10**6
# openpyxl makes an object of each element, and a large one of each that is not a cell or a text.
_MOST_ELEMENTS = 200_000
_MOST_ATTRIBUTES = 350_000
_MOST_OTHERS = 20_000
_CELL_ELEMENTS = (b"row", b"c", b"v", b"f", b"is", b"si", b"t")
_STEPS_TO_OPEN = 250_000
_LONGEST_TITLE = 200
_MERGED = re.compile(rb'<mergeCell ref="([A-Z])(\d+):\1(\d+)"')
_ADVICE = "Save its sheet of labels as CSV"


def read_workbook(file: str, content: bytes, budget: Budget) -> dict[str, list[Line]]:
    """The lines of each visible sheet. A formula counts as its value when it was saved."""
    found = {}
    try:
        _check_size(file, content, budget)
        # It warns of what it does not read.
        with warnings.catch_warnings(action="ignore"), contextlib.closing(_open(content)) as book:
            for sheet in book.worksheets[:_MOST_PARTS]:
                if sheet.sheet_state == "visible" and (lines := _lines(file, sheet, budget)):
                    found[clean_name(sheet.title[:_LONGEST_TITLE])] = lines
    except ServiceError:
        raise
    except Exception as error:  # A damaged workbook raises errors of every kind.
        raise refusal(file, f"cannot be read as a workbook ({error}). {_ADVICE}") from None
    return {f"{file}#{title}" if len(found) > 1 else file: found[title] for title in found}


def _lines(file: str, sheet: Any, budget: Budget) -> list[Line]:
    """A cell that is merged down a column, from A to Z, counts in each of its rows."""
    sheet.reset_dimensions()
    lines = dict(budget.lines(file, enumerate(sheet.values, 1)))
    with sheet._get_source() as source:  # A read-only sheet does not list its merged cells.
        merged = _MERGED.findall(source.read())
    for column, first, last in merged:
        at, span = ord(column) - ord("A"), range(int(first), int(last) + 1)
        budget.spend(file, len(span) * Budget.VALUE)
        for cells in filter(None, map(lines.get, span)):
            cells.extend([""] * (at + 1 - len(cells)))
            cells[at] = cell_at(at, lines.get(span.start, []))
    return list(lines.items())


def _open(content: bytes) -> Any:
    """Sheets that share one part of the file are refused, since each would have it read again."""
    # It is slow to import, and few uploads need it.
    from openpyxl.reader.excel import ExcelReader  # noqa: PLC0415

    reader = ExcelReader(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
    reader.read_manifest()
    reader.read_workbook()
    parts = [relation.target for _, relation in reader.parser.find_sheets()]
    if len(set(parts)) < len(parts):
        raise ValueError("it lists a sheet twice")
    reader.read()
    return reader.wb


def _check_size(file: str, content: bytes, budget: Budget) -> None:
    budget.spend(file, _STEPS_TO_OPEN)
    large = too_large(file, f"is too large a workbook. {_ADVICE}")
    if content.count(b"PK\x01\x02") > _MOST_PARTS:
        raise large
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        parts = archive.infolist()
        if sum(part.file_size for part in parts) > _MOST_UNPACKED_BYTES:
            raise large
        if any(p.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for p in parts):
            raise ValueError("its compression is unusual")
        elements = others = attributes = 0
        for part in parts:
            with archive.open(part) as stream:
                xml = stream.read(part.file_size)
            is_xml = re.search(b"xmlns|<!DOCTYPE", xml.replace(b"\0", b""))
            if part.filename.startswith("xl/media/") and not is_xml:
                continue
            attributes += xml.count(b"=")
            own = xml.count(b"<") - xml.count(b"</")
            starts = (b"<" + tag + end for tag in _CELL_ELEMENTS for end in (b" ", b">", b"/"))
            elements, others = elements + own, others + own - sum(map(xml.count, starts))
            if elements > _MOST_ELEMENTS or others > _MOST_OTHERS or attributes > _MOST_ATTRIBUTES:
                raise large
            budget.spend(file, own * Budget.LINE + len(xml) // 4)
            check_xml(xml)
