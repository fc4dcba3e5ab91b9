"""Reading each of an upload's tables, whatever its name, as far as it can be read."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace

from hardshot.errors import InvalidError, TooLargeError, detached
from hardshot.intake.entries import clean_path, suffix
from hardshot.intake.tables.lookups import join, look_up_classes
from hardshot.intake.tables.rows import LabelTable
from hardshot.intake.tables.sheet import Reader, refusal
from hardshot.intake.tables.sources import NESTED, Source, is_surely_table
from hardshot.intake.tables.subjects import read_table
from hardshot.process.background import taking_turns
from hardshot.schemas.uploads import FILE_NAMES, NONE

_MOST_TABLES = 500
_BYTES_OF_HEADS = 5 * 10**6  # The nth file is searched for images' names in an nth of these.
# Large tables take about 100 MB once they are parsed, and parsing uses one core in any case.
_ONE_LARGE_AT_A_TIME = threading.Lock()


@contextlib.contextmanager
def parsed(sources: list[Source], reader: Reader) -> Iterator[None]:
    """Parse the sources for the block's searches: the named ones first, and sidecars last."""
    paths = list(map(clean_path, reader.options.table))
    named = {*paths, *(path.rpartition("#")[0] for path in paths)}
    sources[:] = sorted(sources, key=lambda source: source.name not in named)[:_MOST_TABLES]
    in_turn = sorted(sources, key=lambda source: bool(source.images) and source.name not in named)
    with contextlib.ExitStack() as held:
        reader.budget.on_large = lambda: held.enter_context(taking_turns(_ONE_LARGE_AT_A_TIME))
        for number, source in enumerate(in_turn, 1):
            head = source.entries[0].head()[: _BYTES_OF_HEADS // number]
            source.names_images = reader.finder.is_named_in(head)
            source.parse(reader)
        joined = join([sheet for source in sources for sheet in source.sheets])
        for source in sources:
            source.sheets = [joined.pop(sheet, sheet) for sheet in source.sheets]
            for sheet in source.sheets:
                held.callback(sheet.lines.clear)  # An error's traceback would keep them.
        yield


def search(sources: Sequence[Source], reader: Reader) -> list[LabelTable]:
    """The tables in these parsed sources, as the reader's options and folders have them."""
    wanted, informed = set(map(clean_path, reader.options.table)), reader
    tables = {
        sheet: LabelTable(sheet.file, s, bool({sheet.file, s.name} & wanted), fault=s.fault)
        for s in sources
        for sheet in s.sheets
    }
    # The longest first, since a short one's labels may be known only from the others.
    for sheet in sorted((s for s in tables if not tables[s].fault), key=lambda s: -len(s.lines)):
        try:
            read_table(tables[sheet], sheet, informed)
            informed = replace(reader, classes=informed.classes | tables[sheet].labels)
        except InvalidError as error:
            tables[sheet].fault = detached(error)
    look_up_classes(tables, reader.classes)
    found = [t for s in sources for t in _worth_telling(s, [tables[x] for x in s.sheets], reader)]
    known = {name for table in found for name in (table.file, table.file.rpartition("#")[0])}
    for path in wanted - {NONE, FILE_NAMES, *known}:
        raise InvalidError("unknown_table", f"The upload has no table {path}.")
    parts = {part for table in found if table.about for part in table.parts}
    return [table for table in found if not (table.fault and table.file in parts)]


def _worth_telling(source: Source, tables: list[LabelTable], reader: Reader) -> list[LabelTable]:
    """A README is a text file too. A file that cannot be read may name all of the images."""
    if about := [table for table in tables if table.about] or [t for t in tables if t.is_named]:
        return about
    is_filled = any(entry.size for entry in source.entries)
    is_meant = is_filled and (is_surely_table(source.name) or bool(source.images))
    is_nested = is_filled and suffix(source.name) in NESTED
    is_unread = is_meant or (is_nested and isinstance(source.fault, TooLargeError))
    if source.names_images or (source.fault and is_unread):
        fault = source.fault or refusal(source.name, "names the images, but is not read as a table")
        about_all = set() if reader.options.table else set(reader.placed)
        return [LabelTable(source.name, source, False, about_all, fault)]
    return [table for table in tables if table.is_firm or is_meant or is_nested]
