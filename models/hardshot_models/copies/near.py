"""Near copies: one file saved twice, or the frames of a video in which little moves.

Two of them differ by a small movement, exposure and noise. None of these changes an image's speckle
much, so their speckles differ far less than those of the task's classes do. These also explain most
of the difference between their fingerprints (a tangent distance: Simard et al., 1993), which tells
them from two objects before one background. Both shares make one score for each pair. Average
linkage makes groups of the pairs, so a slowly changing scene is many groups and not one chain.
"""

import math
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.ndimage import correlate1d
from scipy.spatial.distance import cdist, squareform

from hardshot_models.copies.neighbours import (
    Rows,
    blocks,
    firsts,
    linked,
    smallest,
    squared_distances,
    squared_lengths,
)
from hardshot_models.copies.signature import Floats, Signature, grids_of, speckles_of, vectors_of
from hardshot_models.copies.speckle import speckle

# These were chosen in field domains and on parts from production lines.
_NEAR = 0.26
"""Images within this score are a group."""
_FAR = 0.8
_BURST = 3
_NEAR_A_BURST = 0.65
_APART = 0.75
"""A group of `_BURST` images takes in those within the first score, unless others are within the
second. Frames that moved further stand alone with their burst, and look-alikes come in crowds."""
_SPECKLE_FLOOR = 0.1
_GAP_FLOOR = 0.08
_UNEXPLAINED_FLOOR = 0.2
_EMBEDDINGS_WEIGHT = 0.8  # A defect can be too small to show in anything but the embedding.

# A pair beyond any of these limits is far.
_MOST_SPECKLE = 0.75
"""One less the correlation."""
_MOST_DISTANCE = 1.3
"""Squared, between fingerprints of unit length."""
_MOST_UNEXPLAINED = 0.8
_USUAL_NOISE = 0.3
"""What no movement explains may be these shares of their distance and of the most noise."""
_MOST_EXPOSURE = 0.25
"""The logarithm of the ratio between their mean colours, and between their contrasts."""
_BLACK = 16

_COARSE_CYCLES = (1, 5)
_CAUTION_IF_COARSE = 2.5
"""For images that were stored without their speckle, that of the fingerprint stands in. It is more
often alike by chance, so their scores are multiplied by this."""

_NOISE = 3.0
_LEAST_CONTRAST = 2.0
"""Both are variances, in grey levels."""
_NOISY_SIDES = (32, 96)
"""A JPEG's noise grows as a fingerprint's cells get fewer pixels, between images of these sides."""
_DERIVATIVE = (0.25, -1, 0, 1, -0.25)
_TINY = 1e-9
_FAINTEST_SPECKLE = 0.1

_MOST_AT_ONCE = 6000
_NEIGHBOURS = 5
"""Among more images than the first, each is compared with so many that have the likest speckle."""


def group_copies(
    images: Sequence[Signature], labels: Sequence[Hashable], *, by_own_class: bool = False
) -> list[int]:
    """For each image, the place of the first of its near copies, which may be itself. Bare
    embeddings are copies if they are equal.

    The labels, which may be None, only show how much the classes differ. With `by_own_class`, what
    counts is how much the images of one class differ, so that identical parts stay apart.
    """
    if len(images) < 2 or not all(each.fingerprint for each in images):
        return firsts(np.asarray(each.vector).tobytes() for each in images)
    if len(images) > _MOST_AT_ONCE:
        return linked(len(images), _links_among_many(images, labels, by_own_class))
    pairs, groups = _Pairs(images, labels, by_own_class), np.arange(len(images))
    if len(rows := pairs.candidates):
        tree = linkage(pairs.scores(), "average")
        groups[rows] = len(images) + _cut(tree)
    return firsts(groups.tolist())


def _links_among_many(
    images: Sequence[Signature], labels: Sequence[Hashable], by_own_class: bool
) -> Iterator[tuple[Rows, Rows]]:
    """Each block of a large data set is grouped together with its images' neighbours."""
    speckles, by_class = _speckles(images)[0], np.argsort(firsts(labels), kind="stable")
    for block in blocks(len(images)):
        nearest = smallest(squared_distances(speckles[by_class[block]], speckles), _NEIGHBOURS)
        rows = np.union1d(by_class[block], nearest)
        some, theirs = [images[n] for n in rows], [labels[n] for n in rows]
        yield rows, rows[group_copies(some, theirs, by_own_class=by_own_class)]


def _cut(tree: NDArray[np.float64]) -> NDArray[np.int32]:
    """The number of each leaf's group."""
    tight, loose, wide = (fcluster(tree, t, "distance") for t in (_NEAR, _NEAR_A_BURST, _APART))
    has_burst = np.isin(loose, loose[np.bincount(tight)[tight] >= _BURST])
    is_apart = np.bincount(loose)[loose] == np.bincount(wide)[wide]
    return np.asarray(np.where(has_burst & is_apart, tight.max() + loose, tight))


def _speckles(images: Sequence[Signature]) -> tuple[Floats, float]:
    """Points whose squared distance is one less their correlation, and the caution they need."""
    found, caution = speckles_of(images), 1.0
    if found is None:
        greys = (grids_of(images[block]).mean(axis=-1) for block in blocks(len(images)))
        found = np.vstack([speckle(each, _COARSE_CYCLES) for each in greys])
        caution = _CAUTION_IF_COARSE
    found -= found.mean(axis=1, keepdims=True)
    found /= math.sqrt(2) * np.linalg.norm(found, axis=1, keepdims=True).clip(_FAINTEST_SPECKLE)
    return found, caution


