"""Form uploads: an `archive`, a `folder`, or `support[<class>]`, `query[<class>]` and `query`."""

import contextlib
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from hardshot.errors import InvalidError
from hardshot.intake.entries import (
    CHUNK_BYTES,
    Entry,
    Tree,
    Upload,
    check_file_count,
    clean_name,
    clean_path,
    hidden_images,
    sift,
)
from hardshot.intake.spool import Spool
from hardshot.schemas import Role
from hardshot.settings import Settings
from hardshot_models.spec.image_files import is_clutter

ARCHIVE_FIELD = "archive"
FOLDER_FIELD = "folder"
_FIELD = re.compile(r"(support|query)\[(.+)\]|query(?:\[\])?")
_FIELDS = "Send a zip in 'archive', or images in 'support[<class>]', 'query[<class>]' and 'query'."


@dataclass(frozen=True)
class FormPart:
    field: str
    filename: str | None
    path: Path


def split_parts(
    body: IO[bytes], content_type: str, spool: Spool, settings: Settings
) -> list[FormPart]:
    boundary = parse_options_header(content_type)[1].get(b"boundary")
    if not boundary:
        raise InvalidError("bad_multipart", "The Content-Type header names no multipart boundary.")
    with contextlib.closing(_Splitter(spool, settings)) as splitter:
        try:
            parser = splitter.parser(boundary)
            while chunk := body.read(CHUNK_BYTES):
                parser.write(chunk)
        except FormParserError as error:
            raise InvalidError("bad_multipart", f"The form cannot be read: {error}.") from None
    if not splitter.ended:
        raise InvalidError("bad_multipart", "The form is cut short: its last boundary is missing.")
    # A browser sends a file input that was left empty as a part with no name and no content.
    return [part for part in splitter.parts if part.filename or part.path.stat().st_size]


def read_fields(parts: list[FormPart]) -> Upload:
    entries, classes = [], set()
    for part in parts:
        match = _FIELD.fullmatch(part.field)
        if match is None or part.filename is None:
            detail = f"The form's field '{part.field}' is unknown, or holds no file. {_FIELDS}"
            raise InvalidError("unknown_field", detail)
        role: Role = "support" if match[1] == "support" else "query"
        label = match[2]
        name = re.split(r"[/\\]", part.filename)[-1] or "image"
        if role == "support":
            classes.add(label)
        if not is_clutter(name):
            file = "/".join(filter(None, (role, label, name)))
            entries.append(_entry(file, role, label, part.path))
    hidden = hidden_images(part.filename or "" for part in parts)
    images, others = sift(entries)
    return Upload(images, frozenset(classes), [entry.file for entry in others], hidden)


def read_folder(parts: list[FormPart]) -> Tree:
    """Each part's file name is its path."""
    files = [_entry(clean_path(part.filename or "image"), None, None, part.path) for part in parts]
    hidden = hidden_images(entry.file for entry in files)
    return Tree([entry for entry in files if not is_clutter(entry.file)], hidden)


def _entry(file: str, role: Role | None, label: str | None, path: Path) -> Entry:
    return Entry(file, role, label, functools.partial(_chunks, path), path.stat().st_size)


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(functools.partial(file.read, CHUNK_BYTES), b"")


class _Splitter:
    """Writes each part to a file of its own, with one file open at a time."""

    def __init__(self, spool: Spool, settings: Settings) -> None:
        self.parts: list[FormPart] = []
        self.ended = False
        self._spool, self._settings = spool, settings
        self._header = self._disposition = b""
        self._file: IO[bytes] | None = None

    def parser(self, boundary: bytes) -> MultipartParser:
        return MultipartParser(
            boundary,
            {
                "on_header_field": self._header_data,
                "on_header_value": self._header_data,
                "on_header_end": self._header_end,
                "on_headers_finished": self._begin,
                "on_part_data": self._data,
                "on_part_end": self.close,
                "on_end": self._end,
            },
        )

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _header_data(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def _header_end(self) -> None:
        name = b"content-disposition"
        if self._header.lower().startswith(name):
            self._disposition = self._header[len(name) :]
        self._header = b""

    def _begin(self) -> None:
        check_file_count(len(self.parts) + 1, self._settings)
        options = parse_options_header(self._disposition)[1]
        self._disposition = b""
        filename = _text(options[b"filename"]) if b"filename" in options else None
        part = FormPart(_text(options.get(b"name", b"")), filename, self._spool.new_path())
        self.parts.append(part)
        self._file = part.path.open("wb")

    def _data(self, data: bytes, start: int, end: int) -> None:
        assert self._file is not None
        self._file.write(data[start:end])

    def _end(self) -> None:
        self.ended = True


def _text(value: bytes) -> str:
    return clean_name(value.decode(errors="replace").replace("%22", '"'))
