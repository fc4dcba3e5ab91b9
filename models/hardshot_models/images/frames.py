"""From a decoded image to what a model sees: upright, opaque, in sRGB and resized."""

import functools
import io
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

# Grey, because a black drawing and a white logo on transparency must both stay visible.
BACKGROUND = (128, 128, 128)

FINGERPRINT_SIZE = 12
FINGERPRINT_FILTER = Image.Resampling.BILINEAR
FINGERPRINT_BYTES = 3 * FINGERPRINT_SIZE**2
THUMBNAIL_SIZE = 160

LONG_FRAME = 3
"""A frame is long if one side is at least this many times the other."""
_MOST_TILES = 8


Pixels = NDArray[np.uint8]
Size = int | Sequence[int]
"""A square's side, or a height and a width."""

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_ON_ITS_SIDE = (5, 6, 7, 8)


@dataclass(frozen=True)
class Frame:
    """An image as a model sees it."""

    pixels: Pixels
    original_size: tuple[int, int]
    """The upright image's width and height."""


@dataclass(frozen=True)
class Decoded:
    """An upright, opaque image of eight bits a sample, not yet resized."""

    image: Image.Image
    colour_profile: object
    original_size: tuple[int, int]
    """Upright too. A JPEG's `image` may be smaller."""

    def within(self, region: Sequence[float] | None) -> "Decoded":
        """The part between these fractions of the frame: left, top, right and bottom."""
        if region is None:
            return self
        left, top, right, bottom = _box(region, self.original_size)
        part = self.image.crop(_box(region, self.image.size))
        return Decoded(part, self.colour_profile, (right - left, bottom - top))

    def frame(self, size: Size, *, tile: bool = False) -> Frame:
        """Resize the image. With `tile`, a long frame is cut into pieces that fill a square as
        lines fill a page, which distorts it far less than squeezing does."""
        count = tile_count(self.original_size) if tile else 1
        if count == 1 or not isinstance(size, int):
            return Frame(self.pixels(size), self.original_size)
        width, height = self.original_size
        wide = self.image if width > height else self.image.transpose(Image.Transpose.TRANSPOSE)
        square, step = Image.new(wide.mode, (size, size)), wide.width / count
        edges = [size * piece // count for piece in range(count + 1)]
        for piece, (top, bottom) in enumerate(itertools.pairwise(edges)):
            box = (piece * step, 0, min((piece + 1) * step, wide.width), wide.height)
            line = wide.resize((size, bottom - top), Image.Resampling.BICUBIC, box, 3.0)
            square.paste(line, (0, top))
        upright = square if width > height else square.transpose(Image.Transpose.TRANSPOSE)
        return Frame(np.array(_to_srgb(upright, self.colour_profile)), self.original_size)

    def pixels(self, size: Size) -> Pixels:
        height, width = (size, size) if isinstance(size, int) else size
        small = self.image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3.0)
        return np.array(_to_srgb(small, self.colour_profile))

    def thumbnail(self) -> bytes:
        """A small JPEG of the whole frame as a square, with none of the file's metadata."""
        return _jpeg(Image.fromarray(self.pixels(THUMBNAIL_SIZE)))

    def picture(self, side: int) -> bytes:
        """The same in its own proportions, and no larger than `side` pixels either way."""
        small = self.image.copy()
        small.thumbnail((side, side))
        return _jpeg(_to_srgb(small, self.colour_profile))


def _box(region: Sequence[float], size: tuple[int, int]) -> tuple[int, int, int, int]:
    """A region in whole pixels, of which it has at least one."""
    left, top, right, bottom = (round(at * side) for at, side in zip(region, size * 2, strict=True))
    left, top = min(left, size[0] - 1), min(top, size[1] - 1)
    return left, top, max(right, left + 1), max(bottom, top + 1)


def detail_for(size: Size, region: Sequence[float] | None) -> int:
    """The side at which to decode a whole frame, so that its region has detail enough."""
    side = size if isinstance(size, int) else max(size)
    if region is None:
        return side
    left, top, right, bottom = region
    return math.ceil(side / min(right - left, bottom - top))


def _jpeg(image: Image.Image) -> bytes:
    image.info.clear()
    image.save(output := io.BytesIO(), "JPEG", quality=85)
    return output.getvalue()


def fingerprint(pixels: Pixels) -> bytes:
    """A tiny copy of an image, by which its near copies are found."""
    size = (FINGERPRINT_SIZE, FINGERPRINT_SIZE)
    return Image.fromarray(pixels).resize(size, FINGERPRINT_FILTER).tobytes()


def tile_count(original_size: tuple[int, int]) -> int:
    """How many tiles a frame of this size is cut into: 1 unless it is long."""
    ratio = max(original_size) / min(original_size)
    return 1 if ratio < LONG_FRAME else min(round(math.sqrt(ratio)), _MOST_TILES)


def flattened(
    image: Image.Image, orientation: int, profile: object, size: tuple[int, int]
) -> Decoded:
    """Make an 8-bit image upright and opaque, and apply its ICC profile. `orientation` is its EXIF
    tag, and `size` is that of the full image."""
    if orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
        size = (size[1], size[0]) if orientation in _ON_ITS_SIDE else size
    if image.has_transparency_data:
        image = _on_background(image)
    elif image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    return Decoded(image, profile, size)


def _on_background(image: Image.Image) -> Image.Image:
    front = image.convert("RGBA")
    canvas = Image.new("RGB", image.size, BACKGROUND)
    canvas.paste(front, mask=front)
    return canvas


def _to_srgb(image: Image.Image, profile: object) -> Image.Image:
    transform = _srgb_transform(profile, image.mode) if isinstance(profile, bytes) else None
    return transform.apply(image) if transform else image.convert("RGB")


@functools.lru_cache(maxsize=8)
def _srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        return ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
        )
    except (OSError, ImageCms.PyCMSError):
        return None  # A damaged profile, or one for another colour space: viewers ignore it too.
