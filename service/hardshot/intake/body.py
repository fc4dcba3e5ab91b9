"""Reading a request's body in whichever form its Content-Type names."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from hardshot.errors import InvalidError, UnsupportedMediaError
from hardshot.intake.archives.tars import is_tar, read_tar
from hardshot.intake.archives.zips import read_zip
from hardshot.intake.dataset import ClassImages, read_dataset
from hardshot.intake.entries import Tree
from hardshot.intake.files import read_upload
from hardshot.intake.manifest import Manifest
from hardshot.intake.multipart import FormPart, read_fields, read_folder, split_parts
from hardshot.intake.repeats import Inheritance
from hardshot.intake.spool import Spool
from hardshot.schemas.admin import SplitBy

_MULTIPART = "multipart/form-data"
_ARCHIVES = (
    "zip x-zip-compressed octet-stream tar x-tar x-gtar gzip x-gzip x-tgz x-compressed "
    "x-compressed-tar x-bzip2 x-bzip-compressed-tar x-bzip2-compressed-tar x-xz x-xz-compressed-tar"
)
_TYPES = (_MULTIPART, *(f"application/{subtype}" for subtype in _ARCHIVES.split()))
_HEAD_BYTES = 512
_UNREAD = {b"7z\xbc\xaf": "7z", b"Rar!": "RAR", b"\x28\xb5\x2f\xfd": "Zstandard"}


def check_content_type(content_type: str, *, revision: bool = False) -> None:
    if media_type(content_type) not in _TYPES:
        changes = " Send changes as application/json." if revision else ""
        raise UnsupportedMediaError(
            "unsupported_media_type",
            "Send a zip with 'Content-Type: application/zip', a tar as application/x-tar, or a "
            f"{_MULTIPART} form.{changes} This upload's type is '{media_type(content_type)}'.",
        )


def read_body(
    body: Path, content_type: str, spool: Spool, parent: Inheritance | None, normal: str | None
) -> Manifest:
    with _opened(body, content_type, spool) as sent:
        files = sent if isinstance(sent, Tree) else read_fields(sent)
        return read_upload(files, spool, parent, normal)


def read_dataset_body(
    body: Path, content_type: str, spool: Spool, by: SplitBy | None
) -> ClassImages:
    with _opened(body, content_type, spool) as sent:
        if isinstance(sent, Tree):
            return read_dataset(sent, spool, by)
    detail = "A data set's form is one 'archive', or files named by their paths in 'folder'."
    raise InvalidError("unknown_field", detail)


@contextlib.contextmanager
def _opened(body: Path, content_type: str, spool: Spool) -> Iterator[Tree | list[FormPart]]:
    """The files of an archive or a folder, or else a form's other fields."""
    if media_type(content_type) == _MULTIPART:
        with body.open("rb") as file:
            parts = split_parts(file, content_type, spool)
        body.unlink()
        fields = {part.field for part in parts}
        if fields == {"folder"} or fields.isdisjoint(("archive", "folder")):
            yield read_folder(parts) if "folder" in fields else parts
            return
        if len(parts) > 1:
            detail = "A form with an 'archive' or a 'folder' takes no other field. The model,"
            raise InvalidError(
                "unknown_field", f"{detail} benchmark and name go in the URL's query."
            )
        body = parts[0].path
    with body.open("rb") as file:
        head = file.peek(_HEAD_BYTES)[:_HEAD_BYTES]  # It says which kind of archive this is.
        if kind := _UNREAD.get(head[:4]):
            detail = f"The upload is a {kind} file, which is not read. Send a zip, or a tar.gz."
            raise InvalidError("bad_archive", detail)
        yield read_tar(file, head, spool) if is_tar(head) else read_zip(file, spool)


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()