def _noise(images: Sequence[Signature]) -> Floats:
    """The variance that saving each image again may add to its fingerprint."""
    fewest, most = (side**2 for side in _NOISY_SIDES)
    areas = np.array([each.area or most for each in images], np.float32)
    return np.asarray(_NOISE * most / areas.clip(fewest, most))


class _Pairs:
    """The scores of all pairs of the `candidates`, which are the images with any other near."""

    def __init__(
        self, images: Sequence[Signature], labels: Sequence[Hashable], by_own_class: bool
    ) -> None:
        speckles, self._caution = _speckles(images)
        grids = grids_of(images)[:, 1:-1, 1:-1]  # A movement brings new things in at the edge.
        colours = np.einsum("iyxc->ic", grids) / grids.shape[1] ** 2
        pixels = (grids - colours[:, None, None]).reshape(len(images), -1)
        contrast = squared_lengths(pixels) / pixels.shape[1] + _LEAST_CONTRAST
        pixels /= np.sqrt(pixels.shape[1] * contrast)[:, None]
        self.candidates = rows = _with_any_near(pixels, speckles)

        vectors, rank = vectors_of(images), 1 if by_own_class else 2
        self._pixels, self._speckles, self._vectors = pixels[rows], speckles[rows], vectors[rows]
        self._speckle_gap = _class_gap(speckles, labels, rank)[rows]
        self._vector_gap = _class_gap(vectors, labels, rank)[rows]
        self._noise = (_noise(images) / contrast)[rows]
        self._exposure = np.log(np.column_stack([colours + _BLACK, np.sqrt(contrast)]))[rows]
        self._tangents = _tangents(pixels.reshape(grids.shape)[rows])
        self._own = np.vecdot(self._tangents, self._pixels)

    def scores(self) -> Floats:
        """The upper triangle, row by row."""
        scores = np.empty((count := len(self.candidates), count), np.float32)
        for these in blocks(count):
            rest = slice(these.start, None)
            scores[these, rest] = self._score(these, rest)
        return np.asarray(squareform(scores, checks=False))

    def _score(self, these: slice, those: slice) -> Floats:
        def of_both(values: Floats) -> Floats:
            return np.outer(np.sqrt(values[these]), np.sqrt(values[those]))

        distance, unlike, embedded = (
            squared_distances(points[these], points[those])
            for points in (self._pixels, self._speckles, self._vectors)
        )
        explained = (self._explained(these, those) + self._explained(those, these).T) / 2
        residual, noise = np.maximum(distance - explained, 0), of_both(self._noise)
        of_the_gap = (unlike + _SPECKLE_FLOOR) / (of_both(self._speckle_gap) + _GAP_FLOOR)
        score = of_the_gap * np.maximum(
            residual / (distance + noise) + _UNEXPLAINED_FLOOR,
            _EMBEDDINGS_WEIGHT * embedded / of_both(self._vector_gap),
        )
        relit = cdist(self._exposure[these], self._exposure[those], "chebyshev") > _MOST_EXPOSURE
        changed = residual > _MOST_UNEXPLAINED * distance + _USUAL_NOISE * noise
        far = relit | changed | ~_may_be_near(distance, unlike)
        return np.where(far, _FAR, np.minimum(self._caution * score, _FAR))

    def _explained(self, these: slice, those: slice) -> Floats:
        """How much of the squared distance from each of these to each of those is a movement."""
        along = self._tangents[:, these] @ self._pixels[those].T
        along -= self._own[:, these, None]
        return np.asarray(np.einsum("tij,tij->ij", along, along))


def _may_be_near(distance: Floats, unlike: Floats) -> NDArray[np.bool_]:
    return (distance <= _MOST_DISTANCE) & (unlike <= _MOST_SPECKLE)


def _with_any_near(pixels: Floats, speckles: Floats) -> Rows:
    """The rows that may be near another. The rest are spared the costlier score."""
    found = np.zeros(len(pixels), bool)
    for these in blocks(len(pixels)):
        rest = slice(these.start, None)
        distances = (squared_distances(each[these], each[rest]) for each in (pixels, speckles))
        near = _may_be_near(*distances)
        np.fill_diagonal(near, val=False)
        found[these] |= near.any(axis=1)
        found[rest] |= near.any(axis=0)
    return np.flatnonzero(found)


def _tangents(grids: Floats) -> Floats:
    """(4, images, values): an orthonormal basis of what small shifts, zooms and turns change."""
    down, across = (correlate1d(grids, _DERIVATIVE, axis, mode="nearest") for axis in (1, 2))
    x = np.linspace(-1, 1, grids.shape[1], dtype=np.float32)[:, None]
    y = x[:, None]
    changes = np.stack([across, down, across * x + down * y, across * y - down * x], axis=-1)
    basis = np.linalg.qr(changes.reshape(-1, math.prod(grids.shape[1:]), changes.shape[-1])).Q
    return np.ascontiguousarray(basis.transpose(2, 0, 1))


def _class_gap(points: Floats, labels: Sequence[Hashable], rank: int) -> Floats:
    """Each image's mean squared distance to the class of this rank in nearness, or without two
    classes, to all images."""
    ways = np.array(firsts(labels))
    known = np.unique(ways[[label is not None for label in labels]])
    members = np.ones((1, len(points)), np.float32)
    if len(known) > 1:
        members = np.equal.outer(known, ways).astype(np.float32)
    members /= members.sum(axis=1, keepdims=True)
    means = members @ points
    spreads = np.maximum(members @ squared_lengths(points) - squared_lengths(means), 0)
    to_classes = np.sort(squared_distances(points, means) + spreads)
    return np.asarray(to_classes[:, :rank].max(axis=1) + _TINY)
