"""Choosing between an upload's tables, its folders and its images' names, and labelling the images.

Folders are never taken for new classes while a table that may label their images goes unused.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from hardshot.errors import listing
from hardshot.intake.entries import Entry, notices, offer, role_of
from hardshot.intake.layouts import names
from hardshot.intake.layouts.splits import Placement
from hardshot.intake.tables.columns import are_numbers, group_alike
from hardshot.intake.tables.file_names import labels_in_names
from hardshot.intake.tables.rows import LabelTable, Row, faulty_lines, part_of_table, use
from hardshot.intake.tables.sheet import refusal
from hardshot.schemas import Notice, Role
from hardshot.schemas.choices import Choice
from hardshot.schemas.uploads import FILE_NAMES, NONE

NO_TABLE = offer("Use the folders, and no table.", table=[NONE])


@dataclass
class Selection:
    entries: list[Entry]
    """As the folders place them, without the labels of folders that are no classes."""
    used: list[LabelTable]
    unused: dict[str, str]
    """By table, a sentence on why."""
    choices: list[Choice] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)

    def leave_out(self, tables: Sequence[LabelTable], why: str) -> None:
        for table in tables:
            self.used.remove(table)
            self.unused[table.file] = f"{table.file} {why}. To use it, name it as the table."
        self.choices += [use(*tables)] if tables else []


def needs_table(placement: Placement, known: Collection[str] | None) -> bool:
    support = [entry.label for entry in placement.entries if entry.role != "query"]
    return not all(support) or (known is None and len(set(support)) < 2)


def _is_good_parts(placement: Placement, normal: str | None) -> bool:
    """Whether the support's only folder is meant as a class, and does not just hold the images."""
    classes = {entry.label for entry in placement.entries if entry.role != "query"}
    if len(classes) != 1 or (name := classes.pop()) is None:
        return False
    is_in_a_split = not (placement.presumed or names.is_container(name))
    return name == normal or is_in_a_split or names.is_good(name)


def select(
    tables: list[LabelTable],
    placement: Placement,
    known: Collection[str] | None,
    named: list[str],
    normal: str | None = None,
) -> Selection:
    """`named` are the tables that the sender named, and `normal` the class of good parts."""
    needed, classes = needs_table(placement, known), frozenset(known or ())
    used = [table for table in tables if not table.fault]
    chosen = Selection(placement.entries, used, {t.file: t.fault.detail for t in tables if t.fault})
    folders = {entry.label for entry in placement.entries if entry.label}
    by_names = None if NONE in named else labels_in_names(placement.entries, classes)
    if by_names and FILE_NAMES in named:
        used.append(replace(by_names, is_named=True))
    elif by_names and not used and _labels([by_names]) != folders:
        chosen.choices.append(offer("Take the labels from the images' names.", table=[FILE_NAMES]))
    _weigh_folders(chosen, placement, known)
    faulty = sorted((table for table in tables if table.fault), key=lambda t: -len(t.about))
    _check_unused(faulty, chosen, classes, needed=needed)
    if by_names and needed and not used and not _is_good_parts(placement, normal):
        used.append(by_names)
        chosen.choices.clear()
        _weigh_folders(chosen, placement, known)
    support = {entry.file: entry.label for entry in chosen.entries if entry.role != "query"}
    learned = {r.label for f, r in _merged(used).items() if f in support or r.part == "train"}
    for table in [table for table in used if not (needed or table.is_firm)]:
        if new := _labels([table]) - classes - learned - {*support.values()}:
            chosen.leave_out([table], f"has labels that are not classes, {listing(sorted(new))}")
    chosen.choices += (choice for table in used for choice in table.choices)
    if not used and not all(entry.label for entry in chosen.entries):
        chosen.choices += (c for table in faulty if table.fault for c in table.fault.choices)
    return chosen


