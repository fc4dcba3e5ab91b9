"""The file store. Files are reached by key, never by path."""

import contextlib
import hashlib
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

from hardshot.errors import StorageError
from hardshot_models.spec.files import PARTIAL_SUFFIX, replacing

WRITERS = 8
_PARTIAL_SECONDS = 3600
_MARKER = "hardshot-store"  # Tells the folder from the bare mount point that it may leave.


def content_key(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def thumbnail_key(image_key: str) -> str:
    """A thumbnail lives and dies with its image."""
    return f"{image_key}.thumbnail"


class BlobStore(ABC):
    @abstractmethod
    def put(self, key: str, source: IO[bytes]) -> None:
        """Store a file durably. A key's content never changes."""

    @abstractmethod
    def open(self, key: str) -> IO[bytes]:
        """Raises FileNotFoundError if there is no such file."""

    @abstractmethod
    def delete(self, keys: Sequence[str]) -> None:
        """Those that are not there are no error."""

    @abstractmethod
    def check(self) -> None:
        """Raises if the store cannot be reached."""

    def prepare(self) -> None:
        self.check()

    def tidy(self) -> None:  # noqa: B027 - few stores need it
        """Remove what writers that crashed left behind."""

    def read(self, key: str) -> bytes:
        with self.open(key) as file:
            return file.read()

    def put_files(self, paths: Mapping[str, Path]) -> None:
        """Several at a time, since each mostly waits for a disk or the network."""

        def put(key: str) -> None:
            with paths[key].open("rb") as file:
                self.put(key, file)

        with ThreadPoolExecutor(WRITERS) as writers:
            list(writers.map(put, paths))


class FolderStore(BlobStore):
    """A folder that the API and the workers share."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def put(self, key: str, source: IO[bytes]) -> None:
        if not (path := self._path(key)).exists():
            self.check()
            with replacing(path) as file:
                shutil.copyfileobj(source, file)

    def open(self, key: str) -> IO[bytes]:
        try:
            return self._path(key).open("rb")
        except FileNotFoundError:
            self.check()
            raise

    def delete(self, keys: Sequence[str]) -> None:
        self.check()
        for key in keys:
            self._path(key).unlink(missing_ok=True)

    def check(self) -> None:
        if not (self._root / _MARKER).exists():
            raise StorageError(f"{self._root} is not the file store any more. Is it mounted?")

    def prepare(self) -> None:
        self._root.mkdir(parents=True, exist_ok=True)
        if not (marker := self._root / _MARKER).exists():
            marker.touch()

    def tidy(self) -> None:
        for path in self._root.glob(f"*/.*{PARTIAL_SUFFIX}"):
            with contextlib.suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - _PARTIAL_SECONDS:
                    path.unlink()

    def _path(self, key: str) -> Path:
        return self._root / key[:2] / key
