"""A data set of class folders, from a zip or from a folder on this machine."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from hardshot.errors import InvalidError, TooLargeError, listing
from hardshot.intake.archive import open_archive
from hardshot.intake.entries import Entry, clean_name, wrapper
from hardshot.intake.files import check_headers
from hardshot.intake.spool import Spool, Spooled
from hardshot.schemas.admin import SplitBy
from hardshot.settings import Settings
from hardshot_models.images import fingerprint, load_image
from hardshot_models.spec.card import Part
from hardshot_models.spec.datasets import open_dataset, shuffle_key
from hardshot_models.spec.errors import DataError, ImageError
from hardshot_models.spec.image_splits import SplitImage, split_images, unsettled
from hardshot_models.spec.splits import (
    BY_IMAGES,
    FEWEST_CLASSES,
    PART_FOLDERS,
    PARTS,
    SPLIT_FILE,
    Split,
    completed,
    layout_of,
    natural_split,
    parse_split,
)

_LAYOUT = "Put each class's images in a folder of its own, or those in train, val and test folders."
_DECODED_SIZE = 32


@dataclass(frozen=True)
class ClassImage:
    file: str
    label: str
    content: Spooled
    part: Part | None = None
    """In a split by images."""


@dataclass(frozen=True)
class ClassImages:
    images: list[ClassImage]
    """Each class's are in a fixed shuffle, so that its first n are a sample."""
    split: Split
    """In a split by images, it only gives the credit."""
    skipped: list[str]
    notes: list[str]


