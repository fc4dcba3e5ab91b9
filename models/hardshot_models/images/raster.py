"""Samples that Pillow cannot hold: deep ones, and more bands than colours."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from hardshot_models.images.depth import SampleRange, to_eight_bits
from hardshot_models.images.frames import Decoded, Pixels, flattened

_LEAST_EVEN_OPACITY = 1 / 4
_LEAST_CUT_OUT_SHARE = 1 / 4
_STEEPEST_FADE = 1 / 16
_LINES_APART = 8


@dataclass(frozen=True)
class Raster:
    samples: NDArray[Any]
    """Of shape (height, width, 1 or 3)."""
    sample_range: SampleRange | None
    """None if the file does not state it."""
    alpha: Pixels | None = None
    inverted: bool = False
    orientation: int = 1
    colour_profile: object = None

    def decoded(self, otherwise: SampleRange | None) -> Decoded:
        colours = to_eight_bits(self.samples, self.sample_range or otherwise)
        colours = 255 - colours if self.inverted else colours
        image = Image.fromarray(np.broadcast_to(colours, (*colours.shape[:2], 3)))
        if self.alpha is not None:
            image.putalpha(Image.fromarray(self.alpha))
        return flattened(image, self.orientation, self.colour_profile, image.size)


def colour_bands(bands: int) -> int:
    """The first three are red, green and blue. Of fewer, the first is grey."""
    return 3 if bands >= 3 else 1


def opacity(band: NDArray[Any], bits: int) -> Pixels:
    if band.dtype.kind == "u" and bits >= 8:
        return np.asarray(band >> (bits - 8), np.uint8)
    return to_eight_bits(band, (0, 1 if band.dtype.kind == "f" else 2**bits - 1))


def as_alpha(band: NDArray[Any], bits: int) -> Pixels | None:
    """The band in eight bits if it is transparency, and None if it is data, such as near infrared.

    Many writers call any fourth band alpha, so its values decide. Transparency is even, or is
    opaque somewhere and either cuts a shape out or fades smoothly.
    """
    if band.dtype.kind == "i":
        return None
    alpha = opacity(band, bits)
    least, most = int(alpha.min()), int(alpha.max())
    if least == most:
        return alpha if most >= 255 * _LEAST_EVEN_OPACITY else None
    if most < 255:
        return None
    if np.mean((alpha == 0) | (alpha == 255)) >= _LEAST_CUT_OUT_SHARE:
        return alpha
    lines = (each[::_LINES_APART].astype(np.int16) for each in (alpha, alpha.T))
    steps = (np.abs(np.diff(each)).max(initial=0) for each in lines)
    return alpha if max(steps) <= 255 * _STEEPEST_FADE else None