def label(
    chosen: Selection, placement: Placement, *, revision: bool
) -> tuple[list[Entry], list[Notice]]:
    """A row without a split takes its image's folder's, or its table's. Failing that, a labelled
    image is support, but in a revision a query. An image without a label is a query."""
    used, entries, rows = chosen.used, chosen.entries, _merged(chosen.used)
    _give_way(rows, placement)
    hints = {f: part for t in used if (part := part_of_table(t.file)) for f in t.about}
    if len(used) == 1 and not revision and not any(e.label or e.part for e in entries):
        hints = {}  # Whatever its name, there is nothing else to learn from.
    tested = {f for t in used if not names.asks_to_classify(t.file) for f in t.about} & hints.keys()
    has_class_folders = any(entry.label and entry.role == "support" for entry in entries)
    labelled, unlisted = [], []
    for entry in entries:
        row = rows.get(entry.file)
        name = (row and row.label) or entry.label
        part = (row and row.part) or entry.part or hints.get(entry.file)
        role: Role = role_of(part) if part else "query" if revision else "support"
        if not name:
            if part == "train" or not (row or part):
                unlisted.append(entry.file)
            is_astray = has_class_folders and part == "train" and row is None
            role = "support" if is_astray else "query"
        test = row.test if row and row.part else entry.test
        if test is None and not entry.part and entry.file in tested:
            test = part == "test"
        labelled.append(replace(entry, role=role, label=name, part=part, test=test))
    tables = listing([table.file if table.sources else table.how for table in used])
    why = f"These are unlabelled queries, because they have no label in {tables}"
    warnings = [*chosen.warnings, *(warning for table in used for warning in table.warnings)]
    return labelled, notices({"unlisted_file": (why, unlisted)}) + warnings


def _give_way(rows: dict[str, Row], placement: Placement) -> None:
    """Drop the splits that go against the role that the sender gave a folder. But the tables may
    divide a support folder, as they do one `train` into training and validation images."""
    for role, folder in placement.named:
        roles = {
            image.file: role_of(row.part)
            for image in folder.images
            if (row := rows.get(image.file)) and row.part
        }
        if role == "query" or role not in roles.values():
            rows |= {f: rows[f]._replace(part=None) for f, said in roles.items() if said != role}


def describe(used: list[LabelTable]) -> str:
    sources = {
        "Labels": [table.how for table in used if table.how],
        "Roles": [table.file for table in used if not table.how],
    }
    return " ".join(
        f"{what} are from {listing(each, '; ')}." for what, each in sources.items() if each
    )


def _labels(tables: Sequence[LabelTable]) -> set[str]:
    return {row.label for table in tables for row in table.rows.values() if row.label}


def _new_classes(entries: Sequence[Entry], known: Collection[str]) -> dict[str, str]:
    """By image, the new class that only its folder suggests. The folders in `support` are surely
    classes, and so are those that an index of originals lists."""
    return {
        entry.file: entry.label
        for entry in entries
        if entry.label and entry.label not in known and entry.role == "support"
        if entry.test is None and f"/support/{entry.label}/".lower() not in f"/{entry.file}".lower()
    }


