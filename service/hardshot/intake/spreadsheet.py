"""Reading a table of files and labels, as people and their spreadsheets save one."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from hardshot.errors import InvalidError
from hardshot.intake.encodings import detect_encoding
from hardshot.intake.entries import ROLES, clean_name

# Each column's headers, without case, spaces or punctuation. An earlier one wins.
_HEADERS = {
    "file": "file filename filepath path image imagename imagefile imagepath img photo picture "
    "imageid name id",
    "label": "truelabel label classname class category labelname tag target",
    "split": "split role set subset partition",
}
_SEPARATORS = ",;\t|"
# The apostrophe that our own export puts before what looks like a formula.
_FORMULA_GUARD = re.compile(r"""(^|;)'(?=[\s"]*[=+@-])""")
_LINES_TO_SEARCH = 30
_MOST_LINES = 30_000
_MOST_SPLITS = 4


Line = tuple[int, list[str]]
"""Its number, and its cells."""


@dataclass(frozen=True)
class LabelRow:
    line: int
    file: str
    label: str
    split: str


def decode(content: bytes) -> tuple[str, str]:
    """The text, and its encoding."""
    encoding = detect_encoding(content, "cp1252")
    return content.decode(encoding, "replace"), encoding


def read_rows(text: str, name: str, is_file: Callable[[str], bool]) -> list[LabelRow]:
    """The rows below the header. Without one, the columns are file, label and split."""
    try:
        header, lines = _split(text, name, is_file)
    except csv.Error as error:
        raise _refusal(name, f"cannot be read ({error}). Check its quotation marks") from None
    if len(lines) > _MOST_LINES:
        raise _refusal(name, f"has over {_MOST_LINES:,} rows. Keep those of this upload's images")
    columns, rows = _columns(header), []
    for at in set(range(len(header))) - set(columns.values()):  # A split under any other header.
        values = {cells[at].lower() for _, cells in lines if any(cells[at : at + 1])}
        if values & ROLES.keys() and len(values) <= _MOST_SPLITS:
            columns.setdefault("split", at)
    for line, cells in lines:
        found = {key: cells[at] if at < len(cells) else "" for key, at in columns.items()}
        if any(cells[len(header) :]):
            raise _refusal(name, f"has more cells than headers in line {line}. Quote its names")
        if any("\n" in cell or "\r" in cell for cell in found.values()):
            raise _refusal(name, f"has a line break in line {line}. Check its quotation marks")
        if any(found.values()) and cells != header:
            file, label, split = (_plain(found.get(key, "")) for key in _HEADERS)
            rows.append(LabelRow(line, file, label, split))
    return rows


def has_header(text: str) -> bool:
    try:
        return bool(_split(text, "", lambda cell: False))
    except (InvalidError, csv.Error):
        return False


def _split(text: str, name: str, is_file: Callable[[str], bool]) -> tuple[list[str], list[Line]]:
    """The header, and the lines below it."""
    for separator in _SEPARATORS:
        lines = _lines(text, separator)
        for _, cells in islice(lines, _LINES_TO_SEARCH):
            if {"file", "label"} <= _columns(cells).keys():
                return cells, list(islice(lines, _MOST_LINES + 1))
    for separator in _SEPARATORS:
        _, cells = next(_lines(text, separator), (0, []))
        if len(cells) in (2, 3) and is_file(cells[0]):
            return list(_HEADERS), list(islice(_lines(text, separator), _MOST_LINES + 1))
    raise _refusal(name, "must be a CSV file with the headers 'file', 'label' and perhaps 'split'")


def _lines(text: str, separator: str) -> Iterator[Line]:
    """Those that are not blank."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    number = 1
    for cells in reader:
        if any(stripped := [cell.rstrip("\0").strip() for cell in cells]):
            yield number, stripped
        number = reader.line_num + 1


def _plain(cell: str) -> str:
    return clean_name(_FORMULA_GUARD.sub(r"\1", cell))


def _columns(header: list[str]) -> dict[str, int]:
    words = [re.sub(r"[\W_]", "", cell.casefold()) for cell in header]
    columns = {}
    for key, spellings in _HEADERS.items():
        wanted = (each for spelling in spellings.split() for each in (spelling, f"{spelling}s"))
        if found := next((each for each in wanted if each in words), None):
            columns[key] = words.index(found)
    return columns


def _refusal(name: str, fault: str) -> InvalidError:
    return InvalidError("invalid_label_table", f"{name} {fault}.", [name])
