"""Reading an upload's files into a manifest: a new episode's, or on top of a parent's images."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import IO

from hardshot.errors import InvalidError, TooLargeError, listing, unreadable_images
from hardshot.intake.entries import Entry, Upload, notices
from hardshot.intake.manifest import LAYOUT, Image, Manifest, check_episode, new_classes
from hardshot.intake.spool import Spool
from hardshot.settings import Settings
from hardshot_models import images
from hardshot_models.spec.errors import ImageError, ImageTooLargeError
from hardshot_models.spec.image_files import FORMAT_NAMES

_MAX_NAME_LENGTH = 1024


@dataclass(frozen=True)
class Inheritance:
    """What a revision's upload is added to."""

    images: Sequence[Image]
    append_queries: bool

    def beside(self, entries: Sequence[Entry]) -> list[Image]:
        """The images that stay: uploaded queries replace the old ones."""
        replaced = not self.append_queries and any(entry.role == "query" for entry in entries)
        return [image for image in self.images if not (replaced and image.role == "query")]


def read_files(
    upload: Upload, spool: Spool, settings: Settings, parent: Inheritance | None = None
) -> Manifest:
    entries = upload.entries
    _check_places(entries)
    inherited = parent.beside(entries) if parent else []
    check_episode([*inherited, *entries], settings, upload.class_folders)  # Before any is unpacked.

    received, paths = [], {}
    for entry in sorted(entries, key=lambda entry: (entry.role != "support", entry.file)):
        assert entry.role is not None
        content = spool.add(entry.file, entry.chunks())
        received.append(Image(entry.file, entry.role, entry.label, content.key, content.size))
        paths[content.key] = content.path
    already = set(inherited)
    new = [image for image in received if image not in already]
    named = list(_unique(new, {image.file for image in inherited}))
    check_headers(((image.file, paths[image.key]) for image in named), settings)
    check_episode([*inherited, *named], settings)

    repeated = [image.file for image in received if image in already]
    renamed = [after.file for before, after in zip(new, named, strict=True) if before != after]
    warnings = notices(
        {
            "skipped_file": (f"Skipped what is not a {FORMAT_NAMES} image", upload.skipped),
            "repeated_file": ("Skipped what the episode has already", repeated),
            "renamed_file": ("Files with the same name were given a suffix", renamed),
        }
    )
    warnings += upload.warnings
    if parent:
        warnings += new_classes(parent.images, named)
    return Manifest([*inherited, *named], warnings, paths)


def _check_places(entries: list[Entry]) -> None:
    if not entries:
        raise InvalidError("no_images", f"The upload has no images. {LAYOUT}")
    lost = [e.file for e in entries if e.role is None or (e.role == "support" and not e.label)]
    if lost:
        detail = f"These images are in no class or query folder: {listing(lost)}. {LAYOUT}"
        raise InvalidError("misplaced_image", detail, dict.fromkeys(lost, "is in no class folder"))
    if long := [entry.file for entry in entries if len(entry.file) > _MAX_NAME_LENGTH]:
        detail = f"A file's name with its folders may have {_MAX_NAME_LENGTH} characters."
        raise InvalidError("name_too_long", detail, long)


def check_headers(files: Iterable[tuple[str, Path | IO[bytes]]], settings: Settings) -> None:
    faults: dict[str, ImageError] = {}
    for file, path in files:
        try:
            images.check_image(path, settings.pixel_limits)
        except ImageError as error:
            faults[file] = error
    if faults:
        problem = unreadable_images(faults)
        if all(isinstance(fault, ImageTooLargeError) for fault in faults.values()):
            raise TooLargeError("image_too_large", problem.detail, problem.reasons)
        raise problem


def _unique(new: list[Image], earlier: set[str]) -> Iterator[Image]:
    """The images, with a number added to each name that came before."""
    taken = earlier | {image.file for image in new}
    numbers: dict[str, Iterator[int]] = {name: itertools.count(2) for name in earlier}
    for image in new:
        name = image.file
        if name not in numbers:
            numbers[name] = itertools.count(2)
            yield image
            continue
        suffix = PurePosixPath(name).suffix
        candidates = (f"{name.removesuffix(suffix)}-{n}{suffix}" for n in numbers[name])
        taken.add(free := next(each for each in candidates if each not in taken))
        yield replace(image, file=free)
