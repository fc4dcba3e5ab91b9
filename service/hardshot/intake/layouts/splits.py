"""Finding the folders that are splits, and reading one."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from hardshot.intake.entries import Entry, role_of
from hardshot.intake.layouts import names
from hardshot.intake.layouts.folders import Folder
from hardshot.schemas import Role
from hardshot_models.spec.card import Part

Splits = Mapping[Folder, Part]
MOST_SPLITS = 20


@dataclass(frozen=True)
class Placement:
    """An entry has a `part` only where a folder states it. Otherwise its role is a default."""

    entries: list[Entry]
    description: str
    support: list[Folder] = field(default_factory=list)
    """The folders whose own folders are the classes."""
    presumed: bool = False
    """Whether folders are classes only for want of anything better, such as a table."""
    left_out: list[Entry] = field(default_factory=list)
    named: Sequence[tuple[Role, Folder]] = ()
    """The folders whose roles the sender has set."""


def splits_in(parent: Folder) -> Splits:
    """The subfolders that are splits, in a folder that is known to have one."""
    parts = {
        folder: "test" if names.is_unlabelled(name) else names.part_in(name)
        for name, folder in parent.children.items()
    }
    return {folder: part for folder, part in parts.items() if part}


def holds_splits(parent: Folder, top: Folder, *, has_tables: bool) -> bool:
    """Whether one of its folders is the training split. `train` is also a class of vehicles."""
    splits = splits_in(parent)
    has_no_other = len(splits) == len(parent.children)
    others = [folder for folder, part in splits.items() if part != "train"][:MOST_SPLITS]
    for folder in [folder for folder, part in splits.items() if part == "train"][:MOST_SPLITS]:
        is_paired = any(_are_paired(folder, other, alone=has_no_other) for other in others)
        if not (names.plain_part(folder.name) or is_paired):
            continue
        has_all = len(parent.images) == len(top.images)
        if folder.children or (has_all and (has_no_other or (has_tables and is_paired))):
            return True
    return False


def _are_paired(train: Folder, other: Folder, *, alone: bool) -> bool:
    return (
        names.affix(train.name) == names.affix(other.name)
        or bool(inside(train).children.keys() & inside(other).children.keys())
        or (alone and bool(names.plain_part(other.name) or train.children))
    )


def inside(split: Folder, classes: Collection[str] = ()) -> Folder:
    """Past the folders that only wrap its content, as in `train/train` or `test/images`."""
    folder, part = split, names.part_in(split.name)
    while (child := folder.only_child) and child.name not in classes:
        repeats = child.name == folder.name or (part and names.part_in(child.name) == part)
        holds_classes = child.children and all(name in classes for name in child.children)
        is_filler = names.is_container(child.name) or (part != "train" and child.name == "unknown")
        if not (repeats or holds_classes or is_filler):
            break
        folder = child
    return folder


def read_splits(splits: Splits, known: Collection[str]) -> tuple[list[Entry], list[Folder]]:
    """The entries, and the folders that hold the support's classes."""
    support = [inside(folder, known) for folder, part in splits.items() if part == "train"]
    entries = [entry for folder in support for entry in by_class(folder, "train", known)]
    classes = {*known, *(entry.label for entry in entries if entry.label)}
    for folder, part in splits.items():
        if part != "train":
            entries += by_class(inside(folder, classes), part, classes)
    return entries, support


def by_class(folder: Folder, part: Part, classes: Collection[str]) -> Iterator[Entry]:
    """The folders inside a class's folder are its owner's business."""
    yield from placed(folder.loose, part, None)
    for name, child in folder.children.items():
        if names.is_unlabelled(name) and name not in classes:
            yield from placed(child.images, "test", None)
        else:
            yield from placed(child.images, part, name)


def placed(images: Collection[Entry], part: Part, label: str | None) -> list[Entry]:
    return [replace(image, role=role_of(part), part=part, label=label) for image in images]
