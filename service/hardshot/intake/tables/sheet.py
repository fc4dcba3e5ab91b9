"""What every format of table is first reduced to, and the limits on its size."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from xml.parsers import expat

from hardshot.errors import InvalidError, TooLargeError
from hardshot.intake.encodings import Encoding

Line = tuple[int, list[str]]
"""Its number, and its cells. A line numbered 0 is surely the header."""
LINES_TO_SEARCH = 30
"""For the header, which may have a title above it."""
MOST_COLUMNS = 2_000
LONGEST_CELL = 2_000
"""The rest is cut off. No name may be so long, but a note in an unused column may."""
_CHARACTERS_A_BYTE = 3
_LONGEST_SHARED = 300


@dataclass(frozen=True)
class Sheet:
    file: str
    """In a file of several, with `#` and the sheet's name."""
    lines: Callable[[], Iterator[Line]]
    """Yields the lines that are not blank. They are read anew for each pass, to save memory."""
    encoding: Encoding = field(default_factory=Encoding)
    may_be_prose: bool = False
    """Whether nothing but its content suggests that it is a table."""
    is_nested: bool = False
    """Whether its headers are the paths of fields."""


@dataclass(frozen=True)
class TableLimits:
    size: int = 4 * 10**6
    rows: int = 30_000


class TextBudget:
    """Counts a table's text as its cells repeat it, since a file may state a long text once and
    refer to it from every row."""

    def __init__(self, file: str, limits: TableLimits) -> None:
        self._file, self._most, self._used = file, limits.size * _CHARACTERS_A_BYTE, 0

    def cell(self, value: object) -> str:
        if isinstance(value, float) and value.is_integer():
            value = int(value)  # A spreadsheet keeps the whole number 7 as 7.0.
        text = "" if value is None else str(value)
        self._used += len(text)
        if self._used > self._most:
            fault = f"may have {self._most:,} characters in its cells. Shorten or remove long ones"
            raise too_large(self._file, fault)
        return text.rstrip("\0").strip()[:LONGEST_CELL]


def refusal(file: str, fault: str) -> InvalidError:
    return InvalidError("invalid_label_table", f"{file} {fault}.", [file])


def too_large(file: str, fault: str) -> TooLargeError:
    return TooLargeError("body_too_large", f"{file} {fault}.", [file])


def check_xml(xml: bytes) -> None:
    """Raise ValueError for entities, for a long namespace, which is copied into each tag's name, or
    for a long number format, which openpyxl searches for each style."""
    if b"<!DOCTYPE" in xml.replace(b"\0", b""):
        raise ValueError("it declares a document type")

    def check(tag: str, attributes: dict[str, str]) -> None:
        for name, value in attributes.items():
            if len(value) > _LONGEST_SHARED and name.startswith(("xmlns", "formatCode")):
                raise ValueError(f"a namespace or format has over {_LONGEST_SHARED} characters")

    parser = expat.ParserCreate()  # Without a separator, it leaves namespaces as they are.
    parser.StartElementHandler = check
    with contextlib.suppress(expat.ExpatError):  # The real parser says what is wrong.
        parser.Parse(xml, True)
