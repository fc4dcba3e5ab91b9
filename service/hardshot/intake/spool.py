"""Temporary files for an upload, so that none of it is held in memory."""

import hashlib
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from hardshot.errors import TooLargeError, listing
from hardshot.intake.entries import Entry
from hardshot.process import space
from hardshot.schemas.uploads import UploadOptions
from hardshot.settings import Settings

_FILES_AN_IMAGE = 4
_BYTES_A_NAME = 400  # Generous, with what else an archive says of a file.


@dataclass(frozen=True)
class Spooled:
    path: Path
    key: str
    size: int


@dataclass
class Spool:
    """A folder of temporary files, and the limits and options of the upload that fills it. An
    uploaded name is never used as a path."""

    folder: Path
    settings: Settings
    options: UploadOptions = field(default_factory=UploadOptions)
    is_dataset: bool = False
    for_episode: bool = False
    """Whether a worker will decode each image next, and fail the episode if it cannot."""
    _entries = _name_bytes = 0

    def count(self, entries: int, name_bytes: int = 0) -> None:
        """Stop a flood of files, or of names, before any is read. The margins are for folders and
        system clutter."""
        self._entries, self._name_bytes = self._entries + entries, self._name_bytes + name_bytes
        count, settings = max(self._entries, self._name_bytes // _BYTES_A_NAME), self.settings
        if self.is_dataset:
            check_dataset_images(count // 2, settings)
        elif count > _FILES_AN_IMAGE * (settings.max_support_images + settings.max_queries):
            support, queries = map(settings.limit, ("max_support_images", "max_queries"))
            detail = f"An episode may have {support} support images and {queries} queries."
            raise TooLargeError("too_many_files", f"The upload has too many files. {detail}")

    def new_path(self) -> Path:
        return self.folder / uuid.uuid4().hex

    def add(self, entry: Entry) -> Spooled:
        """Unpack one image. One that is on disk already stays there."""
        if not (path := entry.path):
            space.check_temporary(entry.size)
            with (path := self.new_path()).open("wb") as copy:
                copy.writelines(entry.chunks())
        with path.open("rb") as file:
            return Spooled(path, hashlib.file_digest(file, "sha256").hexdigest(), file.tell())

    def derive(self, content: bytes) -> Spooled:
        """Write another form of an image, which does not count towards the upload's size again."""
        space.check_temporary(len(content))
        (path := self.new_path()).write_bytes(content)
        return Spooled(path, hashlib.sha256(content).hexdigest(), len(content))

    def check_total(self, size: int) -> None:
        (check_dataset_size if self.is_dataset else check_episode_size)(size, self.settings)


def check_image_sizes(sizes: Mapping[str, int], settings: Settings) -> None:
    if large := [name for name, size in sizes.items() if size > settings.max_image_bytes]:
        limit = settings.limit("max_image_bytes")
        detail = f"An image may be {limit}. Shrink or remove: {listing(large)}."
        raise TooLargeError("image_too_large", detail, dict.fromkeys(large, "is too large"))


def check_episode_size(size: int, settings: Settings) -> None:
    if size > settings.max_episode_bytes:
        detail = f"An episode may be {settings.limit('max_episode_bytes')}, packed or unpacked."
        advice = "Send smaller images, or the queries in several episodes."
        raise TooLargeError("episode_too_large", f"{detail} {advice}")


def check_dataset_size(size: int, settings: Settings) -> None:
    if size > settings.max_dataset_bytes:
        detail = f"A data set may be {settings.limit('max_dataset_bytes')}, packed or unpacked."
        advice = "Send smaller images, or use `hardshot dataset add` on the service's machine."
        raise TooLargeError("dataset_too_large", f"{detail} {advice}")


def check_dataset_images(count: int, settings: Settings) -> None:
    if count > settings.max_dataset_images:
        detail = f"A data set's upload may have {settings.limit('max_dataset_images')} images."
        raise TooLargeError("too_many_images", detail)
