"""The file store. Files are reached by key, never by path."""

import hashlib
import shutil
from pathlib import Path
from typing import IO
from urllib.parse import unquote, urlsplit

from hardshot.core.errors import SetupError
from hardshot.core.settings import Settings
from hardshot_models.files import replacing


def content_key(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def thumbnail_key(image_key: str) -> str:
    """A thumbnail lives and dies with its image."""
    return f"{image_key}.thumbnail"


class BlobStore:
    """A folder that the API and the workers share."""

    def __init__(self, settings: Settings) -> None:
        url = urlsplit(settings.blob_url or (settings.data_dir / "blobs").as_uri())
        if url.scheme not in ("", "file") or url.netloc:
            raise SetupError("HARDSHOT_BLOB_URL must name a folder, as in file:///srv/hardshot.")
        self._root = Path(unquote(url.path) if url.scheme else url.path)

    def put(self, key: str, source: IO[bytes]) -> None:
        """Store a file durably. One already there is kept: a key's content never changes."""
        if not (path := self._path(key)).exists():
            with replacing(path) as file:
                shutil.copyfileobj(source, file)

    def open(self, key: str) -> IO[bytes]:
        """Raises FileNotFoundError if there is no such file."""
        return self._path(key).open("rb")

    def read(self, key: str) -> bytes:
        with self.open(key) as file:
            return file.read()

    def delete(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self._root / key[:2] / key
