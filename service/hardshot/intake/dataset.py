"""A data set, from an upload or from a folder on this machine."""

import contextlib
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from posixpath import basename

from hardshot.errors import InvalidError, listing
from hardshot.intake.arrangement import arrange
from hardshot.intake.entries import Entry, Tree, clean_name, notices, role_of
from hardshot.intake.files import check_places, skipped_files
from hardshot.intake.layouts.layout import Layout, Purpose
from hardshot.intake.manifest import Manifest
from hardshot.intake.screening import screen
from hardshot.intake.spool import Spool, check_dataset_images
from hardshot.intake.tables.sheet import Budget
from hardshot.intake.tables.sources import is_surely_table, read_content
from hardshot.schemas import Notice
from hardshot.schemas.admin import SplitBy
from hardshot_models.copies.splits import SplitImage, split_images, unsettled
from hardshot_models.images import THUMBNAIL_SIZE, load_frame
from hardshot_models.spec import splits
from hardshot_models.spec.card import Part
from hardshot_models.spec.datasets import ImageDataset, shuffle_key
from hardshot_models.spec.errors import DataError, ImageError
from hardshot_models.spec.image_files import is_clutter
from hardshot_models.spec.splits import PARTS, SPLIT_FILE, Split

_LAYOUT = "Put each class's images in a folder of its own, or those in train, val and test folders."
_LIMITS = ("max_image_bytes", "max_dataset_bytes", "max_dataset_images")
_TABLE_BYTES = 16 * 10**6


@dataclass(frozen=True, kw_only=True)
class ClassImages(Manifest):
    """Training images count as support, and held-out ones as queries. Each class's are in a fixed
    shuffle, so that its first n are a sample."""

    split: Split
    """In a split by images, it only gives the credit."""
    parts: Mapping[str, Part]
    """By file, in a split by images."""
    skipped: list[str]

    def for_training(self, name: str) -> ImageDataset:
        files, parts = defaultdict(list), defaultdict(list)
        for image in self.images:
            files[str(image.label)].append(self.uploaded[image.key])
            if self.parts:
                parts[str(image.label)].append(self.parts[image.file])
        return ImageDataset(name, dict(files), self.split, dict(parts) or None)


def note(message: str) -> Notice:
    return Notice(code="dataset_note", message=message, files=[])


def read_dataset_folder(folder: Path, split: str | None, spool: Spool) -> ClassImages:
    """Read a folder as its upload would be read, but with no copies and no size limits. Images that
    lie beside the class folders are skipped, as `hardshot train` does."""
    paths = {clean_name(path.relative_to(folder).as_posix()): path for path in _files_in(folder)}
    tree = Tree([Entry.of_file(name, path) for name, path in paths.items()])
    strays = [image.file for image in tree.images if "/" not in image.file]
    if len(strays) * 2 <= len(paths) and not any(map(is_surely_table, paths)):
        tree.images = [image for image in tree.images if "/" in image.file]
        tree.warnings += notices("unused_folder", "Skipped images in no class folder", strays)
    settings = spool.settings.model_copy(update=dict.fromkeys(_LIMITS, sys.maxsize))
    spool = replace(spool, settings=settings, is_dataset=True)
    if split == splits.BY_IMAGES:
        return read_dataset(tree, spool, "images")
    return read_dataset(tree, spool, None, splits.read_split(split) if split else None)


