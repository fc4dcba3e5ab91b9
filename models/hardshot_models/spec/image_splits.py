"""Splitting by images: the same classes in every part, and never a near copy on two sides."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hardshot_models.spec.card import Part
from hardshot_models.spec.splits import PARTS

FEWEST_IN_A_PART = 2
FEWEST_IMAGES = len(PARTS) * FEWEST_IN_A_PART
"""A smaller class is only trained on."""
HELD_OUT: Mapping[Part, float] = {"test": 0.25, "val": 0.1}

# A copy is this much nearer than an image's tenth neighbour, in squared distance. The tenth,
# because nearer ones may be copies themselves.
_COPY_SHARE = 0.25
_NEIGHBOUR = 10
_LEAST_VARIANCE = 4.0  # Keeps the noise of a blank image from counting as its content.
_ROUNDING = 1e-5
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class SplitImage:
    label: Hashable
    fingerprint: bytes
    part: Part | None = None
    """Where it must go, if that is settled."""


def split_images(images: Sequence[SplitImage], fill: Collection[Part] = PARTS) -> list[Part]:
    """A part for each image. The parts in `fill` take their share of each class from its first
    images, so shuffle those. If copies are settled in two parts, the earlier part takes them."""
    groups = near_copies(images)
    sizes = Counter(label for group in groups for label in {images[row].label for row in group})
    filled: dict[Part, Counter[Hashable]] = defaultdict(Counter)
    parts: dict[int, Part] = {}

    def wanting(label: Hashable) -> Part:
        for part, share in HELD_OUT.items():
            wanted = max(FEWEST_IN_A_PART, round(share * sizes[label]))
            if part in fill and sizes[label] >= FEWEST_IMAGES and filled[part][label] < wanted:
                return part
        return "train"

    # Images without a copy come first: a held-out episode must not have one as support and query.
    for group in sorted(groups, key=lambda group: (len(group) > 1, min(group))):
        settled = [part for part in PARTS if any(images[row].part == part for row in group)]
        part = settled[0] if settled else wanting(images[min(group)].label)
        filled[part].update({images[row].label for row in group})
        parts |= dict.fromkeys(group, part)
    return [parts[row] for row in range(len(images))]


def unsettled(images: Sequence[SplitImage]) -> tuple[list[SplitImage], set[Part]]:
    """The arguments of `split_images` that make the parts that a layout lacks from its training
    images."""
    missing = HELD_OUT.keys() - {image.part for image in images}
    return [
        replace(image, part=None) if missing and image.part == "train" else image
        for image in images
    ], missing


def near_copies(images: Sequence[SplitImage]) -> list[set[int]]:
    """Groups of rows that differ by little but size, compression, exposure or a mirror."""
    grids = np.array([np.frombuffer(image.fingerprint, np.uint8) for image in images], np.float32)
    side, sizes = round((grids.shape[1] / 3) ** 0.5), Counter(image.label for image in images)
    grids -= grids.mean(axis=1, keepdims=True)
    grids /= np.sqrt(grids.shape[1] * (grids.var(axis=1, keepdims=True) + _LEAST_VARIANCE))
    mirrored = grids.reshape(-1, side, side, 3)[:, :, ::-1].reshape(grids.shape)
    lengths = np.square(grids).sum(axis=1)

    near: list[set[int]] = []
    for start in range(0, len(grids), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        products = np.maximum(grids[rows] @ grids.T, mirrored[rows] @ grids.T)
        all_distances = lengths[rows, None] + lengths - 2 * products
        for image, distances in zip(images[rows], all_distances, strict=True):
            # Within the class, or a small class of similar images would be one group.
            neighbour = min(_NEIGHBOUR, sizes[image.label] // 2)
            limit = _COPY_SHARE * np.partition(distances, neighbour)[neighbour] + _ROUNDING
            near.append(set(np.flatnonzero(distances <= limit).tolist()))
    from scipy.cluster.hierarchy import DisjointSet  # noqa: PLC0415  It is slow to load.

    groups = DisjointSet(range(len(grids)))
    for row, others in enumerate(near):
        for other in others:
            if row in near[other]:
                groups.merge(row, other)
    subsets: list[set[int]] = groups.subsets()
    return subsets
