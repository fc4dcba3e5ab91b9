"""Augmented copies: one photo mirrored, turned, cropped, or in another light or colour.

Only images with the same label can be such copies, since the orientation or the light may be what
tells the classes apart. Look-alike parts make a likely pair now and then, whereas an export
augments most of its photos. So likely pairs only count where many images have one, and clear pairs
count anywhere.
"""

import zlib
from collections.abc import Hashable, Sequence

import numpy as np

from hardshot_models.copies.matching import Mask, Matcher
from hardshot_models.copies.neighbours import Rows, firsts, linked
from hardshot_models.copies.signature import Signature

_FEWEST_IMAGES = 3  # A pair and a rival.
_SAMPLE = 16
"""So many images of each class are tried first."""
_AUGMENTED_CLASS = 1 / 2
_AUGMENTED_TASK = 1 / 3
_FEWEST_AUGMENTED = 4
"""A class or the whole task is augmented if these shares of its sample have a likely copy, and at
least this number."""


def join_augmented(
    images: Sequence[Signature],
    labels: Sequence[Hashable],
    groups: Sequence[int],
    *,
    by_own_class: bool = False,
    all_possible: bool = False,
) -> list[int]:
    """Join the `groups` of near copies that are augmented copies of one another.

    Args:
        images: All images.
        labels: Their classes. An image whose label is None joins nothing.
        groups: For each image, the place of the first of its near copies.
        by_own_class: Whether an image's rival is a usual one of its own class.
        all_possible: Whether every possible pair counts, however few there are.

    Returns:
        For each image, the place of the first image of its joined group.
    """
    scenes = set(firsts(zip(groups, labels, strict=True)))
    rows = _shuffled(images, [label if n in scenes else None for n, label in enumerate(labels)])
    if not len(rows):
        return list(groups)
    own = [labels[row] for row in rows]
    matcher = Matcher([images[row] for row in rows], own, by_own_class=by_own_class)
    pairs = matcher.neighbours()
    pairs = matcher.possible_pairs(pairs) if all_possible else _counted(matcher, pairs, own)
    one, other = rows[pairs].T
    return linked(len(images), [(range(len(images)), groups), (one, other)])


def clear_copies(images: Sequence[Signature], labels: Sequence[Hashable]) -> Rows:
    """(pairs, 2): the places of the clear pairs, which are sure enough to be told to a user."""
    if not len(rows := _shuffled(images, labels)):
        return np.empty((0, 2), np.intp)
    matcher = Matcher([images[n] for n in rows], [labels[n] for n in rows], by_own_class=False)
    return rows[matcher.clear_pairs(matcher.neighbours())]


def _shuffled(images: Sequence[Signature], labels: Sequence[Hashable]) -> Rows:
    """The places of the labelled images, in an order that only their content decides. There are
    none if they cannot be matched."""
    rows = [row for row, label in enumerate(labels) if label is not None]
    if len(rows) < _FEWEST_IMAGES or not all(each.fingerprint for each in images):
        rows = []
    return np.array(sorted(rows, key=lambda row: zlib.crc32(images[row].fingerprint)), np.intp)


def _counted(matcher: Matcher, pairs: Rows, labels: Sequence[Hashable]) -> Rows:
    """The likely pairs of augmented classes, and the clear pairs of the others."""
    ways, in_sample = np.array(firsts(labels)), np.zeros(len(labels), bool)
    for way in np.unique(ways):
        in_sample[np.flatnonzero(ways == way)[:_SAMPLE]] = True
    is_tried = in_sample[pairs].any(axis=1)
    tried = matcher.likely_pairs(pairs[is_tried])
    has_copy = np.isin(np.arange(len(ways)), tried)
    is_augmented = _are_augmented(ways[in_sample], has_copy[in_sample])
    all_count = is_augmented[ways[pairs[:, 0]]]
    return np.vstack(
        [
            tried[is_augmented[ways[tried[:, 0]]]],
            matcher.likely_pairs(pairs[all_count & ~is_tried]),
            matcher.clear_pairs(pairs[~all_count]),
        ]
    )


def _are_augmented(ways: Rows, has_copy: Mask) -> Mask:
    """By the number of each class, from a sample of images."""
    counts, sizes = np.bincount(ways, has_copy), np.bincount(ways)
    by_class = counts >= np.maximum(_AUGMENTED_CLASS * sizes, _FEWEST_AUGMENTED)
    by_task = counts.sum() >= max(_AUGMENTED_TASK * sizes.sum(), _FEWEST_AUGMENTED)
    return np.asarray(by_class | by_task)
