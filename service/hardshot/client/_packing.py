"""A folder or an archive as a request's body."""

import contextlib
import os
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from hardshot_models.spec.image_files import (
    SNIFF_BYTES,
    is_clutter,
    is_hidden_image,
    is_meant_as_image,
)
from hardshot_models.spec.progress import ProgressCallback

_CHUNK_BYTES = 2**18


@contextlib.contextmanager
def as_zip(path: Path) -> Iterator[IO[bytes]]:
    """A zip or tar as it is, or a new zip of a folder or a single image."""
    if not path.is_dir():
        with path.open("rb") as sent:
            if not is_meant_as_image(path.name, lambda: sent.read(SNIFF_BYTES)):
                yield sent
                return
    root, members = (path, _walk(path)) if path.is_dir() else (path.parent, iter([path]))
    with tempfile.TemporaryFile() as file:
        # Stored, not deflated: images are compressed already.
        with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
            for member in members:
                name = os.fsencode(member.relative_to(root)).decode(errors="replace")
                if not is_clutter(name):
                    archive.write(member, name)
                elif is_hidden_image(name):
                    archive.writestr(name, b"")  # Only its name, for the service's warning.
        yield file


@dataclass(frozen=True)
class FileBody:
    """A file in chunks. Each iteration starts from the beginning, as a retry needs."""

    file: IO[bytes]
    size: int
    progress: ProgressCallback

    def __iter__(self) -> Iterator[bytes]:
        self.file.seek(0)
        while chunk := self.file.read(_CHUNK_BYTES):
            yield chunk
            self.progress("Uploading", self.file.tell(), self.size)


def _walk(folder: Path) -> Iterator[Path]:
    """Everything under a folder, through links, and empty folders too: each may be a class."""
    for path in sorted(folder.iterdir()):
        yield path
        if path.is_dir():
            yield from path.rglob("*") if is_clutter(path.name) else _walk(path)
