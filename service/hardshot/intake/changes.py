"""A revision that uploads nothing: dropping, relabelling and moving a parent's images."""

from collections.abc import Sequence
from dataclasses import replace

from hardshot.errors import InvalidError, listing
from hardshot.intake.entries import clean_name
from hardshot.intake.manifest import Image, Manifest, check_episode, new_classes
from hardshot.schemas import Revision
from hardshot.settings import Settings


def apply_changes(
    parent: Sequence[Image], changes: Revision, settings: Settings, normal: str | None = None
) -> Manifest:
    """Labels are set before images move, so one revision can label a query and learn from it. The
    `normal` class keeps its place under a new name."""
    drop, move = (set(map(clean_name, files)) for files in (changes.drop, changes.move_to_support))
    labels = {clean_name(f): label and clean_name(label) for f, label in changes.labels.items()}
    if unknown := sorted({*drop, *move, *labels} - {image.file for image in parent}):
        detail = (
            f"The episode has no such files: {listing(unknown)}. Name them as its predictions "
            "and its list of images do."
        )
        raise InvalidError("unknown_file", detail, unknown)
    if both := sorted(drop & {*move, *labels}):
        detail = f"These files cannot be both dropped and changed: {listing(both)}."
        raise InvalidError("conflicting_changes", detail, both)

    kept = (replace(i, label=labels.get(i.file, i.label)) for i in parent if i.file not in drop)
    images = [replace(image, role="support") if image.file in move else image for image in kept]
    if bare := [image.file for image in images if image.role == "support" and not image.label]:
        detail = f"A support image needs a label. Give one to: {listing(bare)}."
        raise InvalidError("unlabelled_support", detail, bare)
    good = {image.file for image in parent if image.role == "support" and image.label == normal}
    if len(names := {image.label for image in images if image.file in good}) == 1:
        (normal,) = names
    check_episode(images, settings, normal=normal)
    return Manifest(images, new_classes(parent, images), normal=normal)
