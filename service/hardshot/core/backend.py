"""The settings, database and file store, which every process of the service opens alike."""

from dataclasses import dataclass

from hardshot.core.blobs import BlobStore
from hardshot.core.database import Database
from hardshot.core.errors import SetupError
from hardshot.core.settings import Settings


@dataclass(frozen=True)
class Backend:
    settings: Settings
    db: Database
    blobs: BlobStore


def open_backend(settings: Settings) -> Backend:
    try:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(
            f"The data folder cannot be made ({error}). Set HARDSHOT_DATA_DIR to a writable folder."
        ) from error
    return Backend(settings, Database(settings), BlobStore(settings))
