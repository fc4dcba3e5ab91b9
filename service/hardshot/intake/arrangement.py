"""From a tree of files to an upload: by its folders, by its tables, and as its sender says."""

from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from pydantic import ValidationError

from hardshot.errors import InvalidError, ServiceError, listing
from hardshot.intake.entries import Entry, Layout, Tree, Upload, check_names, notices, offer, sift
from hardshot.intake.layouts import dead_ends, doubts, names
from hardshot.intake.layouts.folders import Folder
from hardshot.intake.layouts.masks import find_masks
from hardshot.intake.layouts.named import find_folders, own_images, place_named
from hardshot.intake.layouts.originals import INDEX_FILE, Originals, is_index, read_originals
from hardshot.intake.layouts.rules import Context, place
from hardshot.intake.layouts.splits import Placement
from hardshot.intake.tables import formats, labelling, search
from hardshot.intake.tables.columns import Reader
from hardshot.intake.tables.matching import Finder
from hardshot.intake.tables.rows import LabelTable
from hardshot.intake.tables.sheet import TableLimits
from hardshot.schemas import Notice
from hardshot.schemas.bounds import LONGEST_FILE_NAME, LONGEST_TEXT, first_files, shortened
from hardshot.schemas.choices import Choice, Table
from hardshot.schemas.uploads import UploadOptions

_FEWEST_TRIALS = 2
_MOST_TRIALS = 16
_BYTES_OF_TRIALS = 8 * 10**6
_BYTES_AN_IMAGE = 100  # Of a table that takes as long to read as one image takes to place.
_LONGEST_CHOICE = 4_000  # It must fit in a URL.
_LONGEST_DESCRIPTION = 500
_CHARACTERS_OF_FOLDERS = 16_000
_TABLES_SHOWN = 30
_NO_CLASSES = (names.is_annotations, names.is_masks, names.is_unlabelled, names.plain_part)


@dataclass(frozen=True)
class Purpose:
    """What the upload is for."""

    check: Callable[[Upload], None]
    """Refuses a reading that would not do, before any image is unpacked."""
    advice: str
    """How to lay it out."""
    classes: Collection[str] | None = None
    """The classes of the episode or classifier that the upload is added to, if any."""
    is_dataset: bool = False
    table_limits: TableLimits = field(default_factory=TableLimits)
    normal: str | None = None


def arrange(tree: Tree, purpose: Purpose, options: UploadOptions) -> Upload:
    """Give each file a role and a label. Any other reading that it offers has been tried."""
    images, others = sift(tree.files)
    check_names(images)
    originals = read_originals(list(filter(is_index, others)))
    others = [entry for entry in others if not is_index(entry)]
    arranger = _Arranger(tree, Folder("", images), others, purpose, originals)
    try:
        upload = arranger.read(options)
    except ServiceError as error:
        error.folders, error.tables = arranger.folders(), arranger.tables
        error.choices = arranger.working(error.choices, options)
        raise
    layout = replace(upload.layout, folders=arranger.folders(), tables=arranger.tables)
    layout = replace(layout, choices=arranger.working(layout.choices, options))
    return replace(upload, entries=originals.named(upload.entries), layout=layout)


