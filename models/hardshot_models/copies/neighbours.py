"""Distances between rows, and the groups that links between rows make."""

from collections.abc import Hashable, Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hardshot_models.copies.signature import Floats

Rows = NDArray[np.intp]
ROWS_AT_ONCE = 256


def blocks(count: int) -> Iterator[slice]:
    """Of rows, so that no table of all pairs is held."""
    return (slice(start, start + ROWS_AT_ONCE) for start in range(0, count, ROWS_AT_ONCE))


def squared_lengths(points: Floats) -> Floats:
    return np.asarray(np.vecdot(points, points))


def squared_distances(first: Floats, second: Floats) -> Floats:
    """(first, second)."""
    distances: Floats = -2 * first @ second.T
    distances += squared_lengths(first)[:, None]
    distances += squared_lengths(second)
    return np.maximum(distances, 0, out=distances)


def standardised(points: Floats, noise: float) -> Floats:
    """Rows whose products are their correlations. One that varies by little more than the variance
    `noise` correlates with nothing."""
    centred = points - points.mean(axis=-1, keepdims=True)
    lengths = np.sqrt(squared_lengths(centred) + noise * points.shape[-1])
    return np.asarray(centred / lengths[..., None])


def smallest(distances: Floats, count: int) -> Rows:
    """(rows, count or fewer): the columns of each row's least values, which it overwrites."""
    found = np.empty((len(distances), min(count, distances.shape[1])), np.intp)
    for column in found.T:
        column[:] = distances.argmin(axis=1)
        distances[np.arange(len(found)), column] = np.inf
    return found


def firsts(keys: Iterable[Hashable]) -> list[int]:
    """For each key, the place at which it first occurs."""
    first: dict[Hashable, int] = {}
    return [first.setdefault(key, row) for row, key in enumerate(keys)]


def linked(count: int, links: Iterable[tuple[ArrayLike, ArrayLike]]) -> list[int]:
    """For each row, the first to which a chain of links leads. Each item holds many links, as the
    rows at their one end and those at their other."""
    ends = np.hstack([np.array(each, np.intp) for each in links])
    graph = coo_array((np.ones(ends.shape[1], bool), ends), (count, count))
    return firsts(connected_components(graph, directed=False)[1].tolist())
