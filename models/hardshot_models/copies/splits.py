"""Splitting by images: the same classes in every part, and never a near copy on two sides."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from hardshot_models.copies.signature import Signature
from hardshot_models.copies.speckle import encoded_speckle
from hardshot_models.images import Frame, fingerprint
from hardshot_models.spec.card import Part
from hardshot_models.spec.splits import FEWEST_IN_A_PART, PARTS

FEWEST_IMAGES = len(PARTS) * FEWEST_IN_A_PART
"""A smaller class is only trained on."""
HELD_OUT: Mapping[Part, float] = {"test": 0.25, "val": 0.1}


@dataclass(frozen=True)
class SplitImage:
    label: Hashable
    signature: Signature
    part: Part | None = None
    """Where it must go, if that is settled."""

    @classmethod
    def of(cls, label: Hashable, frame: Frame, part: Part | None = None) -> Self:
        speckle, area = encoded_speckle(frame.pixels), math.prod(frame.original_size)
        return cls(label, Signature(fingerprint(frame.pixels), speckle, area), part)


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
    """The groups of rows that are near or augmented copies."""
    sizes = Counter(image.label for image in images)
    labels = [image.label if sizes[image.label] >= FEWEST_IMAGES else None for image in images]
    groups, counts = _groups(images, labels, by_own_class=False), Counter[Hashable]()
    has_crowd = False
    for group in groups:
        members = Counter(labels[row] for row in group if labels[row] is not None)
        counts.update(members.keys())
        has_crowd |= any(2 * count > sizes[label] for label, count in members.items())
    # Identical parts of one class can all seem copies, and then none of them could be held out.
    if has_crowd or any(count < FEWEST_IMAGES for count in counts.values()):
        return _groups(images, labels, by_own_class=True)
    return groups


def _groups(
    images: Sequence[SplitImage], labels: Sequence[Hashable], *, by_own_class: bool
) -> list[set[int]]:
    from hardshot_models.copies import augmented, near  # noqa: PLC0415  SciPy is slow to load.

    signatures = [each.signature for each in images]
    scenes = near.group_copies(signatures, labels, by_own_class=by_own_class)
    # It does no harm to keep a few look-alikes on one side.
    photos = augmented.join_augmented(
        signatures, labels, scenes, by_own_class=by_own_class, all_possible=True
    )
    groups = defaultdict[int, set[int]](set)
    for row, first in enumerate(photos):
        groups[first].add(row)
    return list(groups.values())
