"""Tables that are lines of cells: splitting delimited text, and finding a header."""

import contextlib
import csv
import io
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from hardshot.errors import InvalidError
from hardshot.intake.entries import bare_name, is_image_name
from hardshot.intake.tables.column import are_numbers, file_rank, label_rank, lists_classes, plain
from hardshot.intake.tables.sheet import Budget, Line, Reader, Sheet, refusal

_SEPARATORS = ",;\t|"
_LINES_TO_SEARCH = 30  # For the header, which may have a title above it.
_SEARCHED = 100  # The cells of each.
_HEADER, _ROW = 2, 1


def read_delimited(
    file: str, content: bytes, encoding: str, reader: Reader, *, may_be_prose: bool
) -> list[Sheet]:
    """Text that may be prose is a table only if it names an image, is named as a list of classes,
    or is a list of pairs."""

    def lines(separator: str) -> Iterator[Line]:
        return reader.budget.lines(file, _split(file, content, encoding, separator))

    reader.budget.spend(file, max(map(content.count, b"\r\n")) * Budget.LINE)
    separator = max(_SEPARATORS + " " * may_be_prose, key=lambda s: _merit(file, lines(s), reader))
    first = [cells for _, cells in islice(lines(separator), _LINES_TO_SEARCH * may_be_prose)]
    if not may_be_prose or any(_fits(file, first, reader)):
        return [replace(with_header(file, [*lines(separator)], reader), may_be_prose=may_be_prose)]
    pairs = {cells[0]: cells[1] for cells in first if len(cells) == 2}
    # Each line may give an image's id its label. A list of classes has each name once.
    repeats = len({*pairs.values()}) < len(pairs) and not any(map(str.isalpha, pairs))
    are_pairs = len(pairs) == len(first) > 0
    are_labels = are_pairs and (repeats or are_numbers(pairs.values()))
    if lists_classes(bare_name(file)) and not are_labels:
        header, rows = ["id", "name"], list(map(_numbered, lines(" ")))
    elif are_pairs:
        header, rows = ["column 1", "column 2"], list(lines(separator))
    else:
        return []
    return [Sheet(file, header, rows, has_header=False, may_be_prose=True)]


def _split(file: str, content: bytes, encoding: str, separator: str) -> Iterator[Line]:
    text = io.TextIOWrapper(io.BytesIO(content), encoding, "replace", newline="")
    reader, number = csv.reader(text, delimiter=separator, skipinitialspace=True), 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except (csv.Error, UnicodeError) as error:
        raise refusal(file, f"cannot be read ({error}). Check its quotation marks") from None


def _numbered(line: Line) -> Line:
    """Part a class list's line, such as `3 sea lion`, into its number, if any, and its name."""
    words = " ".join(line[1]).strip().split(None, 1)
    return line[0], words if words[1:] and words[0].isdigit() else ["", " ".join(words)]


def _merit(file: str, lines: Iterator[Line], reader: Reader) -> tuple[int, bool]:
    """How well a separator splits the first lines."""
    split = list[list[str]]()
    with contextlib.suppress(InvalidError):
        split.extend(cells for _, cells in islice(lines, _LINES_TO_SEARCH) if len(cells) > 1)
    return max(_fits(file, split, reader), default=0), bool(split)


def _fits(file: str, lines: list[list[str]], reader: Reader) -> list[int]:
    reader.budget.spend(file, sum(len(cells[:_SEARCHED]) for cells in lines) * Budget.VALUE)
    return [_fit(cells, reader) for cells in lines]


def _fit(cells: list[str], reader: Reader) -> int:
    """Whether a line is a header of files and labels, a row about an image, or neither."""
    file, label, cells = reader.options.file_column, reader.options.label_column, cells[:_SEARCHED]
    named = {plain(name) for name in (file, label) if name}
    is_usual = (file or any(map(file_rank, cells))) and (label or any(map(label_rank, cells)))
    is_header = is_usual and named.issubset(map(plain, cells))
    return _HEADER if is_header else _ROW * any(map(reader.finder.namesakes, cells))


def with_header(file: str, lines: list[Line], reader: Reader) -> Sheet:
    """Find the header by its words, or else take the first line that is as wide as the rows."""
    first = [cells for _, cells in lines[:_LINES_TO_SEARCH]] or [[]]
    fits = _fits(file, first, reader)
    has_files = [any(map(file_rank, c[:_SEARCHED])) for c in first[:5]]
    is_data = any(map(is_image_name, first[0])) or (are_numbers(first[0] or [""]) and not any(fits))
    if _HEADER in fits:
        at = fits.index(_HEADER)
    elif (fits[0] or is_data) and not has_files[0]:
        return _without_header(file, lines, reader.budget)
    else:
        width = len(first[fits.index(_ROW)]) if _ROW in fits else 0
        at = next((n for n, cells in enumerate(first) if sum(map(bool, cells)) + 1 >= width), 0)
        at = has_files.index(True) if any(has_files) else at
    # R's write.table numbers the rows, and gives that column no header.
    is_numbered = first[at + 1 :] and all(
        len(row) == len(first[at]) + 1 and row[0].isdigit() and row[-1] and _fit(row[1:-1], reader)
        for row in first[at + 1 :]
    )
    rows = [line for line in lines[at + 1 :] if line[1] != first[at]]
    return Sheet(file, [""] * bool(is_numbered) + first[at], rows)


def _without_header(file: str, lines: list[Line], budget: Budget) -> Sheet:
    """Rows may lack their first cells, so they are aligned on their file names."""
    places = [next((at for at, x in enumerate(c) if is_image_name(x)), 0) for _, c in lines]
    budget.spend(file, (last := max(places)) * len(lines) * Budget.CELL)
    rows = [(n, [""] * (last - at) + cells) for (n, cells), at in zip(lines, places, strict=True)]
    header = [f"column {n + 1}" for n in range(max(len(cells) for _, cells in rows))]
    return Sheet(file, header, rows, has_header=False)
