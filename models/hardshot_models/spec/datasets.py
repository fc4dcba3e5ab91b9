"""Data sets on disk: one folder of images for each class."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from hardshot_models.spec import image_files
from hardshot_models.spec.card import DataUse, Part
from hardshot_models.spec.errors import DataError
from hardshot_models.spec.splits import PARTS, SPLIT_FILE, Split, natural_split, read_split

_NAMED_IN_A_MESSAGE = 10


class ImageFile(Protocol):
    """A path, or whatever else can be read. Errors name it by `str`."""

    @property
    def name(self) -> str: ...

    def read_bytes(self) -> bytes: ...


@dataclass(frozen=True)
class ImageDataset:
    """Images by class. Each class's files are in a fixed shuffle, so the first n are a sample."""

    name: str
    files: Mapping[str, Sequence[ImageFile]]
    split: Split

    def part(self, part: Part, limit: int | None = None) -> dict[str, Sequence[ImageFile]]:
        """The classes of one part, with at most `limit` images each."""
        return {name: self.files[name][:limit] for name in sorted(self.split.part(part))}

    def describe(self) -> DataUse:
        return DataUse(
            name=self.name,
            credit=self.split.credit,
            terms=self.split.terms,
            classes={part: len(self.split.part(part)) for part in PARTS},
        )


def open_dataset(
    folder: str | Path, split: str | Path | None = None, seed: int = 0
) -> ImageDataset:
    """Open a data set of images, and split its classes for training, validation and testing.

    Args:
        folder: It holds a folder of images for each class, or `train`, `val` and `test` folders
            of such folders.
        split: A split file, or a published split: `cifar-fs`, `mini-imagenet` or
            `tiered-imagenet`. Without one, the split is the first there is of: the folder's
            `split.json`; its train, val and test folders; the published split of exactly these
            classes; and a shuffle into 64, 16 and 20% of the classes.
        seed: Decides that shuffle.

    Returns:
        The data set, with its `name`, its `files` by class and its `split`. No image is read yet.

    Raises:
        ModelsError: The folder has no classes, a class has no images, or the split does not fit.

    Example:
        >>> dataset = open_dataset("my-classes")
        >>> set(dataset.split.train) & set(dataset.split.test)
        set()

    References:
        Bertinetto et al., 2019 (CIFAR-FS); Ravi and Larochelle, 2017 (mini-ImageNet's split);
        Ren et al., 2018 (tieredImageNet).
    """
    folder = Path(folder)
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder. Give one that holds a folder for each class.")
    classes, layout = _class_folders(folder)
    if split is None and (folder / SPLIT_FILE).is_file():
        split = folder / SPLIT_FILE
    chosen = natural_split(classes, layout, seed) if split is None else read_split(split)
    if missing := sorted(set(chosen.classes) - set(classes)):
        raise DataError(f"{folder} has no folder for these classes of its split: {_some(missing)}.")
    files = {name: _images_in(classes[name]) for name in chosen.classes}
    if empty := sorted(name for name, paths in files.items() if not paths):
        raise DataError(f"These classes of {folder} have no images: {_some(empty)}.")
    return ImageDataset(chosen.name or folder.resolve().name, files, chosen)


def shuffle_key(name: str) -> bytes:
    """Orders a class's files by their names below its folder, as if at random."""
    return hashlib.sha256(name.encode(errors="replace")).digest()


def _class_folders(folder: Path) -> tuple[dict[str, Path], Split | None]:
    """The class folders by name, and the split that their layout states, if it does."""
    top = _subfolders(folder)
    if not top:
        raise DataError(f"{folder} holds no class folders. Put each class's images in a folder.")
    if not set(top) <= set(PARTS):
        return top, None
    parts = {part: _subfolders(path) for part, path in top.items()}
    classes: dict[str, Path] = {}
    for members in parts.values():
        if shared := sorted(set(classes) & set(members)):
            raise DataError(
                f"These classes are in more than one part of {folder}: {_some(shared)}. "
                "Few-shot parts must not share classes; give one folder of class folders instead."
            )
        classes |= members
    return classes, Split.model_validate({part: list(names) for part, names in parts.items()})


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
