"""An upload's images as a tree of folders, of which some are splits and some are classes."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from hardshot.intake.entries import Entry, role_of
from hardshot.intake.layouts import names
from hardshot_models.spec.card import Part

_DEEPEST = 24
_MOST_SEARCHED = 5_000
_MOST_SPLITS = 20


@dataclass(frozen=True, eq=False)
class Folder:
    prefix: str
    """Its path with a last slash, or nothing for the top."""
    images: Sequence[Entry]
    """All its images, including those in subfolders."""

    @property
    def path(self) -> str:
        return self.prefix.removesuffix("/") or "."

    @property
    def title(self) -> str:
        return self.path if self.prefix else "the top folder"

    @property
    def name(self) -> str:
        return self.prefix.removesuffix("/").rpartition("/")[2]

    @cached_property
    def loose(self) -> list[Entry]:
        if not self.children:
            return list(self.images)
        return [image for image in self.images if image.file.find("/", len(self.prefix)) < 0]

    @cached_property
    def children(self) -> dict[str, "Folder"]:
        if self.prefix.count("/") >= _DEEPEST:
            return {}
        inside, start = defaultdict(list), len(self.prefix)
        for image in self.images:
            if (end := image.file.find("/", start)) >= 0:
                inside[image.file[start:end]].append(image)
        return {name: Folder(f"{self.prefix}{name}/", inside[name]) for name in sorted(inside)}

    @property
    def only_child(self) -> "Folder | None":
        alone = len(self.children) == 1 and not self.loose
        return next(iter(self.children.values())) if alone else None

    def unwrapped(self, stop_at: Collection[str] = ()) -> "Folder":
        """Inside the folders around all the images, short of the last, which may be a class."""
        child = self.only_child
        is_wrapper = child and child.children and child.name.lower() not in stop_at
        return child.unwrapped(stop_at) if child and is_wrapper else self

    def walk(self) -> list["Folder"]:
        """This folder and those inside it, breadth first."""
        found = [self]
        for folder in found:
            found += folder.children.values() if len(found) < _MOST_SEARCHED else ()
        return found[:_MOST_SEARCHED]

    def without(self, images: Sequence[Entry]) -> "Folder":
        gone = {image.file for image in images}
        return Folder(self.prefix, [i for i in self.images if i.file not in gone]) if gone else self


Splits = Mapping[Folder, Part]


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


def by_class(folder: Folder, part: Part | None, classes: Collection[str]) -> Iterator[Entry]:
    """Label images by the subfolder that holds them, however deep they lie in it."""
    yield from placed(folder.loose, part, None)
    for name, child in folder.children.items():
        if names.is_unlabelled(name) and name not in classes:
            yield from placed(child.images, "test", None)
        else:
            yield from placed(child.images, part, name)


def placed(images: Collection[Entry], part: Part | None, label: str | None) -> list[Entry]:
    """Without a `part` they are support, though no folder says so."""
    role = role_of(part or "train")
    return [replace(image, role=role, part=part, label=label) for image in images]


def splits_in(parent: Folder) -> Splits:
    """The subfolders that are splits, in a folder that is known to have one."""
    return {
        folder: part
        for name, folder in parent.children.items()
        if (part := "test" if names.is_unlabelled(name) else names.part_in(name))
    }


def by_role(splits: Splits) -> tuple[list[Folder], list[Folder]]:
    """The folders of support images, and those of queries."""
    support = [folder for folder, part in splits.items() if part == "train"]
    return support, [folder for folder, part in splits.items() if part != "train"]


def holds_splits(parent: Folder, top: Folder, *, has_tables: bool) -> bool:
    """Whether one of its folders is the training split. `train` is also a class of vehicles."""
    training, others = by_role(splits := splits_in(parent))
    alone, has_all = len(splits) == len(parent.children), len(parent.images) == len(top.images)
    for train in training[:_MOST_SPLITS]:
        is_paired = any(
            names.affix(train.name) == names.affix(other.name)
            or inside(train).children.keys() & inside(other).children.keys()
            or (alone and (names.plain_part(other.name) or train.children))
            for other in others[:_MOST_SPLITS]
        )
        is_no_class = train.children or (has_all and (alone or (has_tables and is_paired)))
        if is_no_class and (is_paired or names.plain_part(train.name)):
            return True
    return False
