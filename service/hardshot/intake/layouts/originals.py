"""The layout of a classifier's originals: class folders, beside an index of their real names.

No file system holds every name, and a folder's name may mean something else, as `test` does.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from pydantic import BaseModel, ValidationError

from hardshot.errors import InvalidError
from hardshot.intake.entries import Entry, check_names, clean_name
from hardshot.schemas import ClassName, Role

INDEX_FILE = "hardshot-originals.json"
_MOST_BYTES = 4 * 10**6
_MOST_VALUES = 20_000


class Index(BaseModel):
    classes: dict[str, ClassName] = {}
    """By folder."""
    files: dict[str, ClassName] = {}
    """By path, the names that had to be changed."""
    test: list[str] = []
    """The folders that hold the test set."""

    def place(self, images: Sequence[Entry]) -> list[Entry]:
        """The images in the index's class folders, labelled as support or as test images."""
        placed, tested = [], set(self.test)
        for image in images:
            if label := self.classes.get(folder := image.file.rpartition("/")[0]):
                role: Role = "query" if folder in tested else "support"
                placed.append(replace(image, role=role, label=label, test=folder in tested))
        return placed

    def labelled(self, entries: Sequence[Entry]) -> list[Entry]:
        """Replace each label that is a folder's name with its class's real name."""
        names = {path.rpartition("/")[2]: name for path, name in self.classes.items()}
        return [
            replace(e, label=names[e.label]) if e.label in names and e.test is None else e
            for e in entries
        ]

    def named(self, entries: Sequence[Entry]) -> list[Entry]:
        """Restore the names that files were first sent with, unless two would then be the same."""
        first = {entry.file: self._first_name(entry.file) for entry in entries}
        counts = Counter(first.values())
        return [replace(e, file=first[e.file]) if counts[first[e.file]] < 2 else e for e in entries]

    def _first_name(self, path: str) -> str:
        folder, _, name = path.rpartition("/")
        outer, label = folder[: folder.rfind("/") + 1], self.classes.get(folder)
        return f"{outer}{label}/{self.files.get(path, name)}" if label else path


def read_originals(indexes: Sequence[Entry]) -> Index:
    """All the indexes of an upload as one, with the upload's own paths."""
    check_names(indexes)
    if sum(entry.size for entry in indexes) > _MOST_BYTES:
        raise _refusal(indexes[0], f"may be {_MOST_BYTES // 10**6} MB at most")
    merged, values = Index(), 0
    for entry in indexes:
        content = b"".join(entry.chunks())
        if (values := values + sum(map(content.count, (b",", b"[", b"{")))) > _MOST_VALUES:
            raise _refusal(entry, f"may hold {_MOST_VALUES:,} values at most")
        try:
            index = Index.model_validate_json(content)
        except ValidationError:
            raise _refusal(entry, "is damaged") from None
        folder = entry.file.removesuffix(INDEX_FILE)
        for paths, given in ((merged.classes, index.classes), (merged.files, index.files)):
            paths |= {folder + path: clean_name(name) for path, name in given.items()}
        merged.test += (folder + path for path in index.test)
    return merged


def _refusal(entry: Entry, fault: str) -> InvalidError:
    detail = f"{entry.file} {fault}. Download it again, or remove it to go by the folders' names."
    return InvalidError("invalid_label_table", detail, [entry.file])
