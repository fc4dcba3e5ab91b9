"""Doubts about a reading: it may not be what its sender meant, or have one class by mistake."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from posixpath import commonpath, dirname
from unicodedata import normalize

from hardshot.errors import listing
from hardshot.intake.entries import is_archive
from hardshot.intake.layouts import names
from hardshot.intake.layouts.folders import Folder, inside
from hardshot.intake.layouts.layout import Layout
from hardshot.intake.layouts.readings import other_readings
from hardshot.schemas import Notice
from hardshot_models.spec.image_files import other_format

_BETWEEN_LABELS = re.compile(r" *[|;,] *| +")


def of_labels(found: Layout) -> None:
    """Warn of labels that differ only in letter case, width, spaces or what cannot be shown, and of
    those that are made of others, as in Kaggle's tables and Roboflow's folders."""
    counts, spellings = Counter(e.label for e in found.entries if e.label), defaultdict(list)
    for label in counts:
        shown = (c for c in label.casefold() if c.isprintable() and c not in " \ufffd")
        spellings["".join(normalize("NFKC", c) for c in shown)].append(label)
    alike = [each for each in spellings.values() if len(each) > 1]
    rarer = {label for each in alike for label in sorted(each, key=counts.__getitem__)[:-1]}
    files = [entry.file for entry in found.entries if entry.label in rarer]
    pairs = listing([" and ".join(f"'{name}'" for name in each[:3]) for each in alike], "; ")
    why = "These class names are alike but for letter case, spaces or unseen signs, and are kept"
    found.warn("similar_labels", f"{why} as separate classes: {pairs}. The rarer ones label", files)

    labels = found.labels()
    odd = {x for x in labels if len(parts := {*_BETWEEN_LABELS.split(x)}) > 1 and parts <= labels}
    files = [entry.file for entry in found.entries if entry.label in odd]
    why = "These class names look like several labels, and each is kept as a class of its own"
    found.warn("combined_labels", f"{why}: {listing(sorted(odd))}. They label", files)


def of_folders(top: Folder, found: Layout, known: Collection[str]) -> None:
    """Warn of doubtful folders, and offer other readings, unless the sender named the support."""
    _unlabelled_folders(found)
    if "train" not in found.named.values():
        before = len(found.warnings)
        _doubtful_classes(found, known)
        _nested_classes(found)
        found.choices += other_readings(top) if found.warnings[before:] else ()


def _doubtful_classes(found: Layout, known: Collection[str]) -> None:
    """Warn of new classes that are named like a split or like masks, unless an index lists them."""
    labels = found.labels("support").difference(known)
    labels -= {entry.label for entry in found.entries if entry.test is False}
    is_split = names.part_in if found.presumed else names.plain_part
    has_masked_faces = sum("mask" in label.lower() for label in labels) > 1
    odd = {x for x in labels if is_split(x) or (names.is_masks(x) and not has_masked_faces)}
    why = (
        f"These folders are named like a split or like masks, but were read as classes: "
        f"{listing(sorted(odd))}. If that is wrong, name the support and query folders. They hold"
    )
    found.warn("doubtful_class", why, [e.file for e in found.entries if e.label in odd])


def _nested_classes(found: Layout) -> None:
    """Warn if a class has several subfolders that hold most of its images."""
    classes = [inside(child) for folder in found.support for child in folder.children.values()]
    classes = [folder for folder in classes if len(folder.loose) * 2 < len(folder.images)]
    if any(len(folder.children) > 1 for folder in classes):
        inner = sorted({name for folder in classes for name in folder.children})
        meant = listing([f"{folder.path}/*" for folder in found.support])
        message = (
            f"The classes have folders that may be the real classes: {listing(inner)}. "
            f"If they are, name {meant} as the support, and the query folders likewise."
        )
        found.warnings.append(Notice(code="nested_classes", message=message, files=[]))


def _unlabelled_folders(found: Layout) -> None:
    """Warn of unlabelled queries whose folder may have been meant as a class. A folder that the
    sender named passes, and so does one that merely wraps all the images that are added."""
    bare = [entry for entry in found.entries if entry.label is None and entry.role == "query"]
    if not found.presumed:
        holders = tuple(folder.prefix for folder in found.support)
        bare = [entry for entry in bare if entry.file.startswith(holders)]
    elif bare and not found.support:
        wrapper = commonpath([f"/{dirname(entry.file)}" for entry in found.entries])
        bare = [entry for entry in bare if not entry.part and f"/{dirname(entry.file)}" != wrapper]
    named = tuple(folder.prefix for folder, part in found.named.items() if part != "train")
    why = "These are unlabelled queries, because their folders are not named exactly as a class is"
    found.warn("unlabelled_folder", why, [e.file for e in bare if not e.file.startswith(named)])


def imply_normal(found: Layout) -> str | None:
    """The support's only class, unless something says that it is not meant as the good parts.
    The layout gets a warning if its name does not say that it is."""
    support = [entry for entry in found.entries if entry.role == "support"]
    if len(labels := {entry.label for entry in support}) != 1 or not (name := labels.pop()):
        return None
    inner = {f"/{entry.file}".partition(f"/{name}/")[2].rpartition("/")[0] for entry in support}
    if len(inner) > 1:  # These folders may be the true classes.
        return None
    if names.is_good(name):
        return name
    is_no_class = names.is_container(name) or names.part_in(name) or names.is_defective(name)
    # Other classes may be in `test/` beside `control/`, or in labels or images that were not read.
    beside = f"/{support[0].file}".partition(f"/{name}/")[0].lower()
    has_test = any(dirname(f"/{entry.file}").lower() == f"{beside}/test" for entry in found.entries)
    has_unused = any(warning.code == "unused_table" for warning in found.warnings)
    has_unread = any(
        is_archive(f) or other_format(b"", f) or any(map(names.is_annotations, names.words(f)))
        for f in found.skipped
    )
    if is_no_class or has_test or has_unused or has_unread:
        return None
    message = (
        f"The only class is {name}, so it is taken for good parts, and whatever is unlike it is "
        "flagged. To sort images into classes instead, put each class in a folder of its own, or "
        "add a table such as labels.csv."
    )
    found.warnings.insert(0, Notice(code="one_class", message=message, files=[]))
    return name
