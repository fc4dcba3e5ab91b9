"""Augmented copies: one photo mirrored, turned, cropped, or in another light or colour.

Only images with the same label can be such copies, since the orientation or the light may be what
tells the classes apart. Each image is aligned with its few nearest neighbours in its class. A pair
are copies if they then differ far less than each does from its rivals, which are the likest images
of other classes, aligned in the same way (a ratio test, as for matching keypoints).
"""

from collections.abc import Callable, Hashable, Sequence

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
    linked,
    smallest,
    squared_distances,
    standardised,
)
from hardshot_models.copies.signature import Floats, Signature, grids_of, speckles_of, vectors_of

_NEIGHBOURS = 2
"""By the fingerprint, and as many again by the embedding."""
_RIVALS = 2
_FEWEST_IMAGES = 3  # A pair and a rival.
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)

# These were chosen in field domains and on parts from production lines. A share is a pair's
# difference over that from their rivals.
_MOST_SPECKLE = 0.55
_SHARE_OF_SPECKLE = 0.7
_SHARE_OF_SPECKLE_IN_PLACE = 0.35
"""Look-alike parts lie in place too, and only their speckles tell them apart."""
_SHARES = 0.06
"""The product of the speckles' share and the fingerprints'."""
_SHARE_WITHOUT_SPECKLE = 0.05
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


def join_augmented(
    images: Sequence[Signature],
    labels: Sequence[Hashable],
    groups: Sequence[int],
    *,
    by_own_class: bool = False,
) -> list[int]:
    """Join the `groups` of near copies that are augmented copies of one another. Each image's
    group is the place of its first image. An image whose label is None joins nothing. With
    `by_own_class`, an image's rival is a usual one of its own class."""
    scenes = set(firsts(zip(groups, labels, strict=True)))
    of_scenes = [label if row in scenes else None for row, label in enumerate(labels)]
    if not len(pairs := _copies(images, of_scenes, by_own_class=by_own_class)):
        return list(groups)
    return linked(len(images), [(range(len(images)), groups), (pairs[:, 0], pairs[:, 1])])


def copies_in_place(images: Sequence[Signature], labels: Sequence[Hashable]) -> Rows:
    """(pairs, 2): the places of copies that are mirrored, turned by quarters or relit, but neither
    rotated nor cropped. Their fingerprints are nearly equal, so they are seldom mistaken."""
    return _copies([Signature(each.fingerprint) for each in images], labels, by_own_class=True)


def _copies(images: Sequence[Signature], labels: Sequence[Hashable], *, by_own_class: bool) -> Rows:
    rows = [row for row, label in enumerate(labels) if label is not None]
    found = [np.empty((0, 2), np.intp)]
    if len(rows) >= _FEWEST_IMAGES and all(each.fingerprint for each in images):
        search = _Search([images[n] for n in rows], [labels[n] for n in rows], by_own_class)
        pairs = search.neighbours()
        found += [pairs[block][search.are_copies(pairs[block])] for block in blocks(len(pairs))]
    return np.array(rows, np.intp)[np.vstack(found)]


class _Search:
    """Pairs are arrays (pairs, 2) of rows. Without speckles, only copies in place are found."""

    def __init__(
        self, images: Sequence[Signature], labels: Sequence[Hashable], by_own_class: bool
    ) -> None:
        self._ways, self._vectors = np.array(firsts(labels)), vectors_of(images)
        self._speckles = speckles_of(images)
        self._by_own_class = by_own_class or self._speckles is None or not self._ways.any()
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

    def are_copies(self, pairs: Rows) -> NDArray[np.bool_]:
        if self._speckles is None:
            return self._by_pixels(pairs)
        return self._by_speckles(pairs, self._speckles)

    def _by_speckles(self, pairs: Rows, speckles: Floats) -> NDArray[np.bool_]:
        def compare(some: Rows) -> tuple[Floats, NDArray[np.bool_]]:
            of_speckles, poses = compare_speckles(speckles, some)
            of_pixels, has_moved = compare_in_pose(self._greys[some], poses)
            return np.stack([of_speckles, of_pixels]), has_moved

        found = compare_speckles(speckles, pairs)[0] <= _MOST_SPECKLE
        if len(likely := pairs[found]):
            unlike, has_moved = compare(likely)
            speckle, pixels = self._shares(unlike, likely, lambda some: compare(some)[0])
            in_place = self._in_place(likely)[1] & (speckle <= _SHARE_OF_SPECKLE_IN_PLACE)
            moved = has_moved & (speckle <= _SHARE_OF_SPECKLE)
            found[found] = (in_place | moved) & (speckle * pixels <= _SHARES)
        return found

    def _by_pixels(self, pairs: Rows) -> NDArray[np.bool_]:
        unlike, found = self._in_place(pairs)
        if found.any():
            shares = self._shares(unlike[found], pairs[found], lambda some: self._in_place(some)[0])
            found[found] = shares <= _SHARE_WITHOUT_SPECKLE
        return found

    def _in_place(self, pairs: Rows) -> tuple[Floats, NDArray[np.bool_]]:
        """Their differences in the best orientation, and whether no spot stands out."""
        unlike, spot, is_turned = compare_in_place(self._greys[pairs])
        relit = np.ptp(self._exposure[pairs], axis=1).max(axis=1)
        relit[relit <= _RELIT] = 0
        return unlike, spot <= np.where(is_turned, _SPOT_IF_TURNED, _SPOT) + _SPOT_IF_RELIT * relit

    def _shares(self, unlike: Floats, pairs: Rows, differences: Callable[[Rows], Floats]) -> Floats:
        """The pairs' differences (…, pairs), over the `differences` from their rivals."""
        rows, places = np.unique(pairs, return_inverse=True)
        rivals = self._usual_of_own_class(rows) if self._by_own_class else self._rivals(rows)
        usual = differences(_paired(rows, rivals)).reshape(*unlike.shape[:-1], *rivals.shape)
        of_both = np.sqrt((usual.mean(axis=-1).clip(0) + _FLOOR)[..., places].prod(axis=-1))
        return np.asarray((unlike + _FLOOR) / of_both)

    def _rivals(self, rows: Rows) -> Rows:
        """(rows, rivals)."""
        unlike = self._unlike(rows, np.arange(len(self._ways)))
        unlike[np.equal.outer(self._ways[rows], self._ways)] = np.inf
        return smallest(unlike, min(_RIVALS, len(self._ways) - np.bincount(self._ways).max()))

    def _usual_of_own_class(self, rows: Rows) -> Rows:
        """(rows, 1): each image's median neighbour."""
        found = np.empty((len(rows), 1), np.intp)
        for way in np.unique(self._ways[rows]):
            own, members = self._ways[rows] == way, np.flatnonzero(self._ways == way)
            middle = len(members) // 2
            found[own, 0] = members[
                self._unlike(rows[own], members).argpartition(middle)[:, middle]
            ]
        return found

    def _unlike(self, these: Rows, those: Rows) -> Floats:
        """(these, those): one less the correlation of the middles, in the best orientation."""
        others = self._middles[those].reshape(len(those), -1).T
        best = np.full((len(these), len(those)), -1, np.float32)
        for turned in orientations(self._middles[these]):
            np.maximum(best, turned @ others, out=best)
        return 1 - best


def _paired(rows: Rows, others: Rows) -> Rows:
    """Each row with each of its others, which are (rows, others)."""
    return np.column_stack([rows.repeat(others.shape[1]), others.ravel()])
