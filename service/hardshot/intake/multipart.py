"""Form uploads: an `archive`, a `folder`, or `support[<class>]`, `query[<class>]` and `query`."""

import contextlib
import email.policy
import re
from dataclasses import dataclass, replace
from pathlib import Path
from posixpath import basename
from typing import IO, TYPE_CHECKING
from urllib.parse import unquote

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, MultipartState, parse_options_header

from hardshot.errors import InvalidError
from hardshot.intake.entries import CHUNK_BYTES, Entry, Tree, clean_name, clean_path
from hardshot.intake.layouts.layout import Layout
from hardshot.intake.spool import Spool
from hardshot.schemas import Role
from hardshot_models.spec.image_files import is_clutter

if TYPE_CHECKING:
    from python_multipart.multipart import MultipartCallbacks

_FIELD = re.compile(r"(support|query)\[(.+)\]|query(?:\[\])?")
_DISPOSITION = re.compile(rb"^content-disposition(.*)", re.IGNORECASE | re.MULTILINE)
_ENCODED_WORDS = re.compile(r"(=\?[\w-]+\?[bq]\?[^?]*\?=\s*)+", re.IGNORECASE)
_EXTENDED_NAME = re.compile(rb"""(?i);\s*filename\*="?(utf-8|iso-8859-1)'[\w-]*'([^;"\s]+)""")
_FIELDS = "Send a zip in 'archive', or images in 'support[<class>]', 'query[<class>]' and 'query'."


@dataclass(frozen=True)
class FormPart:
    field: str
    filename: str | None
    path: Path


def split_parts(body: IO[bytes], content_type: str, spool: Spool) -> list[FormPart]:
    """Write each part to a file of its own, with one file open at a time."""
    if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
        raise InvalidError("bad_multipart", "The Content-Type header names no multipart boundary.")
    parts, headers, files = list[FormPart](), bytearray(), list[IO[bytes]]()

    def begin() -> None:
        disposition = b"".join(_DISPOSITION.findall(headers)[-1:])
        headers.clear()
        spool.count(1, len(disposition))
        parts.append(FormPart(*_names(disposition), spool.new_path()))
        files.append(parts[-1].path.open("wb"))

    callbacks: MultipartCallbacks = {
        "on_header_field": lambda data, start, end: headers.extend(data[start:end]),
        "on_header_value": lambda data, start, end: headers.extend(data[start:end]),
        "on_header_end": lambda: headers.extend(b"\n"),
        "on_headers_finished": begin,
        "on_part_data": lambda data, start, end: files[0].writelines([data[start:end]]),
        "on_part_end": lambda: files.pop().close(),
    }
    try:
        parser = MultipartParser(boundary, callbacks)
        while chunk := body.read(CHUNK_BYTES):
            parser.write(chunk)
    except FormParserError as error:
        raise InvalidError("bad_multipart", f"The form cannot be read: {error}.") from None
    finally:
        for file in files:
            file.close()
    if parser.state != MultipartState.END:
        raise InvalidError("bad_multipart", "The form is cut short: its last boundary is missing.")
    # A browser sends a file input that was left empty as a part with no name and no content.
    return [part for part in parts if part.filename or part.path.stat().st_size]


def read_fields(parts: list[FormPart]) -> Layout:
    entries = []
    for part in parts:
        match = _FIELD.fullmatch(part.field)
        if match is None or part.filename is None:
            detail = f"The form's field '{part.field}' is unknown, or holds no file. {_FIELDS}"
            raise InvalidError("unknown_field", detail)
        role: Role = "support" if match[1] == "support" else "query"
        file = "/".join(filter(None, (role, match[2], basename(part.filename) or "image")))
        entries.append(replace(Entry.of_file(file, part.path), role=role, label=match[2]))
    kept = [entry for entry in entries if not is_clutter(basename(entry.file))]
    return Layout(
        [entry for entry in kept if entry.is_image()],
        "Each image has the role and the class of its field in the form.",
        class_folders=frozenset(e.label for e in entries if e.label and e.role == "support"),
        skipped=[entry.file for entry in kept if not entry.is_image()],
        warnings=read_folder(parts).warnings,
    )


def read_folder(parts: list[FormPart]) -> Tree:
    """Read a form that holds a whole folder, with each file's path as its file name."""
    return Tree([Entry.of_file(part.filename or "image", part.path) for part in parts])


def _names(disposition: bytes) -> tuple[str, str | None]:
    """A part's field and file name. .NET adds the `filename*` of RFC 5987."""
    given = {key: _text(value) for key, value in parse_options_header(disposition)[1].items()}
    if match := _EXTENDED_NAME.search(disposition):
        given[b"filename"] = unquote(match[2], match[1].decode())
    return given.get(b"name", ""), (file := given.get(b"filename")) and clean_path(file)


def _text(value: bytes) -> str:
    """.NET encodes a name that is not ASCII as RFC 2047 does a mail's subject."""
    text = value.decode(errors="replace").replace("%22", '"')
    if _ENCODED_WORDS.fullmatch(text):
        with contextlib.suppress(UnicodeError):
            text = str(email.policy.default.header_factory("Subject", text))
    return clean_name(text)
