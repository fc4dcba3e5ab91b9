"""A data set of class folders, from a zip or from a folder on this machine."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from hardshot.errors import InvalidError, TooLargeError, listing
from hardshot.intake.archive import open_archive
from hardshot.intake.entries import Entry, clean_name, wrapper
from hardshot.intake.files import check_headers
from hardshot.intake.spool import Spool, Spooled
from hardshot.settings import Settings
from hardshot_models.spec.datasets import open_dataset, shuffle_key
from hardshot_models.spec.errors import DataError
from hardshot_models.spec.splits import PARTS, SPLIT_FILE, Split, natural_split, parse_split

_LAYOUT = "Put each class's images in a folder of its own, or those in train, val and test folders."


@dataclass(frozen=True)
class ClassImage:
    file: str
    label: str
    content: Spooled


@dataclass(frozen=True)
class ClassImages:
    images: list[ClassImage]
    """Each class's are in a fixed shuffle, so that its first n are a sample."""
    split: Split
    skipped: list[str]


def read_dataset_zip(file: IO[bytes], spool: Spool, settings: Settings) -> ClassImages:
    entries = open_archive(file, lambda count: _check_count(count // 2, settings)).files
    pictures = [entry for entry in entries if entry.is_image()]
    if not pictures:
        raise InvalidError("no_images", f"The zip has no images. {_LAYOUT}")
    _check_count(len(pictures), settings)
    check_dataset_size(sum(entry.size for entry in pictures), settings)
    root = wrapper(pictures)
    placed, layout = _place(pictures, root)
    classes = {label for label, _ in placed.values()}
    stated = [entry for entry in entries if entry.file == "/".join([*root, SPLIT_FILE])]
    split = _stated_split(stated[0], classes, spool) if stated else natural_split(classes, layout)

    listed = set(split.classes)
    used = [entry for entry in pictures if placed[entry.file][0] in listed]
    used.sort(key=lambda entry: (placed[entry.file][0], shuffle_key(placed[entry.file][1])))
    images = [ClassImage(e.file, placed[e.file][0], spool.add(e.file, e.chunks())) for e in used]
    check_headers(((image.file, image.content.path) for image in images), settings)
    kept = {entry.file for entry in (*used, *stated)}
    return ClassImages(images, split, [entry.file for entry in entries if entry.file not in kept])


def read_dataset_folder(folder: Path, split: str | None, settings: Settings) -> ClassImages:
    """As `hardshot train` would read it."""
    dataset, images = open_dataset(folder, split), []
    for label, paths in dataset.files.items():
        for path in map(Path, map(str, paths)):
            with path.open("rb") as file:
                content = Spooled(
                    path, hashlib.file_digest(file, "sha256").hexdigest(), file.tell()
                )
            name = clean_name(path.relative_to(folder).as_posix())
            images.append(ClassImage(name, clean_name(label), content))
    check_headers(((image.file, image.content.path) for image in images), settings)
    parts: dict[str, object] = {
        part: tuple(map(clean_name, dataset.split.part(part))) for part in PARTS
    }
    return ClassImages(images, dataset.split.model_copy(update=parts), [])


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


def _place(
    entries: list[Entry], root: list[str]
) -> tuple[dict[str, tuple[str, str]], Split | None]:
    """Each file's class and its name below that, and the split that the folders state, if any."""
    paths = {entry.file: PurePosixPath(entry.file).parts[len(root) :] for entry in entries}
    depth = int(all(path[0] in PARTS for path in paths.values()))
    if lost := [file for file, path in paths.items() if len(path) < depth + 2]:
        detail = f"These images are in no class folder: {listing(lost)}. {_LAYOUT}"
        raise InvalidError("misplaced_image", detail, lost)
    placed = {file: (path[depth], "/".join(path[depth + 1 :])) for file, path in paths.items()}
    return placed, _layout(paths.values()) if depth else None


def _layout(paths: Iterable[tuple[str, ...]]) -> Split:
    pairs = sorted({path[:2] for path in paths})
    split = Split.model_validate({p: [c for part, c in pairs if part == p] for p in PARTS})
    if twice := sorted({name for name in split.classes if split.classes.count(name) > 1}):
        raise InvalidError(
            "invalid_split",
            f"These classes are in more than one of train, val and test: {listing(twice)}. "
            "Few-shot parts must not share classes; send one folder of class folders instead.",
        )
    return split


def _stated_split(entry: Entry, classes: set[str], spool: Spool) -> Split:
    try:
        split = parse_split(spool.add(entry.file, entry.chunks()).path.read_bytes(), entry.file)
    except DataError as error:
        raise InvalidError("invalid_split", str(error), [entry.file]) from None
    if not split.classes or (missing := sorted(set(split.classes) - classes)):
        fault = f"classes that have no images: {listing(missing)}" if split.classes else "no class"
        raise InvalidError("invalid_split", f"{entry.file} lists {fault}.", [entry.file])
    return split
