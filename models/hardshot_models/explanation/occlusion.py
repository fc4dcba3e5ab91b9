"""Occlusion (Zeiler and Fergus, 2014): how far a score falls when a region is hidden."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from hardshot_models.images import Pixels

_CELLS = 6


def occlusion(
    score: Callable[[Sequence[Pixels]], NDArray[np.float64]], pixels: Pixels
) -> NDArray[np.float64]:
    """(cells, cells): the fall in the score when each cell takes the image's mean colour."""
    edges = np.linspace(0, len(pixels), _CELLS + 1).round().astype(int)
    spans = [slice(*pair) for pair in itertools.pairwise(edges)]
    images = [pixels]
    for cell in itertools.product(spans, spans):
        images.append(pixels.copy())
        images[-1][cell] = pixels.mean(axis=(0, 1))
    scores = score(images)
    return np.reshape(scores[0] - scores[1:], (_CELLS, _CELLS))