def read_dataset_zip(
    file: IO[bytes], spool: Spool, settings: Settings, by: SplitBy | None
) -> ClassImages:
    entries = open_archive(file, lambda count: _check_count(count // 2, settings)).files
    pictures = [entry for entry in entries if entry.is_image()]
    if not pictures:
        raise InvalidError("no_images", f"The zip has no images. {_LAYOUT}")
    _check_count(len(pictures), settings)
    check_dataset_size(sum(entry.size for entry in pictures), settings)
    root = wrapper(pictures)
    placed = _place(pictures, root)
    classes = {place.label for place in placed.values()}
    layout = layout_of((place.part, place.label) for place in placed.values())
    parts_share_classes = layout is not None and len(layout.classes) > len(classes)
    stated = [entry for entry in entries if entry.file == "/".join([*root, SPLIT_FILE])]
    split = _stated_split(stated[0], classes, spool) if stated else natural_split(classes, layout)

    listed, images = set(split.classes), []
    used = [entry for entry in pictures if placed[entry.file].label in listed]
    used.sort(key=lambda entry: (placed[entry.file].label, shuffle_key(placed[entry.file].name)))
    for entry in used:
        place, content = placed[entry.file], spool.add(entry.file, entry.chunks())
        part = place.part if parts_share_classes and not stated else None
        images.append(ClassImage(entry.file, place.label, content, part))
    kept = {entry.file for entry in (*used, *stated)}
    skipped = [entry.file for entry in entries if entry.file not in kept]
    return _made_trainable(ClassImages(images, split, skipped, []), settings, by)


def read_dataset_folder(folder: Path, split: str | None, settings: Settings) -> ClassImages:
    """As `hardshot train` would read it."""
    by: SplitBy | None = "images" if split == BY_IMAGES else None
    dataset, images = open_dataset(folder, None if by else split), []
    for label, paths in dataset.files.items():
        for number, path in enumerate(map(Path, map(str, paths))):
            with path.open("rb") as file:
                content = Spooled(
                    path, hashlib.file_digest(file, "sha256").hexdigest(), file.tell()
                )
            name = clean_name(path.relative_to(folder).as_posix())
            part = dataset.image_parts[label][number] if dataset.image_parts else None
            images.append(ClassImage(name, clean_name(label), content, part))
    parts: dict[str, object] = {
        part: tuple(map(clean_name, dataset.split.part(part))) for part in PARTS
    }
    found = ClassImages(images, dataset.split.model_copy(update=parts), [], [])
    return _made_trainable(found, settings, by)


def _made_trainable(found: ClassImages, settings: Settings, by: SplitBy | None) -> ClassImages:
    """Without its damaged images, and with all three parts."""
    check_headers(((image.file, image.content.path) for image in found.images), settings)
    fingerprints, damaged = _decode(found.images, settings)
    images, split = [image for image in found.images if image.file in fingerprints], found.split
    notes = [f"Skipped what could not be decoded: {listing(damaged)}."] if damaged else []
    sizes = Counter(image.label for image in images)
    if len(sizes) < 2:
        detail = f"Training needs two classes or more, and this has {describe_classes(sizes)}."
        raise InvalidError("too_few_classes", f"{detail} {_LAYOUT}")

    by_folders = any(image.part for image in images)
    if by_folders and by == "classes":
        detail = "Its train, val and test folders share classes, so it cannot be split by classes."
        raise InvalidError("invalid_split", detail)
    if by == "images" or by_folders or (by is None and len(sizes) < FEWEST_CLASSES):
        unsplit = [SplitImage(each.label, fingerprints[each.file], each.part) for each in images]
        parts = split_images(*unsettled(unsplit))
        if moved := [i.file for i, p in zip(images, parts, strict=True) if i.part not in (None, p)]:
            notes.append(
                f"{len(moved)} images changed parts, to make one that was missing or to stay with "
                "their near copies."
            )
        images = [replace(image, part=part) for image, part in zip(images, parts, strict=True)]
    else:
        left: dict[str, object] = {p: tuple(c for c in split.part(p) if c in sizes) for p in PARTS}
        given = split.model_copy(update=left)
        if (split := completed(given)) != given:
            moved = sorted(set(given.train) - set(split.train))
            notes.append(
                f"It lacked a part, so these training classes are held out: {listing(moved)}."
            )
    return ClassImages(images, split, [*found.skipped, *damaged], notes)


def describe_classes(sizes: Mapping[str, int]) -> str:
    return listing([f"'{name}' of {size} images" for name, size in sizes.items()]) or "none"


def _decode(images: list[ClassImage], settings: Settings) -> tuple[dict[str, bytes], list[str]]:
    """Each file's fingerprint, and the files that are damaged beyond their headers."""
    fingerprints, damaged = {}, []
    for image in images:
        try:
            pixels = load_image(image.content.path, _DECODED_SIZE, settings.pixel_limits)
            fingerprints[image.file] = fingerprint(pixels)
        except ImageError:
            damaged.append(image.file)
    return fingerprints, damaged


def check_dataset_size(size: int, settings: Settings) -> None:
    if size > settings.max_dataset_bytes:
        raise TooLargeError(
            "dataset_too_large",
            f"A data set's zip may be {settings.limit('max_dataset_bytes')}, packed or unpacked. "
            "Send smaller images, or use `hardshot dataset add` on the service's machine.",
        )


def _check_count(count: int, settings: Settings) -> None:
    if count > settings.max_dataset_images:
        detail = f"A data set's upload may have {settings.limit('max_dataset_images')} images."
        raise TooLargeError("too_many_images", detail)


class _Place(NamedTuple):
    part: Part | None
    label: str
    name: str
    """Below its class's folder."""


def _place(entries: list[Entry], root: list[str]) -> dict[str, _Place]:
    paths = {entry.file: PurePosixPath(entry.file).parts[len(root) :] for entry in entries}
    depth = int(all(path[0].lower() in PART_FOLDERS for path in paths.values()))
    if lost := [file for file, path in paths.items() if len(path) < depth + 2]:
        detail = f"These images are in no class folder: {listing(lost)}. {_LAYOUT}"
        raise InvalidError("misplaced_image", detail, lost)
    return {
        file: _Place(
            PART_FOLDERS[path[0].lower()] if depth else None,
            path[depth],
            "/".join(path[depth + 1 :]),
        )
        for file, path in paths.items()
    }


def _stated_split(entry: Entry, classes: set[str], spool: Spool) -> Split:
    try:
        split = parse_split(spool.add(entry.file, entry.chunks()).path.read_bytes(), entry.file)
    except DataError as error:
        raise InvalidError("invalid_split", str(error), [entry.file]) from None
    if not split.classes or (missing := sorted(set(split.classes) - classes)):
        fault = f"classes that have no images: {listing(missing)}" if split.classes else "no class"
        raise InvalidError("invalid_split", f"{entry.file} lists {fault}.", [entry.file])
    return split
