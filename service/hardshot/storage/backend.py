"""The settings, database and file store, which every process of the service opens alike."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from hardshot.db.database import Database
from hardshot.errors import SetupError, StorageError
from hardshot.settings import Settings
from hardshot.storage.blobs import BlobStore, FolderStore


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
    try:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(
            f"The data folder cannot be made ({error}). Set HARDSHOT_DATA_DIR to a writable folder."
        ) from error
    return Backend(settings, Database(settings), _open_store(settings))


def _open_store(settings: Settings) -> BlobStore:
    url = urlsplit(settings.blob_url or (settings.data_dir / "blobs").as_uri())
    if url.scheme in ("", "file") and not url.netloc:
        return FolderStore(Path(unquote(url.path) if url.scheme else url.path))
    if url.scheme != "s3" or not url.netloc:
        raise SetupError("HARDSHOT_BLOB_URL must look like file:///srv/hardshot or s3://BUCKET.")
    try:
        from hardshot.storage.s3 import S3Store  # noqa: PLC0415 - optional, and large
    except ImportError:
        raise SetupError("S3 needs Hardshot's 's3' extra: run `pip install '.[s3]'`.") from None
    return S3Store(url.netloc, url.path.strip("/"))
