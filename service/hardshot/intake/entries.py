"""What every form of upload is first reduced to: a tree of files that are not yet read."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from posixpath import basename, splitext

from hardshot.errors import InvalidError, listing
from hardshot.intake.layouts import names
from hardshot.schemas import Notice, Role
from hardshot.schemas.choices import Choice
from hardshot_models.spec import image_files
from hardshot_models.spec.card import Part

CHUNK_BYTES = 2**18
_LONGEST_NAME = 1024
# Normalising takes quadratic time in a run of combining marks, so a long one is done in parts.
_RUN_OF_MARKS = re.compile(r"([^\w\x00-\x7f]{32})")
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[mK]")
_NO_FOLDER = re.compile(r"(?<![^/])\.?/")  # As in `./a//b`.
_ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".7z", ".rar")


@dataclass(frozen=True, slots=True)
class Entry:
    """One uploaded file, not yet read. Without a `role` it lay outside the expected folders."""

    file: str
    chunks: Callable[[], Iterator[bytes]]
    size: int
    """The stated size, for an early refusal. `chunks` never gives more."""
    role: Role | None = None
    label: str | None = None
    part: Part | None = None
    """Its split, if a folder or a table states one."""
    test: bool | None = None
    """Whether it is for a classifier's test set, if a table or an index states that."""
    path: Path | None = None
    """Where it is on disk, if it is a whole file there."""

    @classmethod
    def of_file(cls, name: str, path: Path, start: int = 0, size: int | None = None) -> "Entry":
        """A file on disk, or a stretch of it."""
        length = path.stat().st_size if size is None else size

        def chunks() -> Iterator[bytes]:
            with path.open("rb") as file:
                file.seek(start)
                for done in range(0, length, CHUNK_BYTES):
                    yield file.read(min(CHUNK_BYTES, length - done))

        return cls(name, chunks, length, path=path if size is None else None)

    def head(self) -> bytes:
        return next(self.chunks(), b"")

    def is_image(self) -> bool:
        return image_files.is_meant_as_image(self.file, self.head)

    def is_test(self) -> bool:
        """Whether a classifier is tested on it, instead of learning it."""
        if self.role != "query" or not self.label:
            return False
        if self.test is not None:
            return self.test
        is_split = self.part or any(map(names.is_test_set, self.file.split("/")[:-1]))
        return bool(is_split) and names.in_test_folder(self.file, self.label)


class Tree:
    """The files of an archive or a folder, as yet without roles. Clutter is left out."""

    def __init__(self, entries: Sequence[Entry], *, skip_damaged: bool = False) -> None:
        kept = [e for e in entries if e.file and not image_files.is_clutter(e.file)]
        self.folders = [entry.file for entry in kept if entry.file.endswith("/")]
        self.images, self.others, damaged = list[Entry](), list[Entry](), []
        for entry in (entry for entry in kept if not entry.file.endswith("/")):
            try:
                (self.images if entry.is_image() else self.others).append(entry)
            except InvalidError:
                if not skip_damaged:
                    raise
                damaged.append(entry.file)
        hidden = [entry.file for entry in entries if image_files.is_hidden_image(entry.file)]
        why = "Skipped images that a leading dot hides, in their name or their folder's"
        self.warnings = notices("skipped_file", "Skipped what is damaged", damaged)
        self.warnings += notices("hidden_file", why, hidden)


def clean_name(name: str) -> str:
    """Normalise a name's Unicode, drop a terminal's colour codes, and replace characters that a
    database cannot hold."""
    if name.isascii() and name.isprintable():
        return name
    name = _COLOUR_CODE.sub("", name).replace("\t", " ")
    composed = "".join(unicodedata.normalize("NFC", part) for part in _RUN_OF_MARKS.split(name))
    return re.sub("[\x00-\x1f\x7f\ud800-\udfff]", "\ufffd", composed)


def clean_path(path: str) -> str:
    return _NO_FOLDER.sub("", clean_name(path).replace("\\", "/"))


def check_names(entries: Iterable[Entry]) -> None:
    if long := [entry.file for entry in entries if len(entry.file) > _LONGEST_NAME]:
        detail = f"A file's name with its folders may have {_LONGEST_NAME} characters."
        raise InvalidError("name_too_long", detail, long)


def stem(path: str) -> str:
    """A path without its suffix."""
    return splitext(path)[0]


def suffix(path: str) -> str:
    return splitext(path)[1].lower()


def bare_name(path: str) -> str:
    """A file's name without its folders and its suffix."""
    return stem(basename(path))


def is_archive(file: str) -> bool:
    return file.lower().endswith(_ARCHIVES)


def is_image_name(value: object) -> bool:
    return isinstance(value, str) and suffix(value) in image_files.SUFFIXES


def offer(description: str, **parameters: str | Sequence[str]) -> Choice:
    """A choice, without the parameters that are empty."""
    given = {name: v if isinstance(v, str) else list(v) for name, v in parameters.items() if v}
    return Choice(description=description, parameters=given)


def role_of(part: Part) -> Role:
    return "support" if part == "train" else "query"


def notices(code: str, text: str, files: Sequence[str]) -> list[Notice]:
    """A warning that ends by listing the files, if there are any."""
    message = f"{text}: {listing(files)}."
    return [Notice(code=code, message=message, files=list(files))] if files else []
