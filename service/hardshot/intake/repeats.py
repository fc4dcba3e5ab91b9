"""What an upload is added to, and which of its images that has or had already."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import PurePosixPath
from typing import TypeVar

from hardshot.intake.entries import Entry, notices
from hardshot.intake.layouts import names
from hardshot.intake.manifest import Image
from hardshot.schemas import Notice
from hardshot.storage.removals import label_digest

Labelled = TypeVar("Labelled", Entry, Image)


@dataclass(frozen=True)
class Inheritance:
    """What a revision's upload is added to."""

    images: Sequence[Image]
    append_queries: bool
    sample_range: tuple[float, float] | None = None
    removed: frozenset[str] = frozenset()
    """The `digests` and `label_digests` of what was removed from it."""
    former_names: Mapping[str, str] = field(default_factory=dict)
    """From the old names of its renamed classes to their present ones."""

    def renamed(self, images: Sequence[Labelled]) -> list[Labelled]:
        """The images with the former names of classes replaced by their present names."""
        return [replace(i, label=self.former_names.get(i.label or "", i.label)) for i in images]

    def beside(self, entries: Sequence[Entry | Image]) -> list[Image]:
        """The images that stay: uploaded queries replace the old ones."""
        replaced = not self.append_queries and any(entry.role == "query" for entry in entries)
        return [image for image in self.images if not (replaced and image.role == "query")]


def compare(
    readable: Sequence[tuple[Image, Image]], before: Inheritance
) -> tuple[list[Image], list[Image], list[Notice]]:
    """The images that are inherited, those that are new, and warnings about the others.

    `readable` has each image as it was sent and as it would be stored. A query that is sent again
    keeps its label, unless a table gives it one that has not been corrected before. Removed images
    come back only in an upload of nothing else.
    """
    parent, removed = before.images, before.removed
    by_path, kept = defaultdict(list), set(before.beside([sent for sent, _ in readable]))
    for image in parent:
        for path in {image.file, _unwrapped(image)}:
            by_path[image.key, path].append(image)

    def same(sent: Image, stored: Image) -> list[Image]:
        """The parent's images of that content and path, though one of the two may be wrapped."""
        keys = product((sent.key, stored.key), (sent.file, _unwrapped(sent)))
        return [i for key in keys for i in by_path.get(key, ()) if key[1] in (i.file, sent.file)]

    def relabels(sent: Image, stored: Image) -> bool:
        is_by_table = bool(sent.label) and f"/{sent.label}/" not in f"/{sent.file}"
        return is_by_table and removed.isdisjoint(label_digests([sent, stored]))

    for sent, stored in readable:
        if sent.role == "query" and not relabels(sent, stored):
            kept.update(same(sent, stored))
    new, repeated, unwanted = list[Image](), list[str](), list[Image]()
    for sent, stored in readable:
        if any(i.label or not relabels(sent, stored) for i in same(sent, stored) if i in kept):
            repeated.append(stored.file)
        elif removed and not removed.isdisjoint(digests([sent, stored])):
            unwanted.append(stored)
        else:
            new.append(stored)
    if len(unwanted) == len(readable):
        new, unwanted = unwanted, []
    why = "Skipped what was removed before. To bring them back, add these alone"
    warnings = notices("repeated_file", "Skipped what the episode has already", repeated)
    warnings += notices("removed_file", why, [image.file for image in unwanted])
    return [image for image in parent if image in kept], new, warnings


def digests(images: Iterable[Image]) -> set[str]:
    """Hashes of each image's content and path, with and without a wrapper folder."""
    places = (f"{i.key} {path}" for i in images for path in (i.file, _unwrapped(i)))
    return {hashlib.sha256(place.encode()).hexdigest() for place in places}


def label_digests(images: Iterable[Image]) -> set[str]:
    """Hashes of each labelled image's content and label."""
    return {label_digest(image.key, image.label) for image in images if image.label}


def former_names(images: Sequence[Image], removed: frozenset[str]) -> dict[str, str]:
    """An episode's renamed classes, by the names of their folders. A class was renamed if it is
    gone, and its images were all given one other label."""
    classes, present = {image.label for image in images}, defaultdict(set)
    for image in images:
        folder = PurePosixPath(image.file).parent.name
        if image.label and folder not in classes and label_digest(image.key, folder) in removed:
            present[folder].add(image.label)
    return {folder: labels.pop() for folder, labels in present.items() if len(labels) == 1}


def _unwrapped(image: Image) -> str:
    """A browser puts a folder's own name before its files. The CLI and many zips do not."""
    outer, _, rest = image.file.partition("/")
    is_wrapper = rest and outer != image.label and not names.plain_part(outer)
    return rest if is_wrapper else image.file
