"""Reading a table of files and labels, as people and their spreadsheets save one."""

import codecs
import contextlib
import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import charset_normalizer

from hardshot.core.errors import InvalidError
from hardshot.intake.entries import clean_name

# Each column's headers, without case, spaces or punctuation. An earlier one wins.
_HEADERS = {
    "file": "file filename filepath path image imagename imagefile imagepath img photo picture "
    "imageid name id",
    "label": "truelabel label classname class category labelname tag target",
    "split": "split role set subset partition",
}
_SEPARATORS = ",;\t|"
_LINES_TO_SEARCH = 30
_CODE_PAGES = ["cp1252", "gb18030", "cp1251", "cp932"]


@dataclass(frozen=True)
class Row:
    line: int
    file: str
    label: str
    split: str


def decode(content: bytes, name: str) -> tuple[str, str | None]:
    """The text, and its encoding if that had to be guessed."""
    with contextlib.suppress(UnicodeDecodeError):
        is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return content.decode("utf-16" if is_wide else "utf-8-sig"), None
    if match := charset_normalizer.from_bytes(content, cp_isolation=_CODE_PAGES).best():
        return str(match), match.encoding
    raise _refusal(name, "is not text in a known encoding. Save it as CSV in UTF-8")


def read_rows(text: str, name: str, is_file: Callable[[str], bool]) -> list[Row]:
    """The rows below the header. Without one, the columns are file, label and split."""
    try:
        separator, start, columns = _layout(text, name, is_file)
        lines = list(islice(_lines(text, separator), start, None))
    except csv.Error as error:
        raise _refusal(name, f"cannot be read ({error}). Check its quotation marks") from None
    rows = []
    for line, cells in lines:
        found = {key: cells[at] if at < len(cells) else "" for key, at in columns.items()}
        if any(found.values()) and _header(cells) != columns:
            rows.append(Row(line, found["file"], found["label"], found.get("split", "")))
    return rows


def _layout(
    text: str, name: str, is_file: Callable[[str], bool]
) -> tuple[str, int, dict[str, int]]:
    """The separator, how many lines come before the data, and the columns' places."""
    for separator in _SEPARATORS:
        for at, (_, cells) in enumerate(islice(_lines(text, separator), _LINES_TO_SEARCH)):
            if columns := _header(cells):
                return separator, at + 1, columns
    for separator in _SEPARATORS:
        _, cells = next(_lines(text, separator), (0, []))
        if len(cells) in (2, 3) and is_file(cells[0]):
            return separator, 0, {"file": 0, "label": 1, "split": 2}
    raise _refusal(name, "must be a CSV file with the headers 'file', 'label' and perhaps 'split'")


def _lines(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Those that are not blank, each with its number."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if any(plain := [clean_name(cell.strip()) for cell in cells]):
            yield reader.line_num, plain


def _header(cells: list[str]) -> dict[str, int] | None:
    words = [re.sub(r"[\W_]", "", cell.casefold()) for cell in cells]
    columns = {}
    for key, spellings in _HEADERS.items():
        wanted = (each for spelling in spellings.split() for each in (spelling, f"{spelling}s"))
        if found := next((each for each in wanted if each in words), None):
            columns[key] = words.index(found)
    return columns if {"file", "label"} <= columns.keys() else None


def _refusal(name: str, fault: str) -> InvalidError:
    return InvalidError("invalid_label_table", f"{name} {fault}.", [name])
