"""What each format's reader makes of a header, and the limits that it checks before decoding."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hardshot_models.images.frames import Decoded
from hardshot_models.images.raster import Raster
from hardshot_models.spec.errors import ImageError, ImageTooLargeError

_BYTES_A_PIXEL = 8
"""The limit allows for four bands of 16 bits. More than that counts as more pixels."""


@dataclass(frozen=True)
class PixelLimits:
    """The most pixels to decode. JPEG's limit is higher because it is decoded at reduced size."""

    jpeg: int = 210_000_000
    other: int = 64_000_000


DEFAULT_LIMITS = PixelLimits()


@dataclass(frozen=True)
class Opened:
    read: Callable[[int], Decoded | Raster]
    """Decodes the first frame. A JPEG is reduced to no less than so many pixels a side."""
    pixels: int
    """How many are held at once while it is decoded."""
    needs_range: bool = False
    truncated: bool = False
    has_more_pages: Callable[[], bool] = lambda: False
    has_more_bands: bool = False
    may_have_alpha: bool = False
    """Whether only its samples can tell if its last band is dropped."""


def check_size(
    kind: str, width: int, height: int, limits: PixelLimits, bands: int = 1, bits: int = 8
) -> int:
    """Returns the number of pixels that it counts as."""
    if min(width, height, bands) < 1:
        raise ImageError("has no pixels")
    limit = limits.jpeg if kind == "JPEG" else limits.other
    weight = max(1, bands * max(bits, 8) / 8 / _BYTES_A_PIXEL)
    if width * height * weight > limit:
        depth = f" in {bands} bands of {bits} bits" if weight > 1 else ""
        raise ImageTooLargeError(
            f"has {width} x {height} pixels{depth}; "
            f"the limit for {kind} is {limit / weight / 1e6:.4g} megapixels"
        )
    return int(width * height * weight)


def library(name: str) -> Any:
    """Imported by the first file that needs it, so that other processes stay small."""
    try:
        return importlib.import_module(name)
    except ImportError:
        raise ImageError(f"needs a decoder that is missing: run `pip install {name}`") from None
