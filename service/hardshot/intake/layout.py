"""From a tree of files to an upload: which images are support or queries, and of which class."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from hardshot.errors import InvalidError, listing
from hardshot.intake.entries import ROLES, Entry, Tree, Upload, notices, sift, wrapper
from hardshot.intake.label_table import find_table, label_from_table
from hardshot.intake.manifest import LAYOUT
from hardshot.schemas import Role


def arrange(tree: Tree, parent_classes: Collection[str] | None) -> Upload:
    """By support and query folders, and by a label table. With neither, by class folders; but in a
    revision those hold queries."""
    images, others = sift(tree.files)
    root = _root([entry.file for entry in images])
    in_folders = _by_roles(images, tree.folders, root or [])
    table = find_table(others, needed=not all(entry.label for entry in in_folders.entries))
    if table:
        others = [entry for entry in others if entry.file != table.file]
        upload = label_from_table(table, in_folders.entries, revision=parent_classes is not None)
    elif root is not None:
        upload = in_folders
    elif parent_classes is not None:
        upload = _as_queries(images, parent_classes)
    else:
        upload = _as_support(images, tree.folders)
    skipped = [entry.file for entry in others]
    return replace(upload, skipped=skipped, warnings=[*tree.warnings, *upload.warnings])


def _root(names: list[str]) -> list[str] | None:
    """The folders that wrap the shallowest support folder that has class folders in it, or
    without one, as in a revision, the shallowest query folder."""
    paths = [name.split("/") for name in names]
    # In their order, because in train/support/cat/1.png "train" is only a wrapper.
    for marker, role in ROLES.items():
        roots = [
            parts[:depth]
            for parts in paths
            for depth, folder in enumerate(parts[: -2 if role == "support" else -1])
            if folder.lower() == marker
        ]
        if roots:
            return min(roots, key=len)
    return None


def _by_roles(images: list[Entry], folders: Sequence[str], root: list[str]) -> Upload:
    def place(name: str) -> tuple[Role | None, str | None]:
        role, label, *_ = [*_below(name, root), None, None]
        found = ROLES.get((role or "").lower())
        return found, label if found else None

    entries = [Entry(entry.file, *place(entry.file), entry.chunks, entry.size) for entry in images]
    named = {label for role, label in map(place, folders) if role == "support" and label}
    return Upload(entries, frozenset(named))


def _as_support(images: list[Entry], folders: Sequence[str]) -> Upload:
    """Class folders alone."""
    root = wrapper(images)
    entries = [
        replace(entry, role="support", label=next(iter(_below(entry.file, root)), None))
        for entry in images
    ]
    named = {below[0] for folder in folders if (below := _below(folder, root))}
    inner = {tuple(below[:2]) for entry in images if len(below := _below(entry.file, root)) > 1}
    if len(shared := [name for name, n in Counter(name for _, name in inner).items() if n > 1]) > 1:
        raise InvalidError(
            "ambiguous_layout",
            f"The classes could be {listing(sorted({outer for outer, _ in inner}))}, or the "
            f"folders that they share: {listing(sorted(shared))}. {LAYOUT}",
        )
    return Upload(entries, frozenset(named))


def _as_queries(images: list[Entry], classes: Collection[str]) -> Upload:
    """A folder that is named after a class labels its own."""

    def label(entry: Entry) -> str | None:
        return next((folder for folder in entry.file.split("/")[:-1] if folder in classes), None)

    entries = [replace(entry, role="query", label=label(entry)) for entry in images]
    why = "These are unlabelled, because their folders are not named exactly as a class is"
    return Upload(entries, warnings=notices({"unlabelled_folder": (why, _astray(entries))}))


def _astray(entries: list[Entry]) -> list[str]:
    """The unlabelled files in folders, unless one folder merely wraps them all."""
    folders = {entry.file.rpartition("/")[0] for entry in entries}
    outermost = min(folders, key=len) if folders else ""
    alone = all(f"{folder}/".startswith(f"{outermost}/") for folder in folders)
    loose = ("", outermost) if alone else ("",)
    return [e.file for e in entries if e.label is None and e.file.rpartition("/")[0] not in loose]


def _below(name: str, root: list[str]) -> list[str]:
    """A path's folders under `root`. Those inside a class's folder are its owner's business."""
    folders = name.split("/")[:-1]
    return folders[len(root) :] if folders[: len(root)] == root else []