def _weigh_folders(chosen: Selection, placement: Placement, known: Collection[str] | None) -> None:
    """Settle between the class folders and the tables that label their images otherwise."""
    entries, used = chosen.entries, chosen.used
    rows, labels, new = _merged(used), _labels(used), _new_classes(entries, known or ())
    folders = {entry.label for entry in entries if entry.label}
    stated = {file: row.label for file, row in rows.items() if row.label}
    pairs = {e.file: (e.label, stated[e.file]) for e in entries if e.label and e.file in stated}
    differing = {file for file, (folder, name) in pairs.items() if folder != name}
    is_named, is_firm = any(t.is_named for t in used), any(t.is_firm for t in used)
    are_no_classes = bool(labels) and (
        (len(folders) == 1 and known is None) or (placement.presumed and needs_table(placement, ()))
    )
    if placement.presumed and not (labels or is_named) and new.keys() & rows.keys():
        for table in (table for table in used if table.how):
            fault = "names the images, but gives none a label, so the folders may be no classes"
            raise refusal(table.file, fault).offering(NO_TABLE)
    if differing and not are_no_classes:
        is_renaming = group_alike(*zip(*pairs.values(), strict=True))
        says_less = are_numbers(labels) or any(e.label and e.file not in pairs for e in entries)
        if not is_firm and (differing.isdisjoint(new) or (is_renaming and says_less)):
            why = "labels images otherwise than their folders do"
            chosen.leave_out([table for table in used if table.about & differing], why)
            return
        is_whole = len(labels) > 1 and len(new.keys() & rows.keys()) * 2 > len(new) > 0
        are_no_classes = folders.isdisjoint(labels) and (is_named or is_whole)
        if are_no_classes and not is_named:
            why = f"The folders {listing(sorted(folders))} are no classes, since the labels are in"
            chosen.warnings += notices({"overruled_folders": (why, [t.file for t in used])})
            chosen.choices.append(NO_TABLE)
    if are_no_classes:
        chosen.entries = [
            e if e.part in ("val", "test") and e.label in labels else replace(e, label=None)
            for e in entries
        ]
    by_folder = {entry.file: entry.label for entry in chosen.entries}
    for table in used:
        faults = []
        for file, row in table.rows.items():
            folder = by_folder.get(file, row.label)
            if row.part == "train" and file in by_folder and not (file in stated or folder):
                faults.append(f"line {row.line} gives the support image {file} no label")
            elif folder and row.label not in (None, folder) and not table.is_named:
                faults.append(f"line {row.line} labels {file} '{row.label}', unlike its folder")
        if faults:
            raise faulty_lines(table.file, faults).offering(use(*used), *table.choices, NO_TABLE)


def _check_unused(
    faulty: list[LabelTable], chosen: Selection, known: Collection[str], *, needed: bool
) -> None:
    """Refuse to go on without a table that is named, or that may label support images which have
    no class but by their folders. Beside a table of labels, one without them is no loss."""
    covered = {file for table in chosen.used if table.how for file in table.about}
    new = _new_classes(chosen.entries, known)
    bare = {entry.file for entry in chosen.entries if entry.role != "query" and not entry.label}
    for table in faulty:
        missed = table.about - covered
        is_doubt = table.may_label and not (missed.isdisjoint(new) and missed.isdisjoint(bare))
        if table.how:
            matters = is_doubt or table.is_firm or (needed and missed)
        else:
            matters = not covered and (is_doubt or table.is_named or (needed and table.is_firm))
        if matters and (error := table.fault):
            if not (needed or table.is_named or missed.isdisjoint(new)):
                others = [why for file, why in chosen.unused.items() if file != table.file]
                error.detail = (
                    f"The classes could be the folders {listing(sorted({*new.values()}))}, or be "
                    f"in {table.file}. {listing([error.detail, *others], ' ')}"
                )
            ways = [use(*chosen.used)] if chosen.used else [NO_TABLE]
            raise error.offering(*ways, *chosen.choices)


def _merged(used: list[LabelTable]) -> dict[str, Row]:
    merged: dict[str, tuple[Row, LabelTable]] = {}
    for table in used:
        for file, row in table.rows.items():
            earlier, other = merged.setdefault(file, (row, table))
            if any(a and b and a != b for a, b in zip(earlier[1:], row[1:], strict=True)):
                error = refusal(table.file, f"and {other.file} disagree on {file}. Name one to use")
                ways = (use(*(each for each in used if each is not out)) for out in (table, other))
                raise error.offering(*ways, NO_TABLE)
            merged[file] = Row._make(a or b for a, b in zip(row, earlier, strict=True)), other
    return {file: row for file, (row, _) in merged.items()}
