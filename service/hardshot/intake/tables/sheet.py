"""What every format of table is first reduced to, and the limits on its size."""

import contextlib
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from xml.parsers import expat

from hardshot.errors import InvalidError, TooLargeError
from hardshot.intake.entries import Entry, clean_name
from hardshot.intake.tables.column import Column, plain
from hardshot.intake.tables.matching import Finder
from hardshot.schemas.uploads import UploadOptions

Line = tuple[int, list[str]]
"""Its number, and its cells."""
_MOST_COLUMNS = 2_000
_LONGEST_CELL = 2_000  # No name may be so long, but a note in an unused column may.
_MOST_VALUES = 400_000  # Parsed, each takes up to a hundred bytes, however short its text.
_CELLS_TO_SAMPLE = 20_000
_LONGEST_SHARED = 300
_STEPS_A_BYTE = 6
_MANY_STEPS = 200_000  # A small file may take as many, by stating a text or a gap only once.


@dataclass
class Budget:
    """The bytes and rows that one table may have, and the work that all of an upload's tables may
    take together. Work is counted in steps of about equal length, and is paid for beforehand."""

    size: int = 4 * 10**6
    rows: int = 30_000
    spent: int = 0
    held: int = 0
    """The values of JSON and XML that the present table has in memory."""
    on_large: Callable[[], object] = lambda: None
    """Called once, when the work proves to be large."""
    CELL, VALUE, LINE, SAMPLED_CELL, ROW, COLUMN = 2, 10, 20, 25, 90, 300

    def spend(self, file: str, steps: int) -> None:
        if self.spent + steps > self.size * _STEPS_A_BYTE:
            raise too_large(file, "is more than can be read. Shorten it, or name the tables to use")
        if self.spent <= _MANY_STEPS < self.spent + steps:
            self.on_large()
        self.spent += steps

    def hold(self, file: str, values: int) -> None:
        if self.held + values > _MOST_VALUES:
            raise too_large(file, f"may hold {_MOST_VALUES:,} values at most. Export it as CSV")
        self.spend(file, values * self.VALUE)
        self.held += values

    def lines(self, file: str, rows: Iterable[tuple[int, Sequence[object]]]) -> Iterator[Line]:
        """The numbered rows of any format as text, without the blank ones. Equal cells share their
        memory, yet all pay for their characters, since a file may refer to a long text often."""
        text, count = lru_cache(_MOST_COLUMNS, typed=True)(text_of), 0
        for number, values in rows:
            cells = list(map(text, values))
            distinct, characters = len({"", *cells}), sum(map(len, cells))
            self.spend(file, distinct * self.VALUE + len(cells) * self.CELL + characters)
            if any(cells[_MOST_COLUMNS:]):
                raise refusal(file, f"has over {_MOST_COLUMNS:,} columns in line {number}")
            if any(cells):
                if (count := count + 1) > self.rows + 1:  # One may be the header.
                    raise refusal(file, f"has over {self.rows:,} rows. Keep those of this upload")
                yield number, cells[:_MOST_COLUMNS]


@dataclass(frozen=True)
class Reader:
    """What is known of an upload when its tables are read."""

    finder: Finder
    options: UploadOptions
    budget: Budget
    classes: Set[str] = frozenset()
    """Those of its folders, of its parent and of the tables that have been read."""
    placed: Mapping[str, Entry] = field(default_factory=dict)
    """By name, each image as its folders place it."""
    may_guess: bool = True


@dataclass(eq=False)
class Sheet:
    file: str
    """In a file of several, with `#` and the sheet's name."""
    header: list[str]
    lines: list[Line]
    has_header: bool = True
    title: str | None = None
    """In JSON or XML, the key of its list, which may be empty. Its headers are then paths."""
    may_be_prose: bool = False
    """Whether nothing but its content suggests that it is a table."""
    parts: Sequence[str] = ()
    """The other sheets that were joined to it."""

    @property
    def work(self) -> int:
        """The steps that it takes to read labels from it."""
        width, count = len(self.header), len(self.lines)
        sampled = min(count * width, _CELLS_TO_SAMPLE) * Budget.SAMPLED_CELL
        return width * Budget.COLUMN + count * (Budget.ROW + width * Budget.CELL) + sampled

    @cached_property
    def sample(self) -> list[list[str]]:
        """Some rows from all over the table."""
        size = min(len(self.lines), _CELLS_TO_SAMPLE // max(len(self.header), 1))
        return [c[: len(self.header)] for _, c in sorted(random.Random(0).sample(self.lines, size))]

    @cached_property
    def columns(self) -> list[Column]:
        return [Column(h, partial(cell_at, at), self.sample) for at, h in enumerate(self.header)]

    def column(self, name: str) -> Column | None:
        """The column that the sender means, whatever the case and punctuation of its name."""
        loose = plain(name)
        alike = [column for column in self.columns if name and column.plain == loose]
        return min(alike, key=lambda column: column.name != clean_name(name), default=None)


def cell_at(at: int, cells: list[str]) -> str:
    return cells[at] if at < len(cells) else ""


def text_of(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # A spreadsheet keeps the whole number 7 as 7.0.
    return "" if value is None else str(value)[:_LONGEST_CELL].rstrip("\0").strip()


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