@dataclass
class _Arranger:
    tree: Tree
    top: Folder
    others: list[Entry]
    purpose: Purpose
    originals: Originals
    tables: list[Table] = field(default_factory=list)
    """The label tables that the last reading found."""

    def __post_init__(self) -> None:
        self._finder = Finder(image.file for image in self.top.images)
        self._sources = formats.sources(self.top.images, self.others)

    def folders(self) -> list[str]:
        paths = [folder.path for folder in self.top.walk() if folder.prefix]
        return sorted(first_files(paths, _CHARACTERS_OF_FOLDERS))

    def read(self, options: UploadOptions) -> Upload:
        placement, masks, found = self._survey(options)
        selection = labelling.select(
            found, placement, self.purpose.classes, options.table, self.purpose.normal
        )
        self._show(found, selection.used)
        upload = self._labelled(placement, selection, options)
        skipped = {
            "skipped_mask": ("Skipped what look like segmentation masks", masks),
            "unused_folder": ("Skipped images that are in no named folder", placement.left_out),
        }
        warnings = notices({k: (why, [e.file for e in each]) for k, (why, each) in skipped.items()})
        why = f"Not every table was used. {listing(list(selection.unused.values()), ' ')}"
        notice = Notice(code="unused_table", message=why, files=list(selection.unused))
        unused = [notice] if selection.unused else []
        sources = {file for table in found for file in table.sources}
        cause = dead_ends.cause(upload.entries, self.others, [t.file for t in selection.used])
        upload = replace(
            upload,
            skipped=[entry.file for entry in self.others if entry.file not in sources],
            warnings=[*self.tree.warnings, *warnings, *upload.warnings, *unused],
            advice=cause or self.purpose.advice,
        )
        try:
            self.purpose.check(upload)
        except InvalidError as error:
            error.detail += "".join(f" {warning.message}" for warning in unused)
            readings = dead_ends.other_readings(self.top.without(masks), placement, error.code)
            error.choices = [*selection.choices, *readings]
            raise
        return upload

    def working(self, choices: Sequence[Choice], options: UploadOptions) -> list[Choice]:
        """The choices that work, each with all its parameters. One that leads to further choices is
        replaced by those."""
        size = sum(source.cost for source in self._sources) + _BYTES_AN_IMAGE * len(self.top.images)
        found, waiting = list[Choice](), deque(("", choice, options) for choice in choices)
        seen, trial = [options], replace(self)
        for _ in range(max(_FEWEST_TRIALS, min(_MOST_TRIALS, _BYTES_OF_TRIALS // (size + 1)))):
            if not waiting:
                break
            before, choice, given = waiting.popleft()
            description = shortened(f"{before} {choice.description}".strip(), _LONGEST_DESCRIPTION)
            try:
                tried = UploadOptions.model_validate(given.parameters() | choice.parameters)
                if tried in seen or len(str(tried.parameters())) > _LONGEST_CHOICE:
                    continue
                seen.append(tried)
                trial.read(tried)
                if any(description == earlier.description for earlier in found):
                    description += f" ({_in_words(choice)})"
                found.append(offer(description, **tried.parameters()))
            except ValidationError:
                continue
            except ServiceError as error:
                if not before and error.code in ("ambiguous_layout", "invalid_label_table"):
                    further = (each for each in error.choices if each != labelling.NO_TABLE)
                    waiting += ((description, each, tried) for each in further)
        return found

    def _survey(self, options: UploadOptions) -> tuple[Placement, list[Entry], list[LabelTable]]:
        """Folders are read otherwise beside a table, so without one they are read again."""
        placement, masks = self._place(options, has_tables=bool(self._sources))
        reader = Reader(
            self._finder,
            options,
            self.purpose.table_limits,
            {entry.file: entry for entry in placement.entries},
            may_guess=labelling.needs_table(placement, self.purpose.classes),
            classes=frozenset(
                [*(self.purpose.classes or ()), *(e.label for e in placement.entries if e.label)]
            ),
        )
        found = search.search(self._sources, reader)
        self._show(found, [])
        if self._sources and not any(table.about for table in found):
            placement, masks = self._place(options, has_tables=False)
        return placement, masks, found

    def _place(self, options: UploadOptions, *, has_tables: bool) -> tuple[Placement, list[Entry]]:
        context = Context(self.purpose.classes, has_tables, self.purpose.is_dataset)
        support, queries = (find_folders(self.top, p) for p in (options.support, options.query))
        named = [*support, *queries]
        wanted = tuple(folder.prefix for folder in named if names.is_masks(folder.name))
        indexed = self.originals.place(self.top.images)
        masks = [i for i in find_masks(self.top.without(indexed)) if not i.file.startswith(wanted)]
        top = self.top.without(masks)
        if not named:
            return self._beside(indexed, top.without(indexed), context), masks
        own = own_images(named, top.images)
        support, queries = ([own[f.prefix] for f in folders] for folders in (support, queries))
        rest = top.without([image for folder in own.values() for image in folder.images])
        placement = place_named(support, queries, rest, context)
        return replace(placement, entries=self.originals.labelled(placement.entries)), masks

    def _beside(self, indexed: list[Entry], rest: Folder, context: Context) -> Placement:
        """The rules read what no index of originals lists, such as queries that were added."""
        found = place(rest, context)
        if not indexed:
            return found
        entries = [*indexed, *self.originals.labelled(found.entries)]
        description = f"The classes are those that {INDEX_FILE} lists. {found.description}".strip()
        return replace(found, entries=entries, description=description, presumed=False)

    def _labelled(
        self, placement: Placement, selection: labelling.Selection, options: UploadOptions
    ) -> Upload:
        known, choices = self.purpose.classes, selection.choices
        entries, description, empty = placement.entries, placement.description, frozenset[str]()
        if used := selection.used:
            entries, warnings = labelling.label(selection, placement, revision=known is not None)
            is_moot = any(t.how for t in used) and placement.presumed and not options.support
            description = f"{'' if is_moot else description} {labelling.describe(used)}".strip()
        else:
            stated = set(self.originals.classes.values())
            doubtful = replace(placement, entries=[e for e in entries if e.label not in stated])
            warnings, suggested = doubts.of_folders(self.top, doubtful, known, options)
            choices, empty = choices + suggested, self._empty_classes(placement)
        layout = Layout(shortened(description, LONGEST_TEXT), choices=choices)
        warnings += doubts.similar_labels(entries) + doubts.combined_labels(entries)
        return Upload(entries, empty, warnings=warnings, layout=layout)

    def _empty_classes(self, placement: Placement) -> frozenset[str]:
        """The folders beside the classes that have no image at all."""
        holders = {folder.prefix for folder in placement.support}
        listed = (path.removesuffix("/").rpartition("/") for path in self.tree.folders)
        inner = {name for parent, slash, name in listed if parent + slash in holders}
        full = {name for folder in self.top.walk() for name in folder.children}
        empty = inner - full - {entry.label for entry in placement.entries}
        return frozenset(name for name in empty if not any(is_it(name) for is_it in _NO_CLASSES))

    def _show(self, found: list[LabelTable], used: list[LabelTable]) -> None:
        self.tables = [
            Table(file=shortened(t.file, LONGEST_FILE_NAME), columns=t.columns, used=t in used)
            for t in sorted(found, key=lambda table: table not in used)[:_TABLES_SHOWN]
        ]


def _in_words(choice: Choice) -> str:
    """A choice's values, which tell it from another of the same description."""
    values = ([each] if isinstance(each, str) else each for each in choice.parameters.values())
    return shortened("; ".join(map(listing, values)), _LONGEST_DESCRIPTION)
