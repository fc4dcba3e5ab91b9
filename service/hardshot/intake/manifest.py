"""Checking an upload's files, and listing them as an episode."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from hardshot.core.errors import InvalidError, TooLargeError, listing, unreadable_images
from hardshot.core.settings import Settings
from hardshot.intake.entries import Entry, Upload
from hardshot.intake.spool import Spool, Spooled
from hardshot.schemas import Notice, Role
from hardshot_models import images
from hardshot_models.errors import ImageError, ImageTooLargeError

_LAYOUT = (
    "Put each class's labelled images in support/<class>/, and the images to classify in "
    "query/ or, if you know their classes, in query/<class>/."
)
_MAX_NAME_LENGTH = 1024


@dataclass(frozen=True)
class Image:
    file: str
    role: Role
    label: str | None
    content: Spooled


@dataclass(frozen=True)
class Manifest:
    classes: list[str]
    images: list[Image]
    """Support first, each role in the order of its file names."""
    warnings: list[Notice]


def build_manifest(upload: Upload, spool: Spool, settings: Settings) -> Manifest:
    entries, skipped = [], []
    for entry in upload.entries:
        if _is_image(entry):
            entries.append(entry)
        else:
            skipped.append(entry.file)
    _check_places(entries)
    classes = _check_classes(entries, upload.class_folders, settings)
    _check_counts(entries, settings)

    entries.sort(key=lambda entry: (entry.role != "support", entry.file))
    names = list(_unique([entry.file for entry in entries]))
    listed = [
        Image(name, entry.role, entry.label, spool.add(name, entry.chunks()))
        for name, entry in zip(names, entries, strict=True)
        if entry.role
    ]
    _check_headers(listed, settings)

    warnings = []
    if skipped:
        message = f"Skipped what is not a {images.FORMAT_NAMES} image: {listing(skipped)}."
        warnings.append(Notice(code="skipped_file", message=message, files=skipped))
    if renamed := [name for name, entry in zip(names, entries, strict=True) if name != entry.file]:
        message = f"Files with the same name were given a suffix: {listing(renamed)}."
        warnings.append(Notice(code="renamed_file", message=message, files=renamed))
    return Manifest(classes, listed, warnings)


def _is_image(entry: Entry) -> bool:
    return images.is_meant_as_image(entry.file, lambda: next(entry.chunks(), b""))


def _check_places(entries: list[Entry]) -> None:
    if not entries:
        raise InvalidError("no_images", f"The upload has no images. {_LAYOUT}")
    lost = [e.file for e in entries if e.role is None or (e.role == "support" and not e.label)]
    if lost:
        detail = f"These images are in no class or query folder: {listing(lost)}. {_LAYOUT}"
        raise InvalidError("misplaced_image", detail, lost)
    if long := [entry.file for entry in entries if len(entry.file) > _MAX_NAME_LENGTH]:
        detail = f"A file's name with its folders may have {_MAX_NAME_LENGTH} characters."
        raise InvalidError("name_too_long", detail, long)


def _check_classes(entries: list[Entry], named: frozenset[str], settings: Settings) -> list[str]:
    classes = sorted({e.label for e in entries if e.role == "support" and e.label})
    if empty := sorted(named.difference(classes)):
        detail = (
            f"These classes have no support images: {listing(empty)}. Add some, or remove them."
        )
        raise InvalidError("empty_class", detail)
    if len(classes) < 2:
        found = f"only one, {classes[0]}" if classes else "none"
        detail = (
            f"An episode needs support images of two or more classes, and has {found}. {_LAYOUT}"
        )
        raise InvalidError("too_few_classes", detail)
    if len(classes) > settings.max_classes:
        detail = (
            f"The episode has {len(classes)} classes; the limit is {settings.limit('max_classes')}."
        )
        raise InvalidError("too_many_classes", detail)
    if strangers := [e for e in entries if e.label is not None and e.label not in classes]:
        names = listing(sorted({str(entry.label) for entry in strangers}))
        detail = (
            f"These query classes have no support images: {names}. The support classes are "
            f"{listing(classes)}. Put queries whose class you do not know straight in query/."
        )
        raise InvalidError("unknown_query_class", detail, [entry.file for entry in strangers])
    return classes


def _check_counts(entries: list[Entry], settings: Settings) -> None:
    counts = Counter(entry.role for entry in entries)
    for count, what, limit in (
        (counts["support"], "support images", "max_support_images"),
        (counts["query"], "queries", "max_queries"),
    ):
        if count > getattr(settings, limit):
            detail = f"The episode has {count:,} {what}; the limit is {settings.limit(limit)}."
            raise TooLargeError("too_many_images", detail)


def _check_headers(listed: Iterable[Image], settings: Settings) -> None:
    faults: dict[str, ImageError] = {}
    for image in listed:
        try:
            images.check_image(image.content.path, settings.pixel_limits)
        except ImageError as error:
            faults[image.file] = error
    if faults:
        problem = unreadable_images(faults)
        if all(isinstance(fault, ImageTooLargeError) for fault in faults.values()):
            raise TooLargeError("image_too_large", problem.detail, problem.files)
        raise problem


def _unique(names: list[str]) -> Iterator[str]:
    """The names, with a number added to each that came before."""
    taken = set(names)
    numbers: dict[str, Iterator[int]] = {}
    for name in names:
        if name not in numbers:
            numbers[name] = itertools.count(2)
            yield name
            continue
        suffix = PurePosixPath(name).suffix
        candidates = (f"{name.removesuffix(suffix)}-{n}{suffix}" for n in numbers[name])
        taken.add(free := next(each for each in candidates if each not in taken))
        yield free
