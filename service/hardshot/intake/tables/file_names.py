"""Labels in the images' own names, as in `cat.12.jpg` or `Class 1-!-0.jpg`."""

import re
from collections.abc import Collection, Sequence

from hardshot.errors import listing
from hardshot.intake.entries import Entry, bare_name
from hardshot.intake.layouts import names
from hardshot.intake.tables.rows import LabelTable, Row
from hardshot.schemas.uploads import FILE_NAMES

_MARKED = re.compile(r"(.+)-!-\d+")
"""No name is so by chance."""
_BEFORE_A_NUMBER = re.compile(r"(.*[^-_.! (])[-_.! (]*(?<!\d)\d+\)?")
_BEFORE_A_DOT = re.compile(r"([^.]+)\..+")
_BY_CAMERAS = re.compile(
    r"(?i)_?(img|image|dsc[fn]?|pxl|p|dji|gopr|mvimg|vid|photo|pic|picture|frame|scan|screenshot|"
    r"file|untitled|whatsapp image)([\W\d_].*)?|\d{3}.*"
)
_LONGEST_NAME = 200
_MOST_CLASSES_AN_IMAGE = 2 / 3


def labels_in_names(entries: Sequence[Entry], classes: Collection[str]) -> LabelTable | None:
    """The names as a table, if they put most of the support into a few classes, or most of the
    images into `classes` where there is no support."""
    support = [entry.file for entry in entries if entry.role != "query"]
    for pattern in (_MARKED, _BEFORE_A_NUMBER, _BEFORE_A_DOT):
        found = {
            entry.file: match[1]
            for entry in entries
            if (match := pattern.fullmatch(bare_name(entry.file)[:_LONGEST_NAME]))
            if pattern is _MARKED or not _BY_CAMERAS.fullmatch(match[1])
        }
        given = [found[file] for file in support if file in found]
        labels = set(given) if support else {*classes} & {*found.values()}
        are_few = pattern is _MARKED or 1 < len(labels) <= len(given) * _MOST_CLASSES_AN_IMAGE
        are_classes = labels and not all(map(names.plain_part, labels))
        if are_classes and (not support or (are_few and len(given) * 2 > len(support))):
            rows = {file: Row(label=label) for file, label in found.items() if label in labels}
            why = f"The images' names were read as the classes {listing(sorted(labels))}. They are"
            table = LabelTable(FILE_NAMES, None, about={*rows}, rows=rows, how="the images' names")
            table.warn("labels_in_names", why, list(rows))
            return table
    return None
