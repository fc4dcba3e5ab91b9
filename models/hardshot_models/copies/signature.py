"""What an image's copies are known by."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hardshot_models.copies.speckle import decoded_speckle

Floats = NDArray[np.float32]
_MOST_DIMENSIONS = 768


class Signature(NamedTuple):
    """The more of it is known, the better are copies told from look-alikes."""

    fingerprint: bytes
    """A tiny square copy of the pixels. A bare embedding has none."""
    speckle: str = ""
    area: int | None = None
    """The number of pixels in the image's file."""
    vector: Floats | None = None
    """An embedding, by the same encoder for all images."""


def grids_of(images: Sequence[Signature]) -> Floats:
    """(images, side, side, 3): the fingerprints."""
    cells = np.frombuffer(b"".join(each.fingerprint for each in images), np.uint8)
    side = math.isqrt(len(images[0].fingerprint) // 3)
    return cells.reshape(-1, side, side, 3).astype(np.float32)


def speckles_of(images: Sequence[Signature]) -> Floats | None:
    """(images, frequencies), or None if any image lacks its speckle."""
    stored = [each.speckle for each in images]
    return np.array([decoded_speckle(each) for each in stored]) if all(stored) else None


def vectors_of(images: Sequence[Signature]) -> Floats:
    """(images, dimensions): the embeddings, centred so that single precision is enough. They have
    no dimensions if any image lacks one."""
    known = [each.vector for each in images if each.vector is not None]
    if len(known) < len(images):
        return np.zeros((len(images), 0), np.float32)
    step = math.ceil(len(known[0]) / _MOST_DIMENSIONS)  # A copy is near in any of them.
    vectors = np.array([each[::step] for each in known], np.float32)
    vectors -= vectors.mean(axis=0)
    return vectors
