"""What one table says of each image."""

import functools
import re
import sys
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from hardshot.errors import InvalidError, ServiceError, listing
from hardshot.intake.entries import clean_name, notices, offer, stem
from hardshot.intake.layouts import names
from hardshot.intake.tables import columns
from hardshot.intake.tables.columns import MISSING, Headed, Reader, cell
from hardshot.intake.tables.matching import NotThereError, whole_number
from hardshot.intake.tables.sheet import refusal
from hardshot.schemas import Notice
from hardshot.schemas.choices import Choice
from hardshot.schemas.uploads import NONE
from hardshot_models.spec.card import Part

# The apostrophe that our own export puts before what looks like a formula.
_FORMULA_GUARD = re.compile(r"""(^|;)'(?=[\s"]*[=+@-])""")
# Lists and records, as JSON and as pandas write them into a cell.
_ONE_IN_A_LIST = re.compile(r"""\[(?:'([^']+)'|"([^"]+)")\]""")
_SEVERAL = re.compile(r"""(\{"choices": ?)?\[["'].*["'], ?["'].*["']\]\}?|\[\d+(, \d+)+\]""")
_UNIT = re.compile(r"\[.*\]|\(.*\)")
_INVISIBLE = re.compile("[\u061c\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_SIGNS = ("-", "--", "\u2013", "\u2014", "-1", "-1.0")
"""These may mean no label, or be one of two classes."""
_LONGEST_LABEL = 1024


class Row(NamedTuple):
    line: int
    label: str | None
    part: Part | None
    test: bool = False
    """Whether its split is a test set, as opposed to support, validation or queries."""


@dataclass(eq=False)
class LabelTable:
    """A table, as far as it could be read. One with a `fault` labels nothing."""

    file: str
    sources: list[str]
    """The upload's files that it was read from."""
    is_named: bool = False
    """By the sender."""
    about: set[str] = field(default_factory=set)
    """The images that it names."""
    fault: ServiceError | None = None
    columns: list[str] = field(default_factory=list)
    rows: dict[str, Row] = field(default_factory=dict)
    """By the image's name."""
    how: str = ""
    """A description of where its labels are. Empty if it gives none."""
    warnings: list[Notice] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
    """The other readings that its warnings suggest."""
    may_label: bool = True
    """False for a mere list, such as one of checksums."""

    @property
    def is_firm(self) -> bool:
        """Whether it is surely meant to be used."""
        return self.is_named or self.file.rpartition("/")[2].lower() in ("labels.csv", "labels.tsv")


def use(*tables: LabelTable) -> Choice:
    files = [table.file for table in tables]
    return offer(f"Take the labels from {listing(files)}.", table=files)


def faulty_lines(file: str, faults: list[str]) -> InvalidError:
    detail = f"In {file}, {listing(faults, '; ')}. Correct the table, and upload again."
    return InvalidError("invalid_label_table", detail, [file])


def read_rows(found: LabelTable, table: Headed, file_at: int, reader: Reader) -> None:
    """Fill in the rows and warnings of `found`."""
    name, header, options = found.file, table.header, reader.options
    label_at, rivals, is_guess = columns.label_columns(table, file_at, reader)
    role_at = columns.role_column(table, {file_at, *label_at}, options)
    how = "its one-hot columns" if label_at[1:] else "".join(f"'{table.name(n)}'" for n in label_at)
    classes = table.classes(label_at)
    found.how = how and f"{name}, by {how}"
    faults, missing, known = list[str](), list[str](), _by_number(reader.classes)
    for line, cells in table.rows():
        if any(cells[len(header) :]):
            raise refusal(name, f"has more cells than headers in line {line}. Quote its names")
        used = named, split, *_ = [cell(cells, at) for at in (file_at, role_at, *label_at[:1])]
        if any("\n" in text or "\r" in text for text in used):
            raise refusal(name, f"has a line break in line {line}. Check its quotation marks")
        # A header may go on in a second row, with merged cells or with units.
        is_header = named == header[file_at] != "" or _UNIT.fullmatch(named)
        if not any(used) or (is_header and not reader.finder.knows(named)):
            continue
        try:
            part = _part(split, cell(header, role_at))
            file, label = find(table, named, reader, part), _label(cells, classes)
            label = label if label in reader.classes else known.get(whole_number(label), label)
            test = part == "test" and not names.asks_to_classify(f"{split} {cell(header, role_at)}")
            earlier = found.rows.setdefault(file, row := Row(line, label or None, part, test))
            if earlier[1:] != row[1:]:
                raise ValueError(f"says otherwise of {named} than line {earlier.line} does")
        except ValueError as error:
            fault = f"line {line} {error}"
            if isinstance(error, NotThereError):
                missing.append(fault)
            if not (isinstance(error, NotThereError) and options.skip_missing):
                faults.append(fault)
    if faults:
        text = f"Go on without the rows whose images are not in the upload ({len(missing)})."
        no_roles = offer("Take no roles from the table.", role_column=NONE)
        way_on = offer(text, skip_missing="true") if missing else no_roles
        raise faulty_lines(name, faults).offering(way_on)
    others = [table.name(at) for at in rivals if at != role_at]
    is_roleless = role_at is None and options.role_column != NONE
    odd = [table.name(at) for at in columns.like_roles(table, {file_at, *label_at})[:is_roleless]]
    doubts = {
        "guessed_column": (
            f"The labels were taken from {how}, "
            + (f"but could be in {listing(others)}" if others else "though no header says so")
            + ". To use another column, name it as label_column. They are in",
            [name] * bool(others or is_guess),
        ),
        "unused_column": (
            f"The column '{listing(odd)}' may be a split, but sets no roles. To have it do so, "
            "name it as role_column, with support or query in its cells. It is in",
            [name] * len(odd),
        ),
        "missing_file": (
            f"Skipped rows, since {listing(missing, '; ')}, in",
            [name] * bool(missing),
        ),
    }
    found.warnings = _drop_missing_labels(found.rows, reader.classes) + notices(doubts)
    found.warnings += table.sheet.encoding.warnings([name])
    found.choices = [offer(f"The roles are in '{each}'.", role_column=each) for each in odd]
    found.choices += map(columns.labels_in, others)


def find(table: Headed, text: str, reader: Reader, part: Part | None = None) -> str:
    """The image that a cell names. Among namesakes, it prefers the one in the table's own split."""
    folder = table.sheet.file[: table.sheet.file.rfind("/") + 1]
    wanted = part or part_of_table(table.sheet.file) or "train"
    return reader.finder.find(
        _plain(text), folder, lambda f: f in reader.placed and reader.placed[f].part == wanted
    )


@functools.lru_cache(maxsize=256)
def part_of_table(file: str) -> Part | None:
    """The split that a table's name states, as in `train.csv` or a sheet named Test."""
    name, _, sheet = file.rpartition("/")[2].partition("#")
    for said in (sheet, stem(name)):
        if len(parts := {names.plain_part(word) for word in names.words(said)} - {None}) == 1:
            return parts.pop()
    return None


def _by_number(classes: frozenset[str]) -> dict[str | None, str]:
    """pandas writes the class 7 as 7.0, and Excel the class 007 as 7."""
    counts = Counter(map(whole_number, classes))
    return {n: c for c in classes if (n := whole_number(c)) and counts[n] == 1}


def _drop_missing_labels(rows: dict[str, Row], classes: frozenset[str]) -> list[Notice]:
    """Unlabel the rows whose label means that there is none. It stays a class if it is one already,
    if a split makes it support, or if it is one of two signs."""
    labels = {row.label for row in rows.values() if row.label}
    odd = {x for x in labels - classes if x in MISSING or x in _SIGNS or names.is_unlabelled(x)}
    kept = odd & {row.label for row in rows.values() if row.part == "train"}
    if labels - odd in ({"+"}, {"1"}, {"+1"}, {"1.0"}):
        kept |= odd.intersection(_SIGNS)
    blank = [file for file, row in rows.items() if row.label in odd and row.label not in kept]
    rows |= {file: rows[file]._replace(label=None) for file in blank}
    found = {
        "missing_label": (
            f"{listing(sorted(odd - kept))} is taken to mean no label, unless a column 'split' "
            "says support. These are unlabelled",
            blank,
        ),
        "doubtful_class": (
            f"{listing(sorted(kept))} may mean no label, but was read as a class. If it is none, "
            "leave its cells empty. It labels",
            [file for file, row in rows.items() if row.label in kept],
        ),
    }
    return notices(found)


def _part(text: str, header: str) -> Part | None:
    is_set = columns.is_set(text) if text else None
    if is_set is not None and (flagged := columns.flagged_part(header)):
        return flagged if is_set else "test" if flagged == "train" else "train"
    if not (part := names.plain_part(text)) and text.lower() not in columns.NO_SPLIT:
        raise ValueError(f"has the split '{text}', which is neither support nor query")
    return part


def _label(cells: list[str], classes: dict[int, str]) -> str:
    """`classes` has the one column of labels, or else the one-hot columns."""
    if len(classes) == 1:
        found = [cell(cells, *classes)]
        if only := _ONE_IN_A_LIST.fullmatch(found[0]):
            found = ["".join(only.groups(""))]
    else:
        bits = {name: columns.is_set(cell(cells, at)) for at, name in classes.items()}
        if None in bits.values():
            raise ValueError("has something other than 0 or 1 under a class")
        found = [name for name, bit in bits.items() if bit] or [""]
    if len(found[0]) > _LONGEST_LABEL:
        raise ValueError(f"has a label of over {_LONGEST_LABEL} characters")
    if len(found) > 1 or _SEVERAL.fullmatch(found[0]):
        raise ValueError(f"gives several labels ({listing(found)}), and an image may have one")
    if columns.is_shape(found[0]):
        raise ValueError("has annotations, such as boxes, in place of a class's name")
    # One copy for all of a class's rows.
    return sys.intern(_plain(_INVISIBLE.sub("", found[0])).strip())


def _plain(text: str) -> str:
    return clean_name(_FORMULA_GUARD.sub(r"\1", text))
