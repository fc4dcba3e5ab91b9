"""Reading each of an upload's tables, whatever its name, as far as it can be read."""

import contextlib
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from hardshot.errors import InvalidError, ServiceError, TooLargeError
from hardshot.intake.entries import Entry, clean_name, clean_path, stem
from hardshot.intake.tables import formats
from hardshot.intake.tables.columns import Headed, cell, find_header
from hardshot.intake.tables.matching import Finder
from hardshot.intake.tables.rows import Listed, RowReader
from hardshot.intake.tables.sheet import Sheet, refusal, too_large
from hardshot.schemas.uploads import NONE, UploadOptions

_USUAL_NAMES = ("labels.csv", "labels.tsv")
_ANSWERS = re.compile(r"submission|prediction|result", re.IGNORECASE)
_MOST_TABLES = 200
_FULL_TABLES = 4
_SMALL_BYTES = 50_000
_COLUMNS_SHOWN = 40
# A large table takes up to 100 MB while it is parsed, and parsing uses one core in any case.
_ONE_LARGE_AT_A_TIME = threading.Lock()


@dataclass
class Found:
    file: str
    source: str
    """The file, without the name of a workbook's sheet."""
    columns: list[str] = field(default_factory=list)
    listed: Listed | None = None
    fault: ServiceError | None = None
    about: set[str] = field(default_factory=set)
    """The images that it names."""
    is_named: bool = False
    """By the sender."""
    has_files: bool = False
    """Whether it has a column of them, even if none is in the upload."""

    @property
    def is_usual(self) -> bool:
        return self.file.rpartition("/")[2].lower() in _USUAL_NAMES


def candidates(images: Sequence[Entry], others: Sequence[Entry]) -> list[Entry]:
    """Without the annotations of single images. Those that are surely tables come first."""
    stems = {stem(image.file.rpartition("/")[2]) for image in images}
    found = [
        entry
        for entry in others
        if formats.is_surely_table(entry.file)
        or (formats.may_be_table(entry.file) and stem(entry.file.rpartition("/")[2]) not in stems)
    ]
    found.sort(key=lambda e: (not formats.is_surely_table(e.file), e.file.count("/"), e.file))
    return found


def search(entries: Sequence[Entry], reader: RowReader) -> list[Found]:
    wanted = [clean_path(path) for path in reader.options.table]
    sources = {
        path if path in {e.file for e in entries} else path.rpartition("#")[0] for path in wanted
    }
    tables, budget = list[Found](), reader.limits.size * _FULL_TABLES
    for entry in sorted(entries, key=lambda entry: entry.file not in sources)[:_MOST_TABLES]:
        is_small = entry.size < _SMALL_BYTES and not entry.file.lower().endswith(("xlsx", "xlsm"))
        with contextlib.nullcontext() if is_small else _ONE_LARGE_AT_A_TIME:
            try:
                if budget < 0:
                    raise too_large(entry.file, "is one table too many. Name those to use")
                content = formats.read_content(entry.file, entry.chunks(), reader.limits)
                budget -= (
                    len(content)
                    if is_small
                    else max(
                        len(content), reader.limits.size // 2 * entry.file.lower().endswith("xlsx")
                    )
                )
                sheets = formats.read_sheets(entry.file, content, reader.fit)
                found = [_read(sheet, entry.file, wanted, reader) for sheet in sheets]
            except (InvalidError, TooLargeError) as error:
                fault, is_named = _detached(error), entry.file in sources
                found = [Found(entry.file, entry.file, fault=fault, is_named=is_named)]
        tables += (table for table in found if _is_table(table, entry))
    if unknown := [
        p for p in wanted if p != NONE and not any(p in (t.file, t.source) for t in tables)
    ]:
        raise InvalidError("unknown_table", f"The upload has no table {unknown[0]}.")
    return tables[:_MOST_TABLES]


def read_alone(
    name: str, chunks: Iterable[bytes], files: Sequence[str], options: UploadOptions
) -> list[Listed]:
    """A table that comes without its images. Its sheets that name none of them are passed over."""
    reader = RowReader(Finder(files), options)
    content = formats.read_content(name, chunks, reader.limits)
    found = [_read(s, name, [name], reader) for s in formats.read_sheets(name, content, reader.fit)]
    for table in [table for table in found if table.about] or found:
        if table.fault:
            raise table.fault
    return [table.listed for table in found if table.listed]


def _read(sheet: Sheet, source: str, wanted: list[str], reader: RowReader) -> Found:
    file = clean_name(sheet.file)
    found = Found(file, source, is_named=file in wanted or source in wanted)
    try:
        table = find_header(sheet, reader.finder, reader.options)
        found.columns = [clean_name(name[:100]) for name in table.header if name][:_COLUMNS_SHOWN]
        if wanted and not found.is_named:
            raise refusal(file, "was not named as a table to use")
        file_at = reader.file_column(table)
        found.has_files = True
        if _ANSWERS.search(file.rpartition("/")[2]) and not found.is_named:
            raise refusal(file, "is named like a model's answers. To use it, name it as the table")
        try:
            found.listed = reader.read(table, file_at)
            found.about = set(found.listed.rows)
        except InvalidError:
            found.about = set(_named_images(table, file_at, reader))
            if not (found.about or found.is_usual or found.is_named):
                raise refusal(file, "names none of the images") from None
            raise
    except InvalidError as error:
        found.fault = _detached(error)
    return found


def _named_images(table: Headed, file_at: int, reader: RowReader) -> Iterator[str]:
    for _, cells in table.rows():
        with contextlib.suppress(ValueError):
            yield reader.find(table, cell(cells, file_at))


def _is_table(table: Found, entry: Entry) -> bool:
    """A README is a text file too."""
    if table.is_named or table.is_usual or table.about:
        return True
    if formats.suffix_of(entry.file) == ".txt" or not entry.size:
        return False
    return formats.is_surely_table(entry.file) or bool(table.columns) or table.fault is not None


def _detached(error: ServiceError) -> ServiceError:
    """Without the frames that hold the table's content."""
    error.__context__ = None
    return error.with_traceback(None)
