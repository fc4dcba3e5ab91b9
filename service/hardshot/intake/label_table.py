"""Labelling an upload's images from its `labels.csv`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from hardshot.core.errors import InvalidError, TooLargeError, listing
from hardshot.intake.entries import ROLES, Entry, Upload, clean_path, notices
from hardshot.intake.spreadsheet import Row, decode, read_rows
from hardshot.schemas import Role

_NAMES = ("labels.csv", "labels.tsv")
_MAX_BYTES = 4 * 10**6
_SPLITS: dict[str, Role] = ROLES | {
    "training": "support",
    "testing": "query",
    "queries": "query",
}

Placed = tuple[Role, str | None]


def find_table(others: Sequence[Entry]) -> Entry | None:
    named = [entry for entry in others if PurePosixPath(entry.file).name.lower() in _NAMES]
    if len(named) > 1:
        files = [entry.file for entry in named]
        detail = f"The upload has several label tables: {listing(files)}. Keep one."
        raise InvalidError("invalid_label_table", detail, files)
    return named[0] if named else None


def label_from_table(table: Entry, images: Sequence[Entry], *, revision: bool) -> Upload:
    """A row without a split takes its image's folder's. Failing that, a labelled image is support,
    but in a revision a query. An image without a label is a query."""
    (text, guessed), finder = decode(_read(table), table.file), _Finder(images, table.file)
    placed: dict[str, tuple[Placed, int]] = {}
    faults = []
    for row in read_rows(text, table.file, finder.knows):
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

    entries = []
    for entry in images:
        role, label = placed[entry.file][0] if entry.file in placed else (entry.role, entry.label)
        entries.append(replace(entry, role=role or "query", label=label))
    unlisted = [entry.file for entry in images if entry.file not in placed and not entry.label]
    why = f"These are unlabelled queries, because {table.file} does not list them"
    alike = "These have labels that differ only in letter case, and are kept as separate classes"
    found = {"unlisted_file": (why, unlisted), "similar_labels": (alike, _nearly_alike(entries))}
    if guessed:
        doubt = f"Read as {guessed}. If the class names look wrong, save this in UTF-8"
        found["guessed_encoding"] = (doubt, [table.file])
    return Upload(entries, warnings=notices(found))


def _read(table: Entry) -> bytes:
    content = b""
    for chunk in table.chunks():
        if len(content := content + chunk) > _MAX_BYTES:
            detail = f"{table.file} may be {_MAX_BYTES // 10**6} MB at most. Remove other columns."
            raise TooLargeError("body_too_large", detail, [table.file])
    return content


def _role(row: Row, entry: Entry, label: str | None, *, revision: bool) -> Role:
    if row.split and row.split.lower() not in _SPLITS:
        raise ValueError(f"has the split '{row.split}', which is neither support nor query")
    role = _SPLITS.get(row.split.lower()) or entry.role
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
    """Finds the image that a cell means: by its path from the table, by an end that the two have
    in common, and then in any letter case or without its suffix."""

    def __init__(self, images: Sequence[Entry], table: str) -> None:
        self._folder = table.removesuffix(PurePosixPath(table).name)
        self._by_name: dict[str, list[Entry]] = defaultdict(list)
        for entry in images:
            name = PurePosixPath(entry.file.casefold())
            for spelling in {name.name, name.stem}:
                self._by_name[spelling].append(entry)
        self._by_path = {entry.file: entry for entry in images}

    def knows(self, cell: str) -> bool:
        return clean_path(cell).casefold().rpartition("/")[2] in self._by_name

    def find(self, cell: str) -> Entry:
        path = clean_path(cell)
        if exact := self._by_path.get(self._folder + path):
            return exact
        *folders, name = path.casefold().split("/")
        matches = self._by_name.get(name, [])
        for depth, folder in enumerate(reversed(folders), 2):
            if len(matches) > 1:
                matches = [e for e in matches if e.file.casefold().split("/")[-depth:][0] == folder]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise ValueError(f"names {cell}, which could be {matches[0].file} or {matches[1].file}")
        raise ValueError(f"names {cell}, which is not in the upload" if cell else "names no file")
