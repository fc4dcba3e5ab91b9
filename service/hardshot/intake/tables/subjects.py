"""Which of a table's columns names the images, and which image each row is about."""

import re
from collections.abc import Callable
from posixpath import basename, dirname

from hardshot.errors import detached, listing
from hardshot.intake.entries import is_image_name, offer
from hardshot.intake.layouts import names
from hardshot.intake.tables.column import Column, file_rank
from hardshot.intake.tables.labels import may_label
from hardshot.intake.tables.roles import find_role
from hardshot.intake.tables.rows import LabelTable, part_of_table, read_rows, use
from hardshot.intake.tables.sheet import Reader, Sheet, refusal

_ANSWERS = re.compile(r"submi(ssion|t)|prediction|result|^sample([ _-]?sub.*)?\.", re.IGNORECASE)
_ROW_NUMBERS = ("", "unnamed0", "x", "1", "index")  # As pandas and R head them.
_COLUMNS_SHOWN = 60
_CELLS_WITH_FOLDERS = 10

_ImageOf = Callable[[list[str]], str | ValueError]


def read_table(table: LabelTable, sheet: Sheet, reader: Reader) -> None:
    """First find what a table is about, which matters even if its labels cannot be read."""
    table.columns = [column.name for column in sheet.columns if column.name][:_COLUMNS_SHOWN]
    table.parts += sheet.parts
    if reader.options.table and not table.is_named:
        raise refusal(table.file, "was not named as a table to use")
    if files := _file_columns(sheet, reader):
        image_of = _image_finder(sheet, files[0], reader)
        images = [image_of(cells) for _, cells in sheet.lines]
        table.about = {image for image in images if isinstance(image, str)}
    if not (table.about or (files and table.is_firm)):
        advice = "It needs the headers 'file', 'label' and perhaps 'split'"
        if labels := next((column.name for column in sheet.columns if column.rank), None):
            advice = f"Give each row the name of the image that its '{labels}' is of"
        raise refusal(table.file, f"names none of the images. {advice}")
    if files[1:]:
        headers = [column.name for column in sheet.columns if column in files]
        fault = f"has several columns that could name the images: {listing(headers)}"
        choices = (offer(f"The images are named in '{h}'.", file_column=h) for h in headers)
        raise refusal(table.file, f"{fault}. Name one as file_column").offering(*choices)
    if "#" not in table.file:  # A sheet's own name may be the label.
        sampled = (reader.placed.get(str(image_of(cells))) for cells in sheet.sample)
        folders = [entry.label if entry else None for entry in sampled]
        table.may_label = any(may_label(sheet, c, folders) for c in sheet.columns if c not in files)
    if _ANSWERS.search(basename(table.file)) and not table.is_named:
        fault = "is named like a model's answers. To use it, name it as the table"
        raise refusal(table.file, fault).offering(use(table))
    read_rows(table, sheet, files[0], images, reader)


def _file_columns(sheet: Sheet, reader: Reader) -> list[Column]:
    """The column that names the images, or several if it could be any of them. Row numbers may
    happen to be the images' names too, so a name with a suffix wins."""
    if name := reader.options.file_column:
        return list(filter(None, [sheet.column(name)]))
    merits, images, half = {}, {}, len(sheet.sample) / 2
    for column in (column for column in sheet.columns if not column.rank):
        named = {text: reader.finder.namesakes(text) for text in column.values}
        images[column] = list(map(named.get, column.sample))
        found = list(filter(named.get, column.sample))
        rank, is_index = file_rank(column.header), column.plain in _ROW_NUMBERS
        has_suffixes = bool(found) and sum(map(is_image_name, column.sample)) > half
        is_likely = bool(found) and (rank > 0 or len(set(found)) > half)
        if has_suffixes or is_likely or rank:
            merits[column] = has_suffixes, is_likely, not is_index, rank > 0, -rank, len(found)
    if not (best := max(merits, key=merits.__getitem__, default=None)):
        return []
    has_suffixes, is_likely, _, is_usual, _, count = merits[best]
    if sheet.may_be_prose and not has_suffixes:
        is_list = count == len(best.sample) and not any(map(str.isdigit, best.sample))
        return [best] if is_list else []
    # Where images are numbered, `id` may be a row's own number. Of two columns, one is labels.
    is_sure = has_suffixes or not is_likely or (is_usual and best.plain != "id")
    return [best] + [
        column
        for column, merit in merits.items()
        if not is_sure and len(sheet.header) > 2 and merit[:3] == merits[best][:3]
        if merit[-1] >= count and images[column] != images[best] and column.is_unique
    ]


def _image_finder(sheet: Sheet, file: Column, reader: Reader) -> _ImageOf:
    """Among namesakes, it prefers the one in the row's or the table's split, and then the one whose
    folder the row names."""
    role, placed = find_role(sheet, [file], reader.options), reader.placed
    folder, part = sheet.file.removesuffix(basename(sheet.file)), part_of_table(sheet.file)

    def image_of(cells: list[str]) -> str | ValueError:
        wanted = (role and names.plain_part(role.of(cells))) or part or "train"
        paths = (cell.replace("\\", "/").strip("/") for cell in cells[:_CELLS_WITH_FOLDERS])
        ends = tuple(f"/{path}" for path in paths if path and not path.isdigit())
        try:
            return reader.finder.find(
                file.of(cells),
                folder,
                lambda image: image in placed and placed[image].part == wanted,
                lambda image: f"/{dirname(image)}".endswith(ends),
            )
        except ValueError as error:
            return detached(error)

    return image_of
