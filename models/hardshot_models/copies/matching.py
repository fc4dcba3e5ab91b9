"""Which pairs of a class's images look like augmented copies.

Each image is aligned with its few nearest neighbours in its class. A pair are *likely* copies if
they then differ far less than each does from its rivals, which are the likest images of other
classes, aligned in the same way (a ratio test, as for matching keypoints). They are *clear* copies
if their fingerprints are also nearly equal after a mirror, a quarter turn or a change of light.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import cast

import numpy as np
from numpy.typing import NDArray

from hardshot_models.copies.alignment import (
    MARGIN,
    NOISE,
    compare_in_place,
    compare_in_pose,
    compare_speckles,
    orientations,
)
from hardshot_models.copies.neighbours import (
    Rows,
    blocks,
    firsts,
    smallest,
    squared_distances,
    standardised,
)
from hardshot_models.copies.signature import Floats, Signature, grids_of, speckles_of, vectors_of

Mask = NDArray[np.bool_]

_NEIGHBOURS = 2
"""By the fingerprint, and as many again by the embedding."""
_RIVALS = 2
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)

# These were chosen in field domains and on parts from production lines. A share is a pair's
# difference over that from their rivals.
_MOST_SPECKLE = 0.55
_SHARE_OF_SPECKLE = 0.7
_SHARE_OF_SPECKLE_IN_PLACE = 0.35
"""Look-alike parts lie in place too, and only their speckles tell them apart."""
_SHARE_OF_PIXELS = 0.25
_SHARES = 0.06
"""The product of the speckles' share and the fingerprints'."""
_CLEAR_SHARE = 0.05
_FLOOR = 0.002
"""Added to every difference."""
_SPOT = 0.15
_SPOT_IF_TURNED = 0.4
"""A cell that differs by more standard deviations shows another object before the same background.
A fixed camera never turns its frames, so those that are turned are less suspect."""
_SPOT_IF_RELIT = 2.5
_RELIT = 0.15
"""Highlights clip, so the first is added for each unit of a change in exposure beyond a camera's
flicker, which is the second. Both go by the logarithm of a ratio of mean colours or contrasts."""

_TINY_AREA = 48 * 48
_SHARE_IF_TINY = 0.15
_NEAR_RIVAL = 6
"""Noise wipes out a tiny image's speckle, so its fingerprint must stand out alone. Its rival is the
neighbour of this rank in its own class, so that a large class gives no more pairs by chance."""


class Matcher:
    """Pairs are arrays (pairs, 2) of rows. Without speckles, only clear pairs are found. With
    `by_own_class`, an image's rival is a usual one of its own class."""

    def __init__(
        self, images: Sequence[Signature], labels: Sequence[Hashable], *, by_own_class: bool
    ) -> None:
        self._ways, self._vectors = np.array(firsts(labels)), vectors_of(images)
        self._speckles = speckles_of(images)
        self._by_own_class = by_own_class or not self._ways.any()
        self._is_tiny = np.array([0 < (each.area or 0) <= _TINY_AREA for each in images])
        grids = grids_of(images)
        self._greys = greys = grids @ _LUMA
        colours = np.einsum("iyxc->ic", grids) / greys[0].size
        self._exposure = np.log1p(np.column_stack([colours, greys.std(axis=(1, 2))]))
        middles = greys[:, MARGIN:-MARGIN, MARGIN:-MARGIN]
        self._middles = standardised(middles.reshape(len(greys), -1), NOISE).reshape(middles.shape)

    def neighbours(self) -> Rows:
        """Each image with the likest of its class. Each pair comes once."""
        pairs = []
        for way in np.unique(self._ways):
            members = np.flatnonzero(self._ways == way)
            vectors = self._vectors[members]
            for block in blocks(len(members)):
                tables = [self._unlike(members[block], members)]
                if vectors.size:
                    tables.append(squared_distances(vectors[block], vectors))
                nearest = np.hstack([smallest(each, 1 + _NEIGHBOURS) for each in tables])
                pairs.append(_paired(members[block], members[nearest]))
        ordered = np.sort(np.vstack(pairs))
        return np.unique(ordered[ordered[:, 0] != ordered[:, 1]], axis=0)

    def likely_pairs(self, pairs: Rows) -> Rows:
        """Those of these that are likely copies. One may come twice."""
        if self._speckles is None:
            return self.clear_pairs(pairs)
        tiny = pairs[self._is_tiny[pairs].all(axis=1)]
        return np.vstack([_passing(pairs, self._align), self._standing_out(tiny, _SHARE_IF_TINY)])

    def possible_pairs(self, pairs: Rows) -> Rows:
        """The likely pairs, and those that only their fingerprints speak for. Clipped highlights
        change a relit copy's speckle."""
        return np.vstack([self.likely_pairs(pairs), self._standing_out(pairs, _SHARE_OF_PIXELS)])

    def clear_pairs(self, pairs: Rows) -> Rows:
        """Those of these that are clear copies."""
        pairs = _passing(pairs, self._have_no_spot)
        for rivals in (self._of_own_class, self._rivals):
            pairs = _passing(pairs, partial(self._lie_in_place, rivals=rivals, share=_CLEAR_SHARE))
        return pairs if self._speckles is None else _passing(pairs, self._align)

    def _align(self, pairs: Rows) -> Mask:
        """Whether their speckles and their fingerprints agree in some pose."""
        speckles = cast(Floats, self._speckles)

        def compare(some: Rows) -> tuple[Floats, Mask]:
            of_speckles, poses = compare_speckles(speckles, some)
            of_pixels, has_moved = compare_in_pose(self._greys[some], poses)
            return np.stack([of_speckles, of_pixels]), has_moved

        found = compare_speckles(speckles, pairs)[0] <= _MOST_SPECKLE
        if len(close := pairs[found]):
            unlike, has_moved = compare(close)
            speckle, pixels = _shares(unlike, close, self._rivals, lambda some: compare(some)[0])
            moved = has_moved & (speckle <= _SHARE_OF_SPECKLE)
            in_place = self._have_no_spot(close) & (speckle <= _SHARE_OF_SPECKLE_IN_PLACE)
            in_place &= self._lie_in_place(close, self._rivals, _SHARE_OF_PIXELS)
            agree = (pixels <= _SHARE_OF_PIXELS) & (speckle * pixels <= _SHARES)
            found[found] = (in_place | moved) & agree
        return found

    def _standing_out(self, pairs: Rows, share: float) -> Rows:
        """Those whose fingerprints are far more alike than those of their near neighbours."""
        rivals = partial(self._of_own_class, most_rank=_NEAR_RIVAL)
        return _passing(pairs, partial(self._lie_in_place, rivals=rivals, share=share))

    def _lie_in_place(self, pairs: Rows, rivals: Callable[[Rows], Rows], share: float) -> Mask:
        """Whether their fingerprints differ by at most this share, in the best orientation."""

        def differences(some: Rows) -> Floats:
            return compare_in_place(self._greys[some]).difference

        return _shares(differences(pairs), pairs, rivals, differences) <= share

    def _have_no_spot(self, pairs: Rows) -> Mask:
        """Whether no cell of their fingerprints differs much, in the best orientation."""
        _, spot, is_turned = compare_in_place(self._greys[pairs])
        relit = np.ptp(self._exposure[pairs], axis=1).max(axis=1)
        relit[relit <= _RELIT] = 0
        most = np.where(is_turned, _SPOT_IF_TURNED, _SPOT) + _SPOT_IF_RELIT * relit
        return np.asarray(spot <= most)

    def _rivals(self, rows: Rows) -> Rows:
        """(rows, rivals): as a rule, the likest images of other classes."""
        if self._by_own_class:
            return self._of_own_class(rows)
        unlike = self._unlike(rows, np.arange(len(self._ways)))
        unlike[np.equal.outer(self._ways[rows], self._ways)] = np.inf
        return smallest(unlike, min(_RIVALS, len(self._ways) - np.bincount(self._ways).max()))

    def _of_own_class(self, rows: Rows, most_rank: float = np.inf) -> Rows:
        """(rows, 1): each image's median neighbour, or that of this rank if it is nearer."""
        found = np.empty((len(rows), 1), np.intp)
        for way in np.unique(self._ways[rows]):
            own, members = self._ways[rows] == way, np.flatnonzero(self._ways == way)
            rank = int(min(len(members) // 2, most_rank))
            found[own, 0] = members[self._unlike(rows[own], members).argpartition(rank)[:, rank]]
        return found

    def _unlike(self, these: Rows, those: Rows) -> Floats:
        """(these, those): one less the correlation of the middles, in the best orientation."""
        others = self._middles[those].reshape(len(those), -1).T
        best = np.full((len(these), len(those)), -1, np.float32)
        for turned in orientations(self._middles[these]):
            np.maximum(best, turned @ others, out=best)
        return 1 - best


def _passing(pairs: Rows, test: Callable[[Rows], Mask]) -> Rows:
    """Those that pass a test, which is given a block at a time."""
    return np.vstack([pairs[:0], *(pairs[at][test(pairs[at])] for at in blocks(len(pairs)))])


def _shares(
    unlike: Floats,
    pairs: Rows,
    rivals_of: Callable[[Rows], Rows],
    differences: Callable[[Rows], Floats],
) -> Floats:
    """The pairs' differences (…, pairs), over the `differences` from their rivals."""
    rows, places = np.unique(pairs, return_inverse=True)
    rivals = rivals_of(rows)
    usual = differences(_paired(rows, rivals)).reshape(*unlike.shape[:-1], *rivals.shape)
    of_both = np.sqrt((usual.mean(axis=-1).clip(0) + _FLOOR)[..., places].prod(axis=-1))
    return np.asarray((unlike + _FLOOR) / of_both)


def _paired(rows: Rows, others: Rows) -> Rows:
    """Each row with each of its others, which are (rows, others)."""
    return np.column_stack([rows.repeat(others.shape[1]), others.ravel()])
