"""Data sets on disk: one folder of images for each class."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, Self

from hardshot_models.spec import image_files
from hardshot_models.spec.card import Architecture, DataUse, Part
from hardshot_models.spec.errors import DataError
from hardshot_models.spec.splits import (
    FEWEST_IN_A_PART,
    PART_FOLDERS,
    PARTS,
    SPLIT_FILE,
    Split,
    layout_of,
    natural_split,
    read_split,
)

_NAMED_IN_A_MESSAGE = 10


class ImageFile(Protocol):
    """A path, or a file that the service stores. Errors name it by `str`."""

    @property
    def name(self) -> str: ...

    def read_bytes(self) -> bytes: ...


@dataclass(frozen=True)
class ImageDataset:
    """Images by class. Each class's files are in a fixed shuffle, so the first n are a sample."""

    name: str
    files: Mapping[str, Sequence[ImageFile]]
    split: Split
    image_parts: Mapping[str, Sequence[Part]] | None = None
    """The part of each file, if it is split by images. Its `split` then only gives the credit."""
    collection: str | None = None
    """The name that it shares with other data sets, as one task of several."""

    @property
    def by_images(self) -> bool:
        return self.image_parts is not None

    def part(self, part: Part, limit: int | None = None) -> dict[str, Sequence[ImageFile]]:
        """The classes of one part, with at most `limit` images each."""
        if self.image_parts is None:
            return {name: self.files[name][:limit] for name in sorted(self.split.part(part))}
        classes: dict[str, Sequence[ImageFile]] = {}
        for name in sorted(self.files):
            placed = zip(self.files[name], self.image_parts[name], strict=True)
            if len(files := [file for file, own in placed if own == part]) >= FEWEST_IN_A_PART:
                classes[name] = files[:limit]
        return classes if len(classes) > 1 else {}

    def held_out(self) -> Self:
        """A copy of a data set that is split by images, whose validation images are test images."""
        parts: dict[str, list[Part]] = {
            name: ["train" if part == "train" else "test" for part in each]
            for name, each in (self.image_parts or {}).items()
        }
        return replace(self, image_parts=parts)

    def describe(self) -> DataUse:
        return DataUse(
            name=self.name,
            credit=self.split.credit,
            terms=self.split.terms,
            classes={part: len(self.part(part)) for part in PARTS},
            by_images=self.by_images,
        )


def read_folders(folder: Path, split: str | Path | None, seed: int) -> ImageDataset:
    """List a folder's images by class, with a split file, a published split, or else its own."""
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder. Give one that holds a folder for each class.")
    folders = _class_folders(folder)
    if any(len(places) > 1 for places in folders.values()):
        if split is not None:
            raise DataError(f"The folders of {folder} split its images, so it takes no split.")
        return _split_by_its_folders(folder, folders)
    classes = {name: path for name, ((_, path),) in folders.items()}
    layout = layout_of((part, name) for name, ((part, _),) in folders.items())
    if split is None and (folder / SPLIT_FILE).is_file():
        split = folder / SPLIT_FILE
    chosen = natural_split(classes, layout, seed) if split is None else read_split(split)
    if missing := sorted(set(chosen.classes) - set(classes)):
        raise DataError(f"{folder} has no folder for these classes of its split: {_some(missing)}.")
    files = {name: _images_in(classes[name]) for name in chosen.classes}
    if empty := sorted(name for name, paths in files.items() if not paths):
        raise DataError(f"These classes of {folder} have no images: {_some(empty)}.")
    return ImageDataset(chosen.name or folder.resolve().name, files, chosen)


def trains_site_map(
    base: Architecture | None, learner: str | None, datasets: Sequence[ImageDataset]
) -> bool:
    by_images = all(dataset.by_images for dataset in datasets)
    return by_images and base is not None and base.takes_site_map(learner)


def shuffle_key(name: str) -> bytes:
    """Orders a class's files by their names below its folder, as if at random."""
    return hashlib.sha256(name.encode(errors="replace")).digest()


def _class_folders(folder: Path) -> dict[str, list[tuple[Part | None, Path]]]:
    """Each class's folders, with the part that each lies in, if the layout has parts."""
    top = _subfolders(folder)
    if not top:
        raise DataError(f"{folder} holds no class folders. Put each class's images in a folder.")
    if not all(name.lower() in PART_FOLDERS for name in top):
        return {name: [(None, path)] for name, path in top.items()}
    classes: dict[str, list[tuple[Part | None, Path]]] = {}
    for part, parent in top.items():
        for name, path in _subfolders(parent).items():
            classes.setdefault(name, []).append((PART_FOLDERS[part.lower()], path))
    return classes


def _split_by_its_folders(
    folder: Path, classes: Mapping[str, Sequence[tuple[Part | None, Path]]]
) -> ImageDataset:
    placed = {
        name: [(file, part) for part, path in places for file in _images_in(path) if part]
        for name, places in classes.items()
    }
    files = {name: [file for file, _ in each] for name, each in placed.items()}
    parts = {name: [part for _, part in each] for name, each in placed.items()}
    return ImageDataset(folder.resolve().name, files, Split(), parts)


def _subfolders(folder: Path) -> dict[str, Path]:
    paths = sorted(path for path in folder.iterdir() if path.is_dir())
    return {path.name: path for path in paths if not image_files.is_clutter(path.name)}


def _images_in(folder: Path) -> list[Path]:
    def name(path: Path) -> str:
        return path.relative_to(folder).as_posix()

    paths = [p for p in folder.rglob("*") if not image_files.is_clutter(name(p)) and _is_image(p)]
    return sorted(paths, key=lambda path: shuffle_key(name(path)))


def _is_image(path: Path) -> bool:
    def read_head() -> bytes:
        with path.open("rb") as file:
            return file.read(image_files.SNIFF_BYTES)

    return path.is_file() and image_files.is_meant_as_image(path.name, read_head)


def _some(names: list[str]) -> str:
    more = len(names) - _NAMED_IN_A_MESSAGE
    return ", ".join(names[:_NAMED_IN_A_MESSAGE]) + (f" and {more} more" if more > 0 else "")
