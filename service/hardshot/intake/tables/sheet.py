"""What every format of table is first reduced to."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from hardshot.errors import InvalidError, TooLargeError

Line = tuple[int, list[str]]
"""Its number, and its cells."""
LINES_TO_SEARCH = 30
"""For the header, which may have a title above it."""
MOST_COLUMNS = 2_000


@dataclass(frozen=True)
class Sheet:
    file: str
    """In a workbook of several, with `#` and the sheet's name."""
    lines: Callable[[], Iterator[Line]]
    """Those that are not blank. They are made anew for each pass, to save memory."""
    encoding: str = "utf-8"


@dataclass(frozen=True)
class TableLimits:
    size: int = 4 * 10**6
    rows: int = 30_000


def refusal(file: str, fault: str) -> InvalidError:
    return InvalidError("invalid_label_table", f"{file} {fault}.", [file])


def too_large(file: str, fault: str) -> TooLargeError:
    return TooLargeError("body_too_large", f"{file} {fault}.", [file])


def as_text(value: object) -> str:
    """A spreadsheet keeps the whole number 7 as 7.0."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip()
