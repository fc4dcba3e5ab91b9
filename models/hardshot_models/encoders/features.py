"""An image's features: all that is kept of it once it has been embedded."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hardshot_models.copies.signature import Signature
from hardshot_models.copies.speckle import encoded_speckle
from hardshot_models.encoders.static import is_static
from hardshot_models.images import Frame

_NOISE_FLOOR = 1.0
"""Added to both variances, so that a blank image has a sharpness."""


class Measurements(NamedTuple):
    """What is known of an image that neither its embedding nor its fingerprint tells.

    They are cached beside embeddings, so their meanings may never change.
    """

    width: int
    height: int
    sharpness: float
    """The root mean square of the steps between neighbouring pixels, as the model sees them, over
    their standard deviation. Blur lowers it, noise raises it, and exposure leaves it alone."""
    static: bool = False
    """Whether it is nothing but noise."""
    speckle: str = ""
    """By which its near copies are known. Empty if it was measured by version 0.2."""

    @classmethod
    def of(cls, frame: Frame) -> Self:
        # Sums of integers are exact, and so the same on every processor.
        red, green, blue = np.moveaxis(frame.pixels, -1, 0)
        grey = red.astype(np.int32) + green + blue
        steps = sum(int(np.square(np.diff(grey, axis=a)).sum(dtype=np.int64)) for a in (0, 1))
        total, squares = (int(each.sum(dtype=np.int64)) for each in (grey, np.square(grey)))
        variance = squares / grey.size - (total / grey.size) ** 2
        sharpness = math.sqrt((steps / grey.size + _NOISE_FLOOR) / (variance + _NOISE_FLOOR))
        static = bool(is_static(green.astype(np.float32)))
        return cls(*frame.original_size, sharpness, static, encoded_speckle(frame.pixels))


@dataclass(frozen=True)
class Features:
    """Named blocks of numbers, of any widths."""

    vector: NDArray[np.float32]
    """All blocks, one after another."""
    fingerprint: bytes = b""
    """A tiny copy of the pixels. An encoder can see a small image and its JPEG as quite unlike."""
    measurements: Measurements | None = None
    """None if it was embedded from bare pixels, or cached by version 0.1."""
    widths: Mapping[str, int] = field(default_factory=dict, repr=False)
    """Of each block, by name and in order. A bare embedding has no names."""

    @property
    def blocks(self) -> dict[str, NDArray[np.float32]]:
        parts = np.split(self.vector, np.cumsum([*self.widths.values()], dtype=int))
        return dict(zip(self.widths, parts[:-1], strict=True))

    @property
    def signature(self) -> Signature:
        if (known := self.measurements) is None:
            return Signature(self.fingerprint, vector=self.vector)
        return Signature(self.fingerprint, known.speckle, known.width * known.height, self.vector)
