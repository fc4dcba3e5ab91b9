"""Reading a request's body in whichever form its Content-Type names."""

from pathlib import Path

from hardshot.errors import InvalidError, UnsupportedMediaError
from hardshot.intake.archive import read_archive
from hardshot.intake.dataset import ClassImages, read_dataset_zip
from hardshot.intake.files import Inheritance, read_files
from hardshot.intake.layout import arrange
from hardshot.intake.manifest import Manifest
from hardshot.intake.multipart import (
    ARCHIVE_FIELD,
    FOLDER_FIELD,
    FormPart,
    read_fields,
    read_folder,
    split_parts,
)
from hardshot.intake.spool import Spool
from hardshot.schemas.admin import SplitBy
from hardshot.settings import Settings

_MULTIPART = "multipart/form-data"
_ZIP = ("application/zip", "application/x-zip-compressed", "application/octet-stream")


def check_content_type(content_type: str, *, revision: bool = False) -> None:
    if media_type(content_type) not in (_MULTIPART, *_ZIP):
        changes = " Send changes as application/json." if revision else ""
        raise UnsupportedMediaError(
            "unsupported_media_type",
            f"Send a zip with 'Content-Type: application/zip', or a {_MULTIPART} form.{changes} "
            f"This upload's type is '{media_type(content_type)}'.",
        )


def read_body(
    body: Path,
    content_type: str,
    spool: Spool,
    settings: Settings,
    parent: Inheritance | None = None,
) -> Manifest:
    classes = {image.label for image in parent.images if image.label} if parent else None
    if media_type(content_type) == _MULTIPART:
        parts = _parts(body, content_type, spool, settings)
        fields = {part.field for part in parts}
        if fields == {FOLDER_FIELD}:
            return read_files(arrange(read_folder(parts), classes), spool, settings, parent)
        if fields.isdisjoint((ARCHIVE_FIELD, FOLDER_FIELD)):
            return read_files(read_fields(parts), spool, settings, parent)
        if len(parts) > 1:
            raise InvalidError(
                "unknown_field",
                f"A form with an '{ARCHIVE_FIELD}' or a '{FOLDER_FIELD}' takes no other field. "
                "The model, benchmark and name go in the URL's query.",
            )
        body = parts[0].path
    with body.open("rb") as file:
        return read_files(arrange(read_archive(file, settings), classes), spool, settings, parent)


def read_dataset_body(
    body: Path, content_type: str, spool: Spool, settings: Settings, by: SplitBy | None
) -> ClassImages:
    if media_type(content_type) == _MULTIPART:
        parts = _parts(body, content_type, spool, settings)
        if [part.field for part in parts] != [ARCHIVE_FIELD]:
            raise InvalidError(
                "unknown_field", f"A data set's form is one zip in '{ARCHIVE_FIELD}'."
            )
        body = parts[0].path
    with body.open("rb") as file:
        return read_dataset_zip(file, spool, settings, by)


def _parts(body: Path, content_type: str, spool: Spool, settings: Settings) -> list[FormPart]:
    with body.open("rb") as file:
        parts = split_parts(file, content_type, spool, settings)
    body.unlink()
    return parts


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()
