"""From a tree of files to a layout: by its folders, by its tables, and as its sender says."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from posixpath import basename

from pydantic import ValidationError

from hardshot.errors import InvalidError, ServiceError, counted, listing
from hardshot.intake.entries import Entry, Tree, check_names, is_archive, offer, suffix
from hardshot.intake.layouts import doubts, names
from hardshot.intake.layouts.folders import Folder
from hardshot.intake.layouts.layout import Layout, Purpose
from hardshot.intake.layouts.originals import INDEX_FILE, read_originals
from hardshot.intake.layouts.placing import place
from hardshot.intake.layouts.readings import ways_out
from hardshot.intake.tables.labelling import NO_TABLE, Labelling, needs_table
from hardshot.intake.tables.matching import Finder
from hardshot.intake.tables.rows import LabelTable
from hardshot.intake.tables.search import parsed, search
from hardshot.intake.tables.sheet import Budget, Reader
from hardshot.intake.tables.sources import find_sources
from hardshot.schemas import Notice
from hardshot.schemas.bounds import LONGEST_FILE_NAME, LONGEST_TEXT, first_files, shortened
from hardshot.schemas.choices import Choice, Table
from hardshot.schemas.uploads import UploadOptions

_FEWEST_TRIALS = 2
_MOST_TRIALS = 16
_STEPS_OF_TRIALS = 8 * 10**6  # As a `Budget` counts them.
_STEPS_AN_IMAGE = 100
_LONGEST_CHOICE = 4_000  # It must fit in a URL.
_LONGEST_DESCRIPTION = 500
_CHARACTERS_OF_FOLDERS = 16_000
_TABLES_SHOWN = 30
_NO_CLASSES = (names.is_annotations, names.is_masks, names.is_unlabelled, names.plain_part)
_PACKED = (".parquet", ".arrow", ".tfrecord", ".tfrec", ".npz", ".pkl")


def arrange(tree: Tree, purpose: Purpose, options: UploadOptions, budget: Budget) -> Layout:
    """Give each file a role and a label. Any other reading that it offers has been tried."""
    check_names(tree.images)
    reader = Reader(Finder(image.file for image in tree.images), options, budget)
    arranger = _Arranger(tree, purpose, reader)
    with parsed(arranger.sources, reader):
        try:
            found = arranger.read(options)
        except ServiceError as error:
            arranger.explain(error, ())
            raise
        arranger.explain(found, found.entries)
    return replace(found, entries=arranger.index.named(found.entries))


class _Arranger:
    def __init__(self, tree: Tree, purpose: Purpose, reader: Reader) -> None:
        self.tree, self.purpose, self.reader = tree, purpose, reader
        self.top, self.tables = Folder("", tree.images), list[LabelTable]()
        self.index = read_originals([e for e in tree.others if basename(e.file) == INDEX_FILE])
        self.others = [entry for entry in tree.others if basename(entry.file) != INDEX_FILE]
        self.sources = find_sources(tree.images, self.others)

    def read(self, options: UploadOptions) -> Layout:
        by_folders = partial(place, self.top, self.index, self.purpose, options)
        found, known = by_folders(has_tables=bool(self.sources)), self.purpose.classes
        reader = replace(self.reader, options=options, classes=found.labels().union(known or ()))
        placed, may_guess = {e.file: e for e in found.entries}, needs_table(found, known)
        self.tables = search(self.sources, replace(reader, placed=placed, may_guess=may_guess))
        if self.sources and not any(table.about for table in self.tables):
            found = by_folders(has_tables=False)  # Folders are read otherwise beside a table.
        used = Labelling(found, self.tables, known).apply(options.table, self.purpose.normal)
        if not used:
            doubts.of_folders(self.top, found, known or ())
            found.class_folders = self._empty_classes(found)
        doubts.of_labels(found)

        unused = {table.file: table.fault.detail for table in self.tables if table.fault}
        why = f"Not every table was used. {listing(list(unused.values()), ' ')}" if unused else ""
        if unused:
            found.warnings.append(Notice(code="unused_table", message=why, files=list(unused)))
        read = {file.partition("#")[0] for table in self.tables for file in table.parts}
        read.update(e.file for table in self.tables if table.source for e in table.source.entries)
        found.skipped = [entry.file for entry in self.others if entry.file not in read]
        found.warnings[:0], found.advice = self.tree.warnings, self._advice(found, used)
        found.description = shortened(found.description.strip(), LONGEST_TEXT)
        try:
            self.purpose.check(found)
        except InvalidError as error:
            error.detail = f"{error.detail} {why}".strip()
            error.offering(*found.choices, *ways_out(self.top, found))
            raise
        return found

    def explain(self, outcome: Layout | ServiceError, placed: Sequence[Entry]) -> None:
        """Add what the sender could name to have the upload read otherwise."""
        paths = [folder.path for folder in self.top.walk() if folder.prefix]
        outcome.folders = sorted(first_files(paths, _CHARACTERS_OF_FOLDERS))
        outcome.tables = [
            Table(file=shortened(t.file, LONGEST_FILE_NAME), columns=t.columns, used=t.is_used)
            for t in sorted(self.tables, key=lambda table: not table.is_used)[:_TABLES_SHOWN]
        ]
        outcome.choices = self._working(outcome.choices, placed)

    def _working(self, choices: Iterable[Choice], present: Sequence[Entry]) -> list[Choice]:
        """The choices that give readings of their own, each with all its parameters and the classes
        that it gives. One that leads to further choices is replaced by those."""
        options, work = self.reader.options, _STEPS_AN_IMAGE * (len(self.top.images) + 1)
        work += sum(sheet.work for source in self.sources for sheet in source.sheets)
        trials = min(max(_STEPS_OF_TRIALS // work, _FEWEST_TRIALS), _MOST_TRIALS)
        found, waiting = list[Choice](), deque(("", choice, options) for choice in choices)
        seen, readings = [options], {_meaning(present)}
        while waiting and len(seen) <= trials:
            before, choice, given = waiting.popleft()
            try:
                tried = UploadOptions.model_validate(given.parameters() | choice.parameters)
                if tried in seen or len(str(tried.parameters())) > _LONGEST_CHOICE:
                    continue
                seen.append(tried)
                placed = self.read(tried).entries
            except ValidationError:
                continue
            except ServiceError as error:
                if not before and error.code in ("ambiguous_layout", "invalid_label_table"):
                    further = (each for each in error.choices if each != NO_TABLE)
                    waiting += ((choice.description, each, tried) for each in further)
                continue
            if _meaning(placed) not in readings or choice == NO_TABLE:
                readings.add(_meaning(placed))
                said = f"{before} {choice.description} {self._outcome(placed)}".strip()
                found.append(offer(shortened(said, _LONGEST_DESCRIPTION), **tried.parameters()))
        return found

    def _outcome(self, placed: Sequence[Entry]) -> str:
        classes = listing(sorted({entry.label for entry in placed if entry.label})) or "none"
        lost = len(self.top.images) - len(placed)
        return f"Classes: {classes}." + (f" Left out: {counted(lost, 'image')}." if lost else "")

    def _empty_classes(self, found: Layout) -> frozenset[str]:
        """The folders beside the classes that have no image at all."""
        holders = {folder.prefix for folder in found.support}
        listed = (path.removesuffix("/").rpartition("/") for path in self.tree.folders)
        inner = {name for parent, slash, name in listed if parent + slash in holders}
        full = {name for folder in self.top.walk() for name in folder.children} | found.labels()
        return frozenset(n for n in inner - full if not any(is_it(n) for is_it in _NO_CLASSES))

    def _advice(self, found: Layout, used: list[LabelTable]) -> str:
        """Why no classes were found, if that is known, or else how to lay out an upload."""
        labels, files = found.labels(), [entry.file for entry in self.others]
        packed = [f for f in files if suffix(f) in _PACKED and not found.entries]
        if len(labels) < 2 and (packed := [*filter(is_archive, files), *packed]):
            return (
                "Other archives, and images that are packed inside other files, are not opened: "
                f"{listing(packed)}. Unpack them, and send their class folders in one archive."
            )
        if len(labels) < 2 and (tables := listing([table.file for table in used])):
            return f"The labels were taken from {tables}. Give each labelled image one class."
        if len(found.entries) > 1 and not labels:
            return (
                "Nothing gives these images a class. Put each class in a folder of its own, or add "
                "a table such as labels.csv with the columns file and label."
            )
        return self.purpose.advice


def _meaning(placed: Sequence[Entry]) -> int:
    return hash(frozenset((entry.file, entry.role, entry.label) for entry in placed))
