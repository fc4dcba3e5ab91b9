"""Finding the image that a table's cell means."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import PureWindowsPath
from posixpath import basename
from urllib.parse import unquote

from hardshot.intake.entries import clean_name, clean_path, stem

_DEEPEST = 8
_MOST_NAMESAKES = 20
_ENOUGH_MENTIONS = 20
_WORD = re.compile(r"[\w.-]+")
_URL = re.compile(r"[a-z][a-z0-9+]+://|/data/(upload|local-files)/", re.IGNORECASE)
_LABEL_STUDIO_PREFIX = re.compile(r"^[0-9a-f]{8}-")
# The apostrophe that our own export puts before what looks like a formula.
_FORMULA_GUARD = re.compile(r"""(?<![^;])'(?=[\s"]*[=+@-])""")
_NUMBER = re.compile(r"0*([1-9][0-9]*|0)(\.0)?")


class NotThereError(ValueError):
    pass


class Finder:
    """Finds the image that a cell names: by its path from the table, or else by the longest common
    ending, ignoring letter case and suffix. Failing that, it tries the ways that tools change a
    name."""

    def __init__(self, files: Iterable[str]) -> None:
        self._files = dict.fromkeys(files)
        self._by_end: dict[int, dict[str, list[str]]] = {}
        self._last_words = {word for file in self._files for word in _WORD.findall(file)[-1:]}

    def namesakes(self, cell: str) -> Sequence[str]:
        """The images that a cell may name, whatever their folders."""
        name, (exact, loose) = basename(_path(cell)).casefold(), self._indexes
        found = exact.get(name) or exact.get(_LABEL_STUDIO_PREFIX.sub("", name))
        return (found or loose.get(_loosely(name), ())) if cell else ()

    def is_named_in(self, head: bytes) -> bool:
        """Whether the start of a file, of whatever format, has the names of many of the images."""
        found = self._last_words.intersection(_WORD.findall(head.decode(errors="replace")))
        return len(found) >= min(_ENOUGH_MENTIONS, max(len(self._last_words) / 2, 2))

    def find(self, cell: str, folder: str = "", *preferences: Callable[[str], bool]) -> str:
        """The file that a cell names. Among several, it takes those in the table's own `folder`,
        and then those that meet each of the `preferences`."""
        path = _path(cell)
        if (exact := folder + path) in self._files:
            return exact
        if not cell:
            raise ValueError("names no file")
        if not (found := self.namesakes(cell)):
            raise NotThereError(f"names {cell}, which is not in the upload")
        # An absolute path says nothing about the upload's folders, but a relative one does.
        is_relative = "/" in path and not (PureWindowsPath(cell).anchor or _URL.match(cell))
        closer = self._in_folders(found, path) if len(found) > 1 or is_relative else ()
        found = closer or found
        for narrower in (lambda file: file.startswith(folder), *preferences):
            if 1 < len(found) <= _MOST_NAMESAKES:
                found = list(filter(narrower, found)) or found
        if len(found) > 1:
            raise ValueError(f"names {cell}, which could be {found[0]} or {found[1]}")
        if is_relative and not closer and "/" in found[0].removeprefix(folder):
            raise NotThereError(f"names {cell}, but the upload only has {found[0]}")
        return found[0]

    def _in_folders(self, namesakes: Sequence[str], path: str) -> Sequence[str]:
        """The namesakes whose folders share the longest ending with the path's."""
        if (by_end := self._by_end.get(id(namesakes))) is None:
            by_end = defaultdict(list)
            for file in namesakes:
                for end in _ends(file):
                    by_end[end].append(file)
            if len(namesakes) > _MOST_NAMESAKES:
                self._by_end[id(namesakes)] = by_end
        return next((by_end[end] for end in _ends(path) if end in by_end), ())

    @cached_property
    def _indexes(self) -> tuple[dict[str, list[str]], ...]:
        """The images by their names with and without a suffix, exactly and loosely."""
        exact, loose = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
        for file in self._files:
            spellings = {name := basename(file).casefold(), stem(name)}
            for index, keys in ((exact, spellings), (loose, set(map(_loosely, spellings)))):
                for key in keys:
                    index[key].append(file)
        return exact, loose


def _path(cell: str) -> str:
    if _URL.match(cell):
        address, _, query = cell.partition("?")
        cell = unquote(query.removeprefix("d=") if query.startswith("d=") else address)
    return clean_path(unguarded(cell))


def unguarded(cell: str) -> str:
    return clean_name(_FORMULA_GUARD.sub("", cell))


def whole_number(text: str) -> str | None:
    """The text as a whole number, without leading zeros or a final `.0`, or else None."""
    return number[1] if (number := _NUMBER.fullmatch(text)) else None


def _loosely(name: str) -> str:
    """A spreadsheet drops a number's leading zeros. Label Studio adds a prefix, puts underscores
    for spaces, and drops other signs."""
    if number := whole_number(name):
        return number
    return re.sub(r"[^-\w.]", "", _LABEL_STUDIO_PREFIX.sub("", name).replace(" ", "_"))


def _ends(path: str) -> list[str]:
    """The endings of a path's folders, longest first."""
    folders = path.casefold().split("/")[-_DEEPEST:-1]
    return ["/".join(folders[start:]) for start in range(len(folders))]
