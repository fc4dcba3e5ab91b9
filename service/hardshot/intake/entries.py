"""What every form of upload is first reduced to."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from hardshot.core.errors import TooLargeError
from hardshot.core.settings import Settings
from hardshot.schemas import Role

CHUNK_BYTES = 2**18


@dataclass(frozen=True)
class Entry:
    """One uploaded file, not yet read. Without a `role` it lay outside the expected folders."""

    file: str
    role: Role | None
    label: str | None
    chunks: Callable[[], Iterator[bytes]]


@dataclass(frozen=True)
class Upload:
    entries: list[Entry]
    class_folders: frozenset[str] = frozenset()
    """The support classes that the upload names, even those that it gives no file."""


def clean_name(name: str) -> str:
    """One spelling of a name, whichever system wrote it, that any database can hold."""
    return re.sub("[\x00-\x1f\x7f\ud800-\udfff]", "\ufffd", unicodedata.normalize("NFC", name))


def check_file_count(count: int, settings: Settings) -> None:
    """Stop a flood of files before any is read. The margin is for folders and system clutter."""
    if count > 4 * (settings.max_support_images + settings.max_queries):
        raise TooLargeError(
            "too_many_files",
            f"The upload has too many files. An episode may have "
            f"{settings.limit('max_support_images')} support images and "
            f"{settings.limit('max_queries')} queries.",
        )
