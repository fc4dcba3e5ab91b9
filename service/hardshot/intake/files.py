"""Reading an upload's files into a manifest: a new episode's, or on top of a parent's images."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from hardshot.errors import InvalidError, listing
from hardshot.intake.arrangement import arrange
from hardshot.intake.entries import Entry, Tree, check_names, is_archive, notices
from hardshot.intake.layouts import doubts
from hardshot.intake.layouts.layout import Layout, Purpose
from hardshot.intake.manifest import Image, Manifest, check_episode, new_classes
from hardshot.intake.repeats import Inheritance, Labelled, compare
from hardshot.intake.screening import screen
from hardshot.intake.spool import Spool
from hardshot.intake.tables.sheet import Budget
from hardshot.schemas import Notice
from hardshot_models.spec import image_files

_ADVICE = (
    "Put each class's labelled images in support/<class>/, and the images to classify in "
    "query/ or, if you know their classes, in query/<class>/. Folders named train, val and test "
    "do too. Or label the images in a table such as labels.csv."
)


def read_upload(
    sent: Tree | Layout, spool: Spool, parent: Inheritance | None, normal: str | None
) -> Manifest:
    """A tree is arranged first. A form's fields have placed its images already."""
    before = parent or Inheritance([], append_queries=True)

    def check(layout: Layout) -> None:
        check_places(layout, "class or query")
        layout.normal = normal or (None if parent else doubts.imply_normal(layout))
        images: list[Entry | Image] = [*before.beside(layout.entries)]
        images += before.renamed(layout.entries)
        named = layout.class_folders.difference(before.former_names)
        check_episode(images, spool.settings, named, layout.advice, layout.normal)

    if isinstance(layout := sent, Tree):
        classes = {i.label for i in before.images if i.label} | {*before.former_names}
        purpose = Purpose(check, _ADVICE, classes if parent else None, normal=normal)
        layout = arrange(layout, purpose, spool.options, Budget())
    else:
        check_names(layout.entries)
        doubts.of_labels(layout)
        check(layout)
    return _read(layout, spool, before)


def check_places(layout: Layout, where: str) -> None:
    if not (entries := layout.entries):
        said = [notice.message for notice in skipped_files(layout.skipped)]
        said = [layout.advice] if any(map(is_archive, layout.skipped)) else [*said, layout.advice]
        raise InvalidError("no_images", " ".join(["The upload has no images.", *said]).strip())
    lost = [e.file for e in entries if e.role is None or (e.role == "support" and not e.label)]
    if lost:
        detail = f"These images are in no {where} folder: {listing(lost)}. {layout.advice}"
        raise InvalidError("misplaced_image", detail, dict.fromkeys(lost, "is in no class folder"))


def skipped_files(files: Sequence[str]) -> list[Notice]:
    """A format that is known but not read is named."""
    kinds = {"an archive" if is_archive(f) else image_files.other_format(b"", f): f for f in files}
    named = "".join(f"; {file} is {kind}" for kind, file in kinds.items() if kind)
    why = f"Skipped what is not a {image_files.FORMAT_NAMES} image"
    message = f"{why}: {listing(files)}{named}."
    return [Notice(code="skipped_file", message=message, files=list(files))] if files else []


def _read(layout: Layout, spool: Spool, before: Inheritance) -> Manifest:
    ordered = sorted(layout.entries, key=lambda entry: (entry.role != "support", entry.file))
    entries = list(_unique(ordered, set()))  # A form may have several files of one name.
    found, sent = screen(entries, spool, before.sample_range)
    inherited, new, skipped = compare(list(zip(sent, found.images, strict=True)), before)
    named = list(_unique(before.renamed(new), {image.file for image in inherited}))
    images, normal = [*inherited, *named], layout.normal
    unreadable = [notice for notice in found.warnings if notice.code == "unreadable_image"]
    meant = (e.label for e in before.renamed(entries) if unreadable and e.role == "support")
    try:
        check_episode(images, spool.settings, frozenset(filter(None, meant)), normal=normal)
    except InvalidError as error:
        error.detail += "".join(f" {notice.message}" for notice in unreadable)
        raise

    sent_names = {entry.file for entry in ordered}
    suffixed = [image.file for image in named if image.file not in sent_names]
    relabelled = [image.file for image in new if image.label in before.former_names]
    why = "These have the old name of a class, and were given its present one"
    warnings = [
        *skipped_files(layout.skipped),
        *skipped,
        *notices("renamed_file", "Files with the same name were given a suffix", suffixed),
        *notices("renamed_class", why, relabelled),
        *layout.warnings,
        *found.warnings,
        *(new_classes(before.images, named) if before.images else ()),
    ]
    return Manifest(images, warnings, found.uploaded, layout, named, found.sample_range, normal)


def _unique(new: list[Labelled], earlier: set[str]) -> Iterator[Labelled]:
    """The images, with a number added to each name that came before."""
    seen, taken = set(earlier), earlier | {image.file for image in new}
    numbers = defaultdict[str, Iterator[int]](lambda: itertools.count(2))
    for image in new:
        if (name := image.file) in seen:
            suffix = PurePosixPath(name).suffix
            candidates = (f"{name.removesuffix(suffix)}-{n}{suffix}" for n in numbers[name])
            taken.add(name := next(each for each in candidates if each not in taken))
        seen.add(name)
        yield replace(image, file=name)
