"""The settings, database and file store, which every process of the service opens alike."""

import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from hardshot.db.database import Database
from hardshot.errors import SetupError, StorageError
from hardshot.settings import Settings
from hardshot.storage.blobs import BlobStore
from hardshot.storage.folder import FolderStore


@dataclass(frozen=True)
class Backend:
    settings: Settings
    db: Database
    blobs: BlobStore

    def prepare(self) -> None:
        """As a process starts: bring the schema up to date, and see that the store answers."""
        self.db.migrate()
        try:
            self.blobs.prepare()
        except (OSError, StorageError) as error:
            raise SetupError(f"{error}. Check HARDSHOT_BLOB_URL.") from error


def open_backend(settings: Settings) -> Backend:
    if settings.database_url is None or settings.blob_url is None:
        check_data_dir(settings)
    return Backend(settings, Database(settings), _open_store(settings))


def check_data_dir(settings: Settings) -> None:
    advice = "Set HARDSHOT_DATA_DIR to a writable folder."
    try:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(f"The data folder cannot be made ({error}). {advice}") from error
    if not os.access(settings.data_dir, os.W_OK):
        raise SetupError(f"The data folder {settings.data_dir} is read-only. {advice}")


def _open_store(settings: Settings) -> BlobStore:
    if settings.blob_url is None:
        return FolderStore(settings.data_dir / "blobs")
    url = urlsplit(settings.blob_url)
    if url.scheme == "file" and not url.netloc:
        return FolderStore(Path(url2pathname(url.path)))
    if "://" not in settings.blob_url:
        return FolderStore(Path(settings.blob_url))
    if url.scheme != "s3" or not url.netloc:
        raise SetupError("HARDSHOT_BLOB_URL must look like file:///srv/hardshot or s3://BUCKET.")
    try:
        from hardshot.storage.s3 import S3Store  # noqa: PLC0415 - optional, and large
    except ImportError:
        raise SetupError("S3 needs Hardshot's 's3' extra: run `pip install '.[s3]'`.") from None
    return S3Store(url.netloc, url.path.strip("/"))
