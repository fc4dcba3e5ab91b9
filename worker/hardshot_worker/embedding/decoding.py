"""A stored image as pixels, and its thumbnail."""

import io

from hardshot.storage.blobs import thumbnail_key
from hardshot_models.images import Frame, decode_image, in_turn_if_large
from hardshot_models.spec.errors import ImageError
from hardshot_worker.attempt import Attempt


def decode_stored(attempt: Attempt, key: str, size: int, *, fold: bool) -> Frame | ImageError:
    """Stores the thumbnail too, unless the image cannot be decoded."""
    backend = attempt.backend
    with backend.blobs.open(key) as file, in_turn_if_large(file):
        attempt.stop_if_asked()
        try:
            image = decode_image(file, size, backend.settings.pixel_limits)
        except ImageError as error:
            return ImageError(str(error))  # Without the frames that hold its pixels.
        frame, thumbnail = image.frame(size, fold=fold), image.thumbnail()
        del image
    backend.blobs.put(thumbnail_key(key), io.BytesIO(thumbnail))
    return frame
