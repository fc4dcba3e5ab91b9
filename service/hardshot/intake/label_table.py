"""Labelling an upload's images from its `labels.csv`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath, PureWindowsPath

from hardshot.errors import InvalidError, TooLargeError, listing
from hardshot.intake.encodings import encoding_warnings
from hardshot.intake.entries import ROLES, Entry, Upload, clean_path, notices
from hardshot.intake.spreadsheet import LabelRow, decode, has_header, read_rows
from hardshot.schemas import Role

_NAMES = ("labels.csv", "labels.tsv")
_MAX_BYTES = 4 * 10**6
_DEEPEST = 8

Placed = tuple[Role, str | None]


@dataclass(frozen=True)
class LabelTable:
    file: str
    text: str
    encoding: str


def find_table(others: Sequence[Entry], *, needed: bool) -> LabelTable | None:
    """If folders label every image, a file of that name may be something else, and is skipped."""
    named = [entry for entry in others if PurePosixPath(entry.file).name.lower() in _NAMES]
    if len(named) > 1 and needed:
        files = [entry.file for entry in named]
        detail = f"The upload has several label tables: {listing(files)}. Keep one."
        raise InvalidError("invalid_label_table", detail, files)
    if len(named) != 1:
        return None
    table = LabelTable(named[0].file, *decode(_read(named[0])))
    return table if needed or has_header(table.text) else None


def label_from_table(table: LabelTable, images: Sequence[Entry], *, revision: bool) -> Upload:
    """A row without a split takes its image's folder's. Failing that, a labelled image is support,
    but in a revision a query. An image without a label is a query."""
    if len({entry.label for entry in images} - {None}) == 1 and not revision:
        images = [replace(entry, label=None) for entry in images]  # As in train/images/.
    placed = _placed(table, images, revision=revision)
    entries = []
    for entry in images:
        role, label = placed.get(entry.file, (entry.role, entry.label))
        entries.append(replace(entry, role=role or "query", label=label))
    unlisted = [entry.file for entry in images if entry.file not in placed and not entry.label]
    why = f"These are unlabelled queries, because {table.file} does not list them"
    alike = "These have labels that differ only in letter case, and are kept as separate classes"
    found = {"unlisted_file": (why, unlisted), "similar_labels": (alike, _nearly_alike(entries))}
    return Upload(
        entries, warnings=notices(found) + encoding_warnings(table.encoding, [table.file])
    )


def _placed(table: LabelTable, images: Sequence[Entry], *, revision: bool) -> dict[str, Placed]:
    finder, faults = _Finder(images, table.file), []
    placed: dict[str, tuple[Placed, int]] = {}
    for row in read_rows(table.text, table.file, finder.knows):
        try:
            entry = finder.find(row.file)
            if entry.label and row.label not in ("", entry.label):
                raise ValueError(f"labels {entry.file} '{row.label}', unlike its folder")
            label = entry.label or row.label or None
            place = (_role(row, entry, label, revision=revision), label)
            earlier, line = placed.setdefault(entry.file, (place, row.line))
            if earlier != place:
                raise ValueError(f"says otherwise of {row.file} than line {line} does")
        except ValueError as fault:
            faults.append(f"line {row.line} {fault}")
    if faults:
        detail = f"In {table.file}, {listing(faults, '; ')}. Correct the table, and upload again."
        raise InvalidError("invalid_label_table", detail, [table.file])
    return {file: place for file, (place, _) in placed.items()}


def _read(table: Entry) -> bytes:
    content = b""
    for chunk in table.chunks():
        if len(content := content + chunk) > _MAX_BYTES:
            detail = f"{table.file} may be {_MAX_BYTES // 10**6} MB at most. Remove other columns."
            raise TooLargeError("body_too_large", detail, [table.file])
    return content


def _role(row: LabelRow, entry: Entry, label: str | None, *, revision: bool) -> Role:
    if row.split and row.split.lower() not in ROLES:
        raise ValueError(f"has the split '{row.split}', which is neither support nor query")
    role = ROLES.get(row.split.lower()) or entry.role
    if role == "support" and not label:
        raise ValueError(f"gives the support image {row.file} no label")
    return role or ("support" if label and not revision else "query")


def _nearly_alike(entries: Sequence[Entry]) -> list[str]:
    """The files of each spelling but a label's commonest."""
    spellings: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for entry in entries:
        if entry.label:
            spellings[entry.label.casefold()][entry.label].append(entry.file)
    rarer = (sorted(each.values(), key=len)[:-1] for each in spellings.values())
    return [file for groups in rarer for files in groups for file in files]


class _Finder:
    """Finds the image that a cell means: by its path from the table, or else by the longest end
    that the two have in common, in any letter case and with or without the suffix."""

    def __init__(self, images: Sequence[Entry], table: str) -> None:
        self._folder = table.removesuffix(PurePosixPath(table).name)
        self._by_path = {entry.file: entry for entry in images}
        self._by_end: dict[str, list[Entry]] = defaultdict(list)
        for entry in images:
            path = entry.file.casefold()
            for end in {*_ends(path), *_ends(path.removesuffix(PurePosixPath(path).suffix))}:
                self._by_end[end].append(entry)

    def knows(self, cell: str) -> bool:
        return _ends(clean_path(cell).casefold())[-1] in self._by_end

    def find(self, cell: str) -> Entry:
        path = clean_path(cell)
        if exact := self._by_path.get(self._folder + path):
            return exact
        end = next((end for end in _ends(path.casefold()) if end in self._by_end), None)
        if end is None:
            raise ValueError(
                f"names {cell}, which is not in the upload" if cell else "names no file"
            )
        found, *others = self._by_end[end]
        if others:
            raise ValueError(f"names {cell}, which could be {found.file} or {others[0].file}")
        # An absolute path says nothing about the upload's folders, but a relative one does.
        is_relative = "/" in path and not PureWindowsPath(cell).anchor
        if is_relative and "/" not in end and "/" in found.file.removeprefix(self._folder):
            raise ValueError(f"names {cell}, but the upload only has {found.file}")
        return found


def _ends(path: str) -> list[str]:
    """The longest first."""
    parts = path.split("/")[-_DEEPEST:]
    return ["/".join(parts[start:]) for start in range(len(parts))]
