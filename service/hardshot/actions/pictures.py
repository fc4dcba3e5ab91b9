"""A stored image for a page to show: larger than its thumbnail, and in its own proportions."""

from typing import IO

from hardshot.errors import unreadable_images
from hardshot.settings import Settings
from hardshot_models.images import decode_image, in_turn_if_large
from hardshot_models.spec.errors import ImageError

_LONGEST_SIDE = 640


def picture(content: IO[bytes], file: str, settings: Settings) -> bytes:
    try:
        with in_turn_if_large(content):
            image = decode_image(content, _LONGEST_SIDE // 2, settings.pixel_limits)
            return image.picture(_LONGEST_SIDE)
    except ImageError as error:
        raise unreadable_images({file: error}) from error
