"""Duplicates: near copies that are near enough to be told to a user as one image. To count a few
look-alikes once does no harm, but to advise dropping one does."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hardshot_models.copies.neighbours import ROWS_AT_ONCE, blocks, squared_distances
from hardshot_models.copies.signature import Signature, grids_of, vectors_of

_NEIGHBOUR = 3
_EMBEDDINGS = 0.2
_PIXELS = 0.01
"""Shares of a usual neighbour's squared distance. Either makes a near copy a duplicate."""


def duplicates_among(images: Sequence[Signature], groups: Sequence[int]) -> NDArray[np.bool_]:
    """(images, images), for embedded images and their `groups` of near copies."""
    numbers = np.array(groups)
    mask: NDArray[np.bool_] = np.equal.outer(numbers, numbers)
    firsts = np.unique(numbers)
    rows = np.flatnonzero(np.bincount(numbers)[numbers] > 1)
    if not len(rows) or len(firsts) < 2 or not all(each.fingerprint for each in images):
        return mask
    near, cells = np.zeros((len(rows), len(rows)), bool), grids_of(images).reshape(len(images), -1)
    some = firsts[:: math.ceil(len(firsts) / ROWS_AT_ONCE)]
    for points, share in ((vectors_of(images), _EMBEDDINGS), (cells - cells.mean(axis=0), _PIXELS)):
        ranked = np.sort(squared_distances(points[some], points[firsts]))
        usual = np.quantile(ranked[:, min(_NEIGHBOUR, len(firsts) - 1)], 0.5, method="lower")
        for part in blocks(len(rows)):
            near[part] |= squared_distances(points[rows[part]], points[rows]) <= share * usual
    mask[rows[:, None], rows] &= near & near.T
    return mask
