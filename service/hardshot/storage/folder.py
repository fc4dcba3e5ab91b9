"""The file store in a folder that the API and the workers share."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO

from hardshot.errors import StorageError
from hardshot.process import space
from hardshot.storage.blobs import BlobStore
from hardshot_models.spec.files import PARTIAL_SUFFIX, replacing

_PARTIAL_SECONDS = 3600
_MARKER = "hardshot-store"  # Tells the folder from the bare mount point that it may leave.
_SUBFOLDERS = "[0-9a-f][0-9a-f]"  # They tell it too: a store may be older than the marker.
_BLOCK_BYTES = 4096


class FolderStore(BlobStore):
    def __init__(self, root: Path) -> None:
        self.root = root

    def put(self, key: str, source: IO[bytes]) -> None:
        with contextlib.suppress(OSError):  # A copy that cannot be read is replaced too.
            if self.is_sound(key):
                return
        self.check()
        space.check(self.root, source.seek(0, os.SEEK_END), for_accepted_work=True)
        source.seek(0)
        with replacing(self._path(key)) as file:
            shutil.copyfileobj(source, file)

    def put_files(self, paths: Mapping[str, Path]) -> None:
        new = [path for key, path in paths.items() if not self.has(key)]
        self.check_room(sum(path.stat().st_size + _BLOCK_BYTES for path in new))
        super().put_files(paths)

    def fetch(self, key: str) -> IO[bytes]:
        try:
            return self._path(key).open("rb")
        except FileNotFoundError:
            self.check()
            raise

    def has(self, key: str) -> bool:
        return self._path(key).exists()

    def delete(self, keys: Sequence[str]) -> None:
        self.check()
        faults = []
        for key in keys:
            try:
                self._path(key).unlink(missing_ok=True)
            except OSError as error:  # The others can still go.
                faults.append(error)
        if faults:
            raise faults[0]

    def names(self) -> Iterable[str]:
        return (path.name for path in self.root.glob(f"{_SUBFOLDERS}/*"))

    def check(self) -> None:
        if not ((marker := self.root / _MARKER).exists() or any(self.root.glob(_SUBFOLDERS))):
            raise StorageError(
                f"{self.root} is not the file store. Is it mounted? If its files are lost for "
                f"good, restore a backup, or go on without them by creating the file {marker}"
            )

    def check_writable(self) -> None:
        self.check_room(0)
        tempfile.TemporaryFile(dir=self.root).close()

    def spare_bytes(self) -> int:
        self.check()
        return space.spare_bytes(self.root)

    def check_room(self, size: int) -> None:
        self.check()
        space.check(self.root, size)

    def prepare(self) -> None:
        self.root.mkdir(parents=True, exist_ok=True)
        if not (marker := self.root / _MARKER).exists():
            marker.touch()

    def tidy(self) -> None:
        for path in self.root.glob(f"*/.*{PARTIAL_SUFFIX}"):
            with contextlib.suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - _PARTIAL_SECONDS:
                    path.unlink()

    def _path(self, key: str) -> Path:
        return self.root / key[:2] / key
