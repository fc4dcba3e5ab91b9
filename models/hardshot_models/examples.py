"""An image as a predictor works with it, once its pixels are no longer needed."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from hardshot_models.images import Pixels

_SKETCH_SIZE = 12


@dataclass(frozen=True)
class Embedded:
    vector: NDArray[np.float32]
    sketch: bytes = b""
    """A tiny copy of the pixels. An encoder can see a small image and its JPEG as quite unlike."""


@dataclass(frozen=True)
class Example:
    """Every support image has a label, and a query may."""

    file: str
    embedded: Embedded
    label: str | None = None

    @property
    def content(self) -> bytes:
        return self.embedded.vector.tobytes()


def sketch(pixels: Pixels) -> bytes:
    size = (_SKETCH_SIZE, _SKETCH_SIZE)
    return Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR).tobytes()
