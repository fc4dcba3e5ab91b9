"""Segmentation masks, which lie beside the images of many data sets."""

import re

from hardshot.intake.entries import Entry, bare_name, stem
from hardshot.intake.layouts import names
from hardshot.intake.layouts.folders import Folder

_MOST_SIDE_BY_SIDE = 8
_SUFFIX = re.compile(r"[ _.-](masks?|gt|seg|segmentations?)([_-]?\d+)?$", re.IGNORECASE)


def find_masks(top: Folder) -> list[Entry]:
    """Those that lie beside their images, as `7_mask.png` does beside `7.jpg`, and those in folders
    of masks."""
    paths = {stem(image.file) for image in top.images}
    found = {image.file for image in top.images if _without_suffix(stem(image.file)) in paths}
    for parent in top.walk():
        inner = parent.children.values()
        named = [f for f in inner if names.is_masks(f.name) or names.is_annotations(f.name)]
        folders = [f for f in named[:_MOST_SIDE_BY_SIDE] if _is_no_class(f, parent)]
        found.update(image.file for folder in folders + _twins(parent) for image in folder.images)
    return [i for i in top.images if i.file in found] if len(found) < len(top.images) else []


def _without_suffix(name: str) -> str:
    """The name of the image or class that this would be the mask of, or else nothing."""
    return name[: suffix.start()] if (suffix := _SUFFIX.search(name)) else ""


def _twins(parent: Folder) -> list[Folder]:
    """The folders of a class's masks, such as `trout GT`. A lone `face_mask` is a class."""
    pairs = ((f, parent.children.get(_without_suffix(name))) for name, f in parent.children.items())
    twins = [f for f, images in pairs if images and _image_names(f) <= _image_names(images)]
    return [] if len(twins) == 1 and twins[0].name.lower().endswith("mask") else twins


def _image_names(folder: Folder) -> set[str]:
    """A folder's bare file names, without any suffix that marks a mask."""
    return {_SUFFIX.sub("", bare_name(image.file)) for image in folder.images}


def _is_no_class(folder: Folder, parent: Folder) -> bool:
    """Whether a folder called `mask` holds segmentation masks, and not a class such as masked
    faces."""
    others = {name: child for name, child in parent.children.items() if child is not folder}
    if any(name.lower() in ("support", "query") for name in folder.children):
        return False
    has_training = any(names.part_in(f.name) == "train" and f.children for f in others.values())
    if has_training or any(map(names.is_container, others)):
        return True
    if any("mask" in name.lower() and not names.is_masks(name) for name in others):
        return False
    if folder.children.keys() & others.keys():
        return True
    # Each has one image of its name. Classes that are all numbered from 1 have several.
    theirs = [bare_name(image.file) for image in parent.without(folder.images).images]
    own = _image_names(folder)
    is_beside_classes = len(others) > 1 or bool(parent.loose)
    return is_beside_classes and len(set(theirs)) == len(theirs) and own <= set(theirs)
