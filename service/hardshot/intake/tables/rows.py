"""What one table says of each image."""

import functools
import re
from collections import Counter
from collections.abc import Set
from dataclasses import dataclass, field
from posixpath import basename
from typing import NamedTuple

from hardshot.errors import InvalidError, ServiceError, listing
from hardshot.intake.entries import notices, offer, stem
from hardshot.intake.layouts import names
from hardshot.intake.tables.column import MISSING, SHAPE, Column
from hardshot.intake.tables.labels import find_labels, labels_in, unbracketed
from hardshot.intake.tables.matching import NotThereError, unguarded, whole_number
from hardshot.intake.tables.roles import NO_SPLIT, doubtful_roles, find_role, role_choices
from hardshot.intake.tables.sheet import Reader, Sheet, refusal
from hardshot.intake.tables.sources import Source
from hardshot.schemas import Notice
from hardshot.schemas.choices import Choice
from hardshot.schemas.uploads import NONE
from hardshot_models.spec.card import Part

LONGEST_LABEL = 1024
# Lists and records, as JSON and as pandas write them into a cell.
_ONE_IN_A_LIST = re.compile(r"""\[(?:'([^']+)'|"([^"]+)")\]""")
_SEVERAL = re.compile(r"""(\{"choices": ?)?\[["'].*["'], ?["'].*["']\]\}?|\[\d+(, \d+)+\]""")
_UNIT = re.compile(r"\[.*\]|\(.*\)")
_INVISIBLE = re.compile("[\u061c\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_SIGNS = ("-", "--", "\u2013", "\u2014", "-1", "-1.0")
"""These may mean no label, or be one of two classes."""


class Row(NamedTuple):
    line: int = 0
    label: str | None = None
    part: Part | None = None
    test: bool = False
    """Whether its split is a test set, as opposed to support, validation or queries."""


@dataclass(eq=False)
class LabelTable:
    """A table, as far as it could be read. One with a `fault` labels nothing."""

    file: str
    source: Source | None
    """None for the labels in the images' names."""
    is_named: bool = False
    """By the sender."""
    about: set[str] = field(default_factory=set)
    """The images that it names."""
    fault: ServiceError | None = None
    parts: list[str] = field(default_factory=list)
    """The other tables that it looked its images or its classes up in."""
    columns: list[str] = field(default_factory=list)
    rows: dict[str, Row] = field(default_factory=dict)
    """By the image's name. It keeps them if its only fault is that it names more images."""
    how: str = ""
    """A description of where its labels are. Empty if it gives none."""
    may_label: bool = True
    """False for a mere list, such as one of checksums."""
    question: InvalidError | None = None
    """What the sender must settle if it is used, and nothing else gives its images their roles."""
    is_used: bool = False
    warnings: list[Notice] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)

    def warn(self, code: str, text: str, files: list[str]) -> None:
        self.warnings += notices(code, text, files)

    @property
    def is_firm(self) -> bool:
        """Whether it is surely meant to be used."""
        return self.is_named or basename(self.file).lower() in ("labels.csv", "labels.tsv")

    @property
    def labels(self) -> set[str]:
        return {row.label for row in self.rows.values() if row.label}


def use(*tables: LabelTable) -> Choice:
    files = [table.file for table in tables]
    return offer(f"Take the labels from {listing(files)}.", table=files)


def faulty_lines(file: str, faults: list[str]) -> InvalidError:
    detail = f"In {file}, {listing(faults, '; ')}. Correct the table, and upload again."
    return InvalidError("invalid_label_table", detail, [file])


