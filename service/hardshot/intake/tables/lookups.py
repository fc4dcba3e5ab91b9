"""Tables that give an image or a class by its id or number in another table."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from itertools import product
from posixpath import dirname

from hardshot.intake.entries import bare_name, clean_name
from hardshot.intake.tables.column import Column, lists_classes, plain
from hardshot.intake.tables.matching import whole_number
from hardshot.intake.tables.rows import LONGEST_LABEL, LabelTable
from hardshot.intake.tables.sheet import Sheet

_MOST_TABLES = 20
_MOST_KEYS = 10
_MOST_LISTS = 3


def join(sheets: Sequence[Sheet]) -> dict[Sheet, Sheet]:
    """Join the sheets that have the images' names with those of their file or folder that have only
    the images' ids. Returns what each such sheet becomes."""
    files = {s: c for s in sheets[:_MOST_TABLES] for c in reversed(s.columns) if c.has_files}
    lists = [sheet for sheet in files if _is_list(sheet) and sheet.columns[1:] == [files[sheet]]]
    joined = dict[Sheet, Sheet]()
    for sheet in (sheet for sheet in sheets[:_MOST_TABLES] if sheet not in files):
        beside = {index: files[index] for index in files if _home(index) == _home(sheet)}
        if named := next(_with_files(sheet, beside), None):
            joined[sheet] = named
        elif _is_list(sheet) and not sheet.columns[1].is_unique:  # As a list of classes is.
            for index in (index for index in lists[:_MOST_LISTS] if index in beside):
                if wider := _with_columns(joined.get(index, index), sheet):
                    joined |= {index: wider, sheet: replace(sheet, lines=[])}
    return joined


def _with_files(sheet: Sheet, indexes: Mapping[Sheet, Column]) -> Iterator[Sheet]:
    """An id such as `media_id` is in an index's column of that header, or is the `id` of an index
    named `media`. Rows without one are about something else, and are left out."""
    for index, key in product(indexes, [c for c in sheet.columns if c.is_key][:_MOST_KEYS]):
        thing = key.plain.removesuffix("id").removesuffix("y")
        is_its = plain(index.title or bare_name(index.file)).startswith(thing)
        own = index.column(key.header) or (is_its and index.column("id"))
        if thing and own and own.is_unique and (files := _mapping(index, own, indexes[index])):
            ids = ((n, text, cells) for n, cells in sheet.lines if (text := key.of(cells)))
            lines = [(n, [files.get(whole_number(x) or x, x), *cells]) for n, x, cells in ids]
            yield replace(sheet, header=["file", *sheet.header], lines=lines, parts=[index.file])


def _with_columns(index: Sheet, other: Sheet) -> Sheet | None:
    """A list of ids and files takes the columns of a list that has all its ids, as in CUB-200. A
    list without a header is headed by its own name."""
    more, name = {cells[0]: cells[1:] for _, cells in other.lines}, bare_name(other.file)
    if len(more.keys() & (cells[0] for _, cells in index.lines)) < len(index.lines):
        return None
    own = other.header[1:] if other.has_header else ["label" if lists_classes(name) else name]
    lines = [(n, [c.of(cells) for c in index.columns] + more[cells[0]]) for n, cells in index.lines]
    header, parts = ["", "file", *index.header[2:], *own], [*index.parts, other.file]
    return replace(index, header=header, lines=lines, has_header=True, parts=parts)


def _is_list(sheet: Sheet) -> bool:
    """Whether each of its lines begins with an id of its own."""
    if sheet.title is not None or len(sheet.header) < 2 or not sheet.columns[0].is_unique:
        return False
    return sheet.columns[0].plain == "id" if sheet.has_header else len(sheet.header) == 2


def _home(sheet: Sheet) -> str:
    return sheet.file.rpartition("#")[0] or dirname(sheet.file)


def look_up_classes(tables: Mapping[Sheet, LabelTable], known: Set[str]) -> None:
    """Give labels that are ids or numbers their names from the nearest list of classes. A list
    without ids counts from 0 or from 1. Where no label shows which, only a file's own is used."""
    coded = [table for table in tables.values() if not table.labels <= known]
    numbers = {whole_number(label) for table in coded for label in table.labels}
    lists = dict[LabelTable, tuple[dict[str, str], bool]]()
    for sheet in [sheet for sheet in tables if coded and tables[sheet].fault][:_MOST_TABLES]:
        key, name = _id_and_name(sheet)
        start = int("0" not in numbers and str(len(sheet.lines)) in numbers)
        if name:
            is_sure = bool(key or start or "0" in numbers)
            lists[tables[sheet]] = _mapping(sheet, key, name, start), is_sure
    for table in coded:
        own = [other for other in lists if other.source is table.source]
        near = sorted(lists, key=lambda other: dirname(other.file) != dirname(table.file))
        for other in own or [other for other in near if lists[other][1]]:
            found = {x: lists[other][0].get(whole_number(x) or x, "") for x in table.labels}
            if all(0 < len(name) <= LONGEST_LABEL for name in found.values()):
                for file, row in table.rows.items():
                    table.rows[file] = row._replace(label=found.get(row.label or ""))
                table.how += f", with the names in {other.file}"
                table.parts.append(other.file)
                break


def _id_and_name(sheet: Sheet) -> tuple[Column | None, Column | None]:
    """The columns of a list of classes. It has each name once, and may have no ids."""
    keys = [c for c in sheet.columns if c.values and (c.is_key or c.has_numbers)]
    words = (c for c in sheet.columns if c.values and c not in keys)
    name = next((c for c in words if c.rank or c.plain == "name"), None)
    key = next((c for c in keys if c.rank or c.plain in ("id", "index")), None)
    is_list = lists_classes(sheet.title or bare_name(sheet.file)) or (key and key.rank)
    is_clear = name and name.is_unique and (key or not keys)
    return key, name if is_list and is_clear else None


def _mapping(sheet: Sheet, key: Column | None, value: Column, start: int = 0) -> dict[str, str]:
    """A column's cells, by each row's key or else its number. It is empty if a key comes twice."""
    found = {}
    for number, (_, cells) in enumerate(sheet.lines, start):
        text = key.of(cells) if key else str(number)
        found[whole_number(text) or text] = clean_name(value.of(cells))
    return found if len(found) == len(sheet.lines) else {}
