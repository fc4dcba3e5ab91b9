"""The support and query folders that the sender names, in place of any rule."""

from collections.abc import Sequence
from dataclasses import replace

from hardshot.errors import InvalidError
from hardshot.intake.entries import Entry, clean_path
from hardshot.intake.layouts import names
from hardshot.intake.layouts.folders import Folder
from hardshot.intake.layouts.rules import Context, describe, place
from hardshot.intake.layouts.splits import Placement, by_class, inside, placed
from hardshot.schemas import Role
from hardshot_models.spec.card import Part


def find_folders(top: Folder, paths: Sequence[str]) -> list[Folder]:
    found = list[Folder]()
    for path in paths:
        level = [top]
        for name in filter(None, clean_path(f"{path}/").split("/")):
            level = [
                child
                for folder in level
                for child in folder.children.values()
                if child.name == name or (name == "*" and name not in folder.children)
            ]
        if not level:
            raise InvalidError("unknown_folder", f"The upload has no images in a folder {path}.")
        found += level
    return list(dict.fromkeys(found))


def place_named(
    support: list[Folder], queries: list[Folder], rest: Folder, context: Context
) -> Placement:
    """Place the images of the folders that the sender named as support or queries. `rest` has all
    other images, which the layout rules read unless support is named."""
    if both := set(support) & set(queries):
        detail = f"{min(folder.path for folder in both)} is named as both support and query."
        raise InvalidError("invalid_request", detail)
    known = set(context.classes or ())
    if support:
        found = replace(_support(support, known, context), left_out=list(rest.images))
    else:
        found = place(rest, context)
    known |= {entry.label for entry in found.entries if entry.label and entry.role == "support"}
    entries = list(found.entries)
    for folder in queries:
        part: Part = "val" if names.part_in(folder.name) == "val" else "test"
        if folder.name in known and not folder.children:
            entries += placed(folder.images, part, folder.name)
        else:
            entries += by_class(inside(folder, known), part, known)
    description = f"{found.description} {describe([], queries)}".strip()
    named: list[tuple[Role, Folder]] = [("support", folder) for folder in support]
    named += (("query", folder) for folder in queries)
    return replace(found, entries=entries, description=description, named=named)


def own_images(folders: Sequence[Folder], images: Sequence[Entry]) -> dict[str, Folder]:
    """Give each image to the innermost of these folders that holds it. Keyed by prefix."""
    own: dict[str, list[Entry]] = {folder.prefix: [] for folder in folders}
    lengths = sorted({len(prefix) for prefix in own}, reverse=True)
    for image in images:
        prefix = next((p for n in lengths if (p := image.file[:n]) in own), None)
        if prefix is not None:
            own[prefix].append(image)
    return {prefix: Folder(prefix, found) for prefix, found in own.items()}


def _support(folders: list[Folder], known: set[str], context: Context) -> Placement:
    """Label the support by subfolder. A folder without subfolders is itself a class, unless it
    is a split that a table labels."""
    are_splits = context.has_tables and all(names.plain_part(folder.name) for folder in folders)
    entries, holders, presumed = list[Entry](), list[Folder](), False
    for folder in folders:
        if (inner := inside(folder, known)).children:
            entries += by_class(inner, "train", known)
            holders.append(inner)
        elif are_splits:
            entries += placed(folder.images, "train", None)
        else:
            entries += placed(folder.images, "train", folder.name or None)
            presumed = True
    return Placement(entries, describe(folders, []), holders, presumed)
