"""Reading each of an upload's tables, whatever its name, as far as it can be read."""

import contextlib
import re
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace

from hardshot.errors import InvalidError, TooLargeError, detached, listing
from hardshot.intake.entries import clean_name, clean_path, offer, suffix
from hardshot.intake.tables import columns, formats
from hardshot.intake.tables.columns import Headed, Reader, cell
from hardshot.intake.tables.formats import Source
from hardshot.intake.tables.joins import join
from hardshot.intake.tables.rows import LabelTable, find, read_rows, use
from hardshot.intake.tables.sheet import refusal, too_large
from hardshot.schemas.uploads import FILE_NAMES, NONE

_ANSWERS = re.compile(r"submi(ssion|t)|prediction|result|^sample([ _-]?sub.*)?\.", re.IGNORECASE)
_MOST_TABLES = 500
_FULL_TABLES = 3
_BYTES_A_ROW = 80
_SMALL_BYTES = 50_000
_COLUMNS_SHOWN = 60
# A large table takes up to 100 MB while it is parsed, and parsing uses one core in any case.
_ONE_LARGE_AT_A_TIME = threading.Lock()


def search(sources: Sequence[Source], reader: Reader) -> list[LabelTable]:
    """The tables in these sources. Together they may take as long as a few of the largest size."""
    wanted = set(map(clean_path, reader.options.table))
    named = wanted | {path.rpartition("#")[0] for path in wanted}
    sources = sorted(sources, key=lambda source: source.name not in named)[:_MOST_TABLES]
    found, heads = list[list[LabelTable]](), dict[LabelTable, Headed]()
    budget = reader.limits.size * _FULL_TABLES
    is_large = sum(source.cost for source in sources) > _SMALL_BYTES
    with _ONE_LARGE_AT_A_TIME if is_large else contextlib.nullcontext():
        for source in sources:
            files = [entry.file for entry in source.entries]
            found.append([whole := LabelTable(source.name, files, source.name in named)])
            with _noting_fault(whole):
                if budget < (source.cost if source.images else 0):
                    raise too_large(source.name, "is more than can be read. Name the tables to use")
                budget -= min(source.cost, reader.limits.size)
                own = [columns.find_header(sheet, reader) for sheet in source.sheets(reader)]
                budget -= sum(h.count + len(h.header) for h in own) * _BYTES_A_ROW
                paths = (clean_name(head.sheet.file) for head in own)
                found[-1] = [LabelTable(p, files, bool({p, source.name} & wanted)) for p in paths]
                heads.update(zip(found[-1], own, strict=True))
        looked_up = join(heads)
        for table, head in heads.items():
            with _noting_fault(table):
                _read(table, head, reader)
        # A short table's labels may be recognised as those of the others.
        labels = {row.label for table in heads for row in table.rows.values() if row.label}
        informed = replace(reader, classes=reader.classes | labels)
        for table in [table for table in heads if labels and table.about and not table.how]:
            with _noting_fault(table):
                _read(table, heads[table], informed)
                table.fault = None
    tables = [t for each in zip(sources, found, strict=True) for t in _worth_telling(*each, reader)]
    known = {name for table in tables for name in (table.file, table.file.rpartition("#")[0])}
    for path in wanted - {NONE, FILE_NAMES, *known}:
        raise InvalidError("unknown_table", f"The upload has no table {path}.")
    for table, other in looked_up:
        if table.about and other.fault and other in tables:  # It is a part of that table.
            table.sources = table.sources + other.sources
            tables.remove(other)
    return tables


def _read(table: LabelTable, head: Headed, reader: Reader) -> None:
    table.columns = [head.name(at) for at, name in enumerate(head.header) if name][:_COLUMNS_SHOWN]
    if reader.options.table and not table.is_named:
        raise refusal(table.file, "was not named as a table to use")
    if not (found := columns.file_columns(head, reader)):
        raise _of_no_image(table)
    if found[1:]:
        table.about, headers = set(reader.placed), [head.name(at) for at in sorted(found)]
        fault = f"has several columns that could name the images: {listing(headers)}"
        choices = (offer(f"The images are named in '{h}'.", file_column=h) for h in headers)
        raise refusal(table.file, f"{fault}. Name one as file_column").offering(*choices)
    try:
        if _ANSWERS.search(table.file.rpartition("/")[2]) and not table.is_named:
            fault = "is named like a model's answers. To use it, name it as the table"
            raise refusal(table.file, fault).offering(use(table))
        read_rows(table, head, found[0], reader)
        if not (table.rows or table.is_firm):
            raise _of_no_image(table)
        table.about = set(table.rows)
    except InvalidError:
        images = {}
        for _, cells in head.rows():
            with contextlib.suppress(ValueError):
                images[cell(cells, found[0])] = find(head, cell(cells, found[0]), reader)
        table.rows, table.about = {}, set(images.values())
        if not (images or table.is_firm):
            raise _of_no_image(table) from None
        by_cell = {text: reader.placed[f].label for text, f in images.items() if f in reader.placed}
        folders = list(map(by_cell.get, head.sample[found[0]]))
        is_plain = not (table.how or "#" in table.file)  # A sheet's own name may be the label.
        table.may_label = not is_plain or columns.may_label(head, found[0], folders)
        raise


def _of_no_image(table: LabelTable) -> InvalidError:
    advice = "It needs the headers 'file', 'label' and perhaps 'split'"
    if labels := next(filter(columns.label_rank, table.columns), None):
        advice = f"Give each row the name of the image that its '{labels}' is of"
    return refusal(table.file, f"names none of the images. {advice}")


def _worth_telling(source: Source, tables: list[LabelTable], reader: Reader) -> list[LabelTable]:
    """A README is a text file too. A file that cannot be read may name all of the images."""
    if about := [table for table in tables if table.about] or [t for t in tables if t.is_named]:
        return about
    fault = next((table.fault for table in tables if not table.columns), None)
    is_meant = formats.is_surely_table(source.name) or bool(source.images)
    is_nested = suffix(source.name) in formats.NESTED
    is_unread = fault and (is_meant or (is_nested and isinstance(fault, TooLargeError)))
    if source.cost and (is_unread or reader.finder.is_named_in(source.entries[0])):
        fault = fault or refusal(source.name, "names the images, but is not read as a table")
        about_all = set() if reader.options.table else set(reader.placed)
        return [LabelTable(source.name, [e.file for e in source.entries], False, about_all, fault)]
    return [table for table in tables if table.is_firm or (source.cost and (is_meant or is_nested))]


@contextlib.contextmanager
def _noting_fault(table: LabelTable) -> Iterator[None]:
    try:
        yield
    except (InvalidError, TooLargeError) as error:
        table.fault = detached(error)