def _files_in(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if not is_clutter(path.name):
            yield from _files_in(path) if path.is_dir() else [path] * path.is_file()


def read_dataset(
    tree: Tree, spool: Spool, by: SplitBy | None, given: Split | None = None
) -> ClassImages:
    stated = _split_file(tree)
    tree.others = [entry for entry in tree.others if entry is not stated]
    budget = Budget(_TABLE_BYTES, max(spool.settings.max_dataset_images, Budget.rows))
    layout = arrange(tree, Purpose(_check, _LAYOUT, is_dataset=True), spool.options, budget)
    labels = {e.file: e.label for e in layout.entries if e.label}
    parts = {e.file: e.part or "train" for e in layout.entries if e.label}
    classes, has_parts = set(labels.values()), len(set(parts.values())) > 1
    folders = splits.layout_of((parts[f], labels[f]) for f in labels) if has_parts else None
    source = given or stated
    split = _checked_split(source, classes) if source else splits.natural_split(classes, folders)
    if source or not folders or len(folders.classes) == len(classes):
        parts = {}  # They divide its classes, and not its images.

    listed = set(split.classes)
    used = sorted((entry for entry in layout.entries if entry.label in listed), key=_shuffled)
    check_dataset_images(len(used), spool.settings)
    (found, _), sound = screen(used, spool, None), {}
    by_file = {image.file: image for image in found.images}
    for file, image in by_file.items():
        with contextlib.suppress(ImageError):
            path, limits = found.uploaded[image.key], spool.settings.pixel_limits
            frame = load_frame(path, THUMBNAIL_SIZE, limits)
            sound[file] = SplitImage.of(image.label, frame, parts.get(file))
    split, parts, notes = _completed(split, sound, by)

    of_class = {name: part for part in PARTS for name in split.part(part)}
    images = [replace(by_file[f], role=role_of(parts.get(f) or of_class[labels[f]])) for f in sound]
    why = "Skipped images that have no label, since nothing can be learned from them"
    warnings = [
        *notices(
            "dataset_note", "Skipped what could not be decoded", sorted(by_file - sound.keys())
        ),
        *notes,
        *skipped_files(layout.skipped),
        *notices("unlabelled_file", why, [e.file for e in layout.entries if not e.label]),
        *(w for w in layout.warnings if w.code not in ("unlisted_file", "unlabelled_folder")),
        *found.warnings,
    ]
    kept = {*sound, *(table.file.partition("#")[0] for table in layout.tables if table.used)}
    skipped = [e.file for e in (*tree.images, *tree.others) if e.file not in kept]
    paths = {image.key: found.uploaded[image.key] for image in images}
    return ClassImages(images, warnings, paths, layout, split=split, parts=parts, skipped=skipped)


def _check(layout: Layout) -> None:
    check_places(layout, "class")
    _check_classes(Counter(entry.label for entry in layout.entries if entry.label), layout.advice)


def _check_classes(sizes: Mapping[str, int], advice: str) -> None:
    if len(sizes) < 2:
        detail = f"Training needs two classes or more, and this has {describe_classes(sizes)}."
        raise InvalidError("too_few_classes", f"{detail} {advice}")


def _shuffled(entry: Entry) -> tuple[str | None, object]:
    """A sort key that shuffles each class by file name, as `hardshot train` does."""
    name = f"/{entry.file}".partition(f"/{entry.label}/")[2] or entry.file
    return entry.label, shuffle_key(name)


def _completed(
    split: Split, images: Mapping[str, SplitImage], by: SplitBy | None
) -> tuple[Split, dict[str, Part], list[Notice]]:
    """A split into train, val and test, each image's part if it is by images, and what changed."""
    _check_classes(sizes := Counter(str(each.label) for each in images.values()), _LAYOUT)
    by_folders = any(image.part for image in images.values())
    if by_folders and by == "classes":
        detail = "Its train, val and test folders share classes, so it cannot be split by classes."
        raise InvalidError("invalid_split", detail)
    if by == "images" or by_folders or (by is None and len(sizes) < splits.FEWEST_CLASSES):
        parts = dict(zip(images, split_images(*unsettled(list(images.values()))), strict=True))
        count = sum(images[file].part not in (None, part) for file, part in parts.items())
        why = "to make one that was missing or to stay with their near copies"
        return split, parts, [note(f"{count} images changed parts, {why}.")] if count else []
    left: dict[str, object] = {p: tuple(c for c in split.part(p) if c in sizes) for p in PARTS}
    whole = splits.completed(split := split.model_copy(update=left))
    moved = listing(sorted(set(split.train) - set(whole.train)))
    said = f"It lacked a part, so these training classes are held out: {moved}."
    return whole, {}, [note(said)] if moved else []


def describe_classes(sizes: Mapping[str, int]) -> str:
    return listing([f"'{name}' of {size} images" for name, size in sizes.items()]) or "none"


def _split_file(tree: Tree) -> Entry | None:
    """The one that lies beside the class folders, or further out."""
    found = (entry for entry in tree.others if basename(entry.file) == SPLIT_FILE)
    outermost = min(found, key=lambda entry: len(entry.file), default=None)
    folder = outermost.file.removesuffix(SPLIT_FILE) if outermost else ""
    return outermost if all(image.file.startswith(folder) for image in tree.images) else None


def _checked_split(given: Split | Entry, classes: set[str]) -> Split:
    if isinstance(given, Split):
        parts: dict[str, object] = {p: tuple(map(clean_name, given.part(p))) for p in PARTS}
        split, file = given.model_copy(update=parts), "The split"
    else:
        file = given.file
        try:
            split = splits.parse_split(read_content(given, Budget()), file)
        except DataError as error:
            raise InvalidError("invalid_split", str(error), [file]) from None
    if not split.classes or (missing := sorted(set(split.classes) - classes)):
        fault = f"classes that have no images: {listing(missing)}" if split.classes else "no class"
        raise InvalidError("invalid_split", f"{file} lists {fault}.", [file])
    return split
