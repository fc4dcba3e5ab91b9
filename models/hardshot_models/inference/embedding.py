"""Embedding images for a predictor, which then no longer needs their pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from hardshot_models.images import Pixels
from hardshot_models.model import Model

_FINGERPRINT_SIZE = 12
_GPU_BATCH_SIZE = 32


@dataclass(frozen=True)
class Embedded:
    vector: NDArray[np.float32]
    fingerprint: bytes = b""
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
        self.batch_size = 1 if model.device.type == "cpu" else _GPU_BATCH_SIZE

    def __call__(self, images: Sequence[Pixels]) -> list[Embedded]:
        batches = torch.from_numpy(np.stack(images)).split(self.batch_size)
        # Copied: a long-lived tensor among the encoder's freed blocks fragments the heap, and
        # wastes a hundred times its size.
        vectors = (row.copy() for batch in batches for row in self._model.embed(batch).numpy())
        return [Embedded(v, fingerprint(pixels)) for v, pixels in zip(vectors, images, strict=True)]


def fingerprint(pixels: Pixels) -> bytes:
    size = (_FINGERPRINT_SIZE, _FINGERPRINT_SIZE)
    return Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR).tobytes()