def read_rows(
    table: LabelTable, sheet: Sheet, file: Column, images: list[str | ValueError], reader: Reader
) -> None:
    """Fill in a table's rows and warnings. `images` has each row's image, or why it has none."""
    found, name, options = find_labels(sheet, file, reader), table.file, reader.options
    blank = Column("", lambda cells: "", sheet.sample)
    role = find_role(sheet, [file, *found[:1]], options) or blank
    labels = unbracketed(sheet, found[0], reader.classes) if found else blank
    is_plain = labels.header in sheet.header  # As opposed to being worked out from several.
    how = f"'{labels.name}'" if is_plain else labels.name
    table.how = f"{name}, by {how}" if found else ""
    rows, faults, missing = dict[str, Row](), [], []
    label_of = functools.cache(functools.partial(_label, known=_spellings(reader.classes)))
    for (line, cells), image in zip(sheet.lines, images, strict=True):
        if any(cells[len(sheet.header) :]):
            raise refusal(name, f"has more cells than headers in line {line}. Quote its names")
        try:
            texts = named, split, text = file.of(cells), role.of(cells), labels.of(cells)
            if "\n" in (said := "".join(texts)) or "\r" in said:
                raise refusal(name, f"has a line break in line {line}. Check its quotation marks")
            if isinstance(image, ValueError):
                # A header may go on in a second row, with merged cells or with units.
                if not said or named == file.header != "" or _UNIT.fullmatch(named):
                    continue
                raise image
            if not (part := names.plain_part(split)) and split.lower() not in NO_SPLIT:
                raise ValueError(f"has the split '{split}', which is neither support nor query")
            test = part == "test" and not names.asks_to_classify(f"{split} {role.name}")
            earlier = rows.setdefault(image, row := Row(line, label_of(text), part, test))
            if earlier[1:] != row[1:]:
                raise ValueError(f"says otherwise of {named} than line {earlier.line} does")
        except NotThereError as error:
            missing.append(f"line {line} {error}")
            faults += [] if options.skip_missing else missing[-1:]
        except ValueError as error:
            faults.append(f"line {line} {error}")
    table.rows = rows if set(missing).issuperset(faults) else {}
    if faults:
        text = f"Go on without the rows whose images are not in the upload ({len(missing)})."
        ways = [offer(text, skip_missing="true")] if missing else role_choices([role])
        raise faulty_lines(name, faults).offering(*ways)

    _drop_missing_labels(table, reader.classes)
    rivals = [column for column in found[1:] if column.header != role.header]
    is_guess = found and is_plain and not (labels.rank or options.label_column)
    if rivals or (sheet.has_header and is_guess):
        others = listing([column.name for column in rivals])
        doubt = f"but could be in {others}" if rivals else "though no header says so"
        why = f"The labels were taken from {how}, {doubt}. To use another column,"
        table.warn("guessed_column", f"{why} name it as label_column. They are in", [name])
    if role is blank and options.role_column != NONE:
        _doubt_roles(table, doubtful_roles(sheet, file, labels.sample), reader)
    if missing:
        table.warn("missing_file", f"Skipped rows, since {listing(missing, '; ')}, in", [name])
    table.warnings += table.source.warnings if table.source else ()
    table.choices += map(labels_in, rivals)


def _doubt_roles(table: LabelTable, doubtful: dict[Column, bool], reader: Reader) -> None:
    """Ask about the columns that are likely to be splits. Warn of those that may be, unless the
    folders divide the table's images already."""
    likely = [column for column, is_likely in doubtful.items() if is_likely]
    parts = {reader.placed[file].part for file in table.about if file in reader.placed}
    if not (likely or (doubtful and parts and parts <= {None, "train"})):
        return
    headers = listing([f"'{column.name}'" for column in likely or doubtful])
    doubt = f"has a column that may be a split, {headers}. If it is one, name it as role_column"
    table.warn("unused_column", f"A table {doubt}. So far it sets no roles in", [table.file])
    table.choices += role_choices(likely or doubtful)
    if likely:
        table.question = refusal(table.file, f"{doubt}, or else name none").offering(*table.choices)


def part_of_table(file: str) -> Part | None:
    """The split that a table's name states, as in `train.csv` or a sheet named Test."""
    name, _, sheet = basename(file).partition("#")
    for said in (sheet, stem(name)):
        if len(parts := {names.plain_part(word) for word in names.words(said)} - {None}) == 1:
            return parts.pop()
    return None


def _spellings(classes: Set[str]) -> dict[str, str]:
    """Each class by its name and its number, since pandas writes 7 as 7.0, and Excel 007 as 7."""
    counts = Counter(map(whole_number, classes))
    by_number = {n: name for name in classes if (n := whole_number(name)) and counts[n] == 1}
    return by_number | {name: name for name in classes}


def _label(text: str, known: dict[str, str]) -> str | None:
    if only := _ONE_IN_A_LIST.fullmatch(text):
        text = "".join(only.groups(""))
    if len(text) > LONGEST_LABEL:
        raise ValueError(f"has a label of over {LONGEST_LABEL} characters")
    if _SEVERAL.fullmatch(text):
        raise ValueError(f"gives several labels ({listing([text])}), and an image may have one")
    if SHAPE.fullmatch(text):
        raise ValueError("has annotations, such as boxes, in place of a class's name")
    name = unguarded(_INVISIBLE.sub("", text)).strip()
    return known.get(name) or known.get(whole_number(name) or "", name) or None


def _drop_missing_labels(table: LabelTable, classes: Set[str]) -> None:
    """Unlabel the rows whose label means that there is none. It stays a class if it is one already,
    if a split makes it support, or if it is one of two signs."""
    labels, rows = table.labels, table.rows
    odd = {x for x in labels - classes if x in MISSING or x in _SIGNS or names.is_unlabelled(x)}
    kept = odd & {row.label for row in rows.values() if row.part == "train"}
    if labels - odd in ({"+"}, {"1"}, {"+1"}, {"1.0"}):
        kept |= odd.intersection(_SIGNS)
    blank = [file for file, row in rows.items() if row.label in odd and row.label not in kept]
    rows |= {file: rows[file]._replace(label=None) for file in blank}
    why = "is taken to mean no label, unless a column 'split' says support. These are unlabelled"
    table.warn("missing_label", f"{listing(sorted(odd - kept))} {why}", blank)
    why = "may mean no label, but was read as a class. If it is none, leave its cells empty"
    files = [file for file, row in rows.items() if row.label in kept]
    table.warn("doubtful_class", f"{listing(sorted(kept))} {why}. It labels", files)
