"""An image as a predictor works with it, once its pixels are no longer needed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from hardshot_models.images import Pixels
from hardshot_models.model import Model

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


class Embedder:
    """A model's encoder, as what makes `Embedded` images."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.digest, self.image_size = model.encoder.digest(), model.encoder.image_size
        # A CPU is as quick one image at a time, and then no bit of an embedding depends on which
        # images it came with.
        self.batch_size = 1 if model.device.type == "cpu" else 32

    def __call__(self, images: Sequence[Pixels]) -> list[Embedded]:
        batches = torch.from_numpy(np.stack(images)).split(self.batch_size)
        # Copied: a tensor that is kept lies among the encoder's freed blocks, and keeps a hundred
        # times its size from being used again.
        vectors = (row.copy() for batch in batches for row in self._model.embed(batch).numpy())
        return [Embedded(v, sketch(pixels)) for v, pixels in zip(vectors, images, strict=True)]


def sketch(pixels: Pixels) -> bytes:
    size = (_SKETCH_SIZE, _SKETCH_SIZE)
    return Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR).tobytes()
