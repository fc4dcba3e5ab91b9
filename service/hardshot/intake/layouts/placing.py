"""Placing images by their folders: as the sender names them, else as an index of originals lists
them, else by the first of the known layouts that fits."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from hardshot.errors import InvalidError, listing
from hardshot.intake.entries import Entry, clean_path
from hardshot.intake.layouts import folders, names
from hardshot.intake.layouts.folders import Folder, Splits, by_class, inside, placed, splits_in
from hardshot.intake.layouts.layout import Layout, Purpose
from hardshot.intake.layouts.masks import find_masks
from hardshot.intake.layouts.originals import INDEX_FILE, Index
from hardshot.intake.layouts.readings import other_readings
from hardshot.schemas.uploads import UploadOptions
from hardshot_models.spec.card import Part

_ADDED = "The images are queries, and a folder that is named after a class labels its own."


def place(
    top: Folder, index: Index, purpose: Purpose, options: UploadOptions, *, has_tables: bool
) -> Layout:
    parts, indexed = _named_parts(top, options), index.place(top.images)
    wanted = tuple(folder.prefix for folder in parts if names.is_masks(folder.name))
    masks = [i for i in find_masks(top.without(indexed)) if not i.file.startswith(wanted)]
    named, rest = _divided(top.without(masks), parts)
    found = Layout(named=named)
    if "train" in named.values():
        left_out = [image.file for image in rest.images]
        found.warn("unused_folder", "Skipped images that are in no named folder", left_out)
    elif indexed and not named:
        _by_rules(found, rest.without(indexed), purpose, has_tables=has_tables)
        found.entries, found.presumed = indexed + found.entries, False
        found.description += f" {INDEX_FILE} lists the classes in its own folders."
    else:
        _by_rules(found, rest, purpose, has_tables=has_tables)
    found.warn("skipped_mask", "Skipped what look like segmentation masks", [m.file for m in masks])
    _add_splits(found, named, purpose.classes or (), has_tables=has_tables)
    found.entries = index.labelled(found.entries)
    return found


def _add_splits(found: Layout, splits: Splits, known: Collection[str], *, has_tables: bool) -> None:
    """Label the splits' images by their subfolders. A named folder that has none may itself be a
    class, unless it is a split that a table labels."""
    support, queries = folders.by_role(splits)
    are_splits = has_tables and all(names.plain_part(folder.name) for folder in support)
    for folder in support:
        if (inner := inside(folder, known)).children or folder not in found.named or are_splits:
            found.entries += by_class(inner, "train", known)
            found.support.append(inner)
        else:
            found.entries += placed(folder.images, "train", folder.name or None)
            found.presumed = True
    classes = {*known, *found.labels("support")}
    for folder in queries:
        if folder in found.named and folder.name in classes and not folder.children:
            found.entries += placed(folder.images, splits[folder], folder.name)
        else:
            found.entries += by_class(inside(folder, classes), splits[folder], classes)
    for what, them in (("Support images", support), ("Queries", queries)):
        found.description += f" {what} are in {listing([f.title for f in them])}." if them else ""


def _named_parts(top: Folder, options: UploadOptions) -> dict[Folder, Part]:
    parts: dict[Folder, Part] = dict.fromkeys(_folders_at(top, options.support), "train")
    for folder in _folders_at(top, options.query):
        if parts.get(folder) == "train":
            detail = f"{folder.path} is named as both support and query."
            raise InvalidError("invalid_request", detail)
        parts[folder] = "val" if names.part_in(folder.name) == "val" else "test"
    return parts


def _folders_at(top: Folder, paths: Sequence[str]) -> Iterator[Folder]:
    for path in paths:
        level = [top]
        for name in filter(None, clean_path(f"{path}/").split("/")):
            is_any = name == "*" and not any(name in folder.children for folder in level)
            level = [c for f in level for c in f.children.values() if is_any or c.name == name]
        if not level:
            raise InvalidError("unknown_folder", f"The upload has no images in a folder {path}.")
        yield from level


def _divided(top: Folder, parts: Splits) -> tuple[Splits, Folder]:
    """Give each image to the innermost named folder that holds it. Also returns all the others."""
    own: dict[str, list[Entry]] = {folder.prefix: [] for folder in parts}
    lengths, rest = sorted({len(prefix) for prefix in own}, reverse=True), list[Entry]()
    for image in top.images:
        next((own[p] for n in lengths if (p := image.file[:n]) in own), rest).append(image)
    return {Folder(f.prefix, own[f.prefix]): part for f, part in parts.items()}, Folder("", rest)


def _by_rules(found: Layout, top: Folder, purpose: Purpose, *, has_tables: bool) -> None:
    known, root = purpose.classes or (), top.unwrapped()
    if within := _splits_within_classes(root):
        found.entries = within
        found.description = f"Each subfolder of {root.title} is a class with its own splits."
    elif splits := _split_folders(top, purpose.classes, has_tables=has_tables):
        _add_splits(found, splits, known, has_tables=has_tables)
        found.entries += top.without(found.entries).images
    elif top.images and purpose.classes is not None:
        for image in top.images:
            label = next((name for name in image.file.split("/")[:-1] if name in known), None)
            found.entries.append(replace(image, role="query", label=label))
        found.description, found.presumed = _ADDED, True
    elif top.images:
        _class_folders(found, top, is_dataset=purpose.is_dataset, has_tables=has_tables)


def _splits_within_classes(root: Folder) -> list[Entry]:
    """Read a layout in which each class has its own splits, as in `cat/train` and `cat/test`."""
    entries = list[Entry]()
    if root.loose or len(root.children) < 2 or any(map(names.part_in, root.children)):
        return []
    for label, folder in root.children.items():
        parts = {split: names.plain_part(name) for name, split in folder.children.items()}
        are_flat = all(part and not inside(split).children for split, part in parts.items())
        if folder.loose or "train" not in parts.values() or not are_flat:
            return []
        entries += (e for split, part in parts.items() for e in placed(split.images, part, label))
    return entries


def _split_folders(top: Folder, known: Collection[str] | None, *, has_tables: bool) -> Splits:
    """Find `support` and `query`, or `train`, `valid` and `test`, with any affixes or wrappers. An
    upload that is added to `known` classes needs no support."""

    def rank(folder: Folder) -> tuple[int, ...]:
        """Sort the likeliest root first. In `train/support/cat`, `train` is only a wrapper."""
        has_all = len(folder.images) == len(top.images)
        has_support = any(n.lower() == "support" and c.children for n, c in folder.children.items())
        is_wrapper = has_all and folder.only_child is not None
        has_others = has_all and len(splits_in(folder)) < len(folder.children)
        return not has_all, not has_support, has_others, is_wrapper, folder.prefix.count("/")

    ranks = {f: rank(f) for f in top.walk() if folders.holds_splits(f, top, has_tables=has_tables)}
    best = min(ranks.values(), default=None)
    if len(roots := [folder for folder in ranks if ranks[folder] == best]) > 1:
        raise _ambiguous(top, f"There are several data sets: {listing([r.path for r in roots])}")
    splits = splits_in(roots[0]) if roots else {}
    if any(folder.children or folder.name not in (known or ()) for folder in splits):
        return splits
    for parent in () if known is None else top.walk():
        if sure := [name for name in parent.children if name.lower() in names.QUERY_FOLDERS]:
            classes = set(known or ()).difference(sure)
            return {f: part for f, part in splits_in(parent).items() if f.name not in classes}
    return {}


def _class_folders(found: Layout, top: Folder, *, is_dataset: bool, has_tables: bool) -> None:
    """Read class folders, alone or beside queries such as `test` or CVAT's `no_label`."""
    outer = top.unwrapped(stop_at=() if is_dataset else names.QUERY_FOLDERS)
    queries = {f: part for f, part in splits_in(outer).items() if _holds_queries(f)}
    root = outer.without([image for folder in queries for image in folder.images]).unwrapped()
    inner = Counter(name for folder in root.children.values() for name in folder.children)
    shared = sorted(name for name, count in inner.items() if count > 1)
    if len(shared) > 1 and not (is_dataset or has_tables):
        either = f"The classes could be {listing(list(root.children))}"
        raise _ambiguous(top, f"{either}, or the folders that they share: {listing(shared)}")
    for folder in () if has_tables else root.children.values():
        if len((folder.children.keys() & root.children.keys()) - {folder.name}) > 1:
            raise _ambiguous(top, f"{folder.path} may be a copy of the class folders beside it")
    found.entries, found.support, found.presumed = list(by_class(root, None, ())), [root], True
    if root.children:
        found.description = f"Each subfolder of {root.title} is a class of support images."
    _add_splits(found, queries, (), has_tables=has_tables)


def _holds_queries(folder: Folder) -> bool:
    """Whether a folder holds queries, and is not a class such as `valid` beside `invalid`."""
    name = folder.name
    if name.lower() in names.QUERY_FOLDERS or names.is_unlabelled(name):
        return True
    said = names.words(name)
    is_worded = len(said) > 1 and not any(word.isdigit() for word in said)
    return names.plain_part(name) in ("val", "test") and (is_worded or bool(folder.children))


def _ambiguous(top: Folder, cause: str) -> InvalidError:
    detail = f"{cause}. Name the support and query folders to use."
    return InvalidError("ambiguous_layout", detail).offering(*other_readings(top))
