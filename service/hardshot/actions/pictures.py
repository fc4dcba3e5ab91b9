"""A stored image for a page to show: its thumbnail, or a larger picture."""

from typing import IO

from sqlalchemy import select

from hardshot.db.tables import EmbeddingRow
from hardshot.errors import unreadable_images
from hardshot.jobs.sweeper import surviving
from hardshot.settings import Settings
from hardshot.storage import references
from hardshot.storage.backend import Backend
from hardshot.storage.blobs import DamagedFileError, MissingFileError, thumbnail_key
from hardshot_models.images import THUMBNAIL_SIZE, decode_image, in_turn_if_large
from hardshot_models.spec.errors import ImageError

_LONGEST_SIDE = 640


def picture(content: IO[bytes], file: str, settings: Settings) -> bytes:
    """In its own proportions."""
    try:
        with in_turn_if_large(content):
            image = decode_image(content, _LONGEST_SIDE // 2, settings.pixel_limits)
            return image.picture(_LONGEST_SIDE)
    except ImageError as error:
        raise unreadable_images({file: error}) from error


def thumbnail(backend: Backend, key: str, file: str) -> bytes:
    """One that is lost or damaged is made again. Raises FileNotFoundError if there is none yet."""
    try:
        return backend.blobs.read(thumbnail_key(key))
    except DamagedFileError as error:
        with backend.db.read() as session:
            embedded = select(EmbeddingRow.image_key).filter_by(image_key=key)
            if isinstance(error, MissingFileError) and not session.scalar(embedded.limit(1)):
                raise
    return remake_thumbnail(backend, key, file)


def remake_thumbnail(backend: Backend, key: str, file: str) -> bytes:
    try:
        with backend.blobs.open(key) as content, in_turn_if_large(content):
            jpeg = decode_image(content, THUMBNAIL_SIZE, backend.settings.pixel_limits).thumbnail()
    except DamagedFileError:
        raise DamagedFileError([file]) from None
    except ImageError as error:
        raise unreadable_images({file: error}) from error
    # Referenced, so that deleting the image just now leaves no thumbnail behind.
    with surviving("Storing a thumbnail"), references.temporary(backend, [key]):
        backend.blobs.put_thumbnail(key, jpeg)
    return jpeg
