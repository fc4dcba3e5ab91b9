"""Why an upload that was refused cannot work, and which other readings might."""

from collections import Counter
from collections.abc import Iterator, Sequence

from hardshot.errors import listing
from hardshot.intake.entries import Entry, is_archive, stem
from hardshot.intake.layouts import names
from hardshot.intake.layouts.folders import Folder
from hardshot.intake.layouts.rules import outer_and_inner, parameters
from hardshot.intake.layouts.splits import Placement, inside
from hardshot.schemas.choices import Choice
from hardshot_models.spec.card import Part

_FOLDERS_TRIED = 3


def cause(entries: Sequence[Entry], others: Sequence[Entry]) -> str | None:
    """To give in place of general advice."""
    if inner := [entry.file for entry in others if is_archive(entry.file)]:
        return (
            f"The upload holds other archives, which are not opened: {listing(inner)}. "
            "Unpack them, and send their folders in one archive."
        )
    unlabelled = [e for e in entries if e.role != "query" and not e.label]
    sidecars = {_name(e) for e in others if e.file.lower().endswith((".txt", ".xml", ".json"))}
    if len(entries) > 1 and sum(_name(entry) in sidecars for entry in entries) > len(entries) / 2:
        return (
            "Each image has a file of annotations, as for object detection, and those are not "
            "read. Export the data set for classification, with one class for each image."
        )
    if unlabelled and not any(entry.label for entry in entries):
        return (
            "Nothing gives these images a class, and file names are not read as labels. Put each "
            "class in a folder of its own, or add a table such as labels.csv with the columns "
            "file and label."
        )
    return None


def other_readings(top: Folder, placement: Placement, code: str) -> Iterator[Choice]:
    """Not all of them will work."""
    splits: dict[Folder, Part] = {}
    for folder in top.walk():
        part = names.plain_part(folder.name)
        if (
            part
            and len(splits) < 20
            and not any(folder.prefix.startswith(s.prefix) for s in splits)
        ):
            splits[folder] = part
    queries = [folder for folder, part in splits.items() if part != "train"]
    if code == "unknown_query_class":
        yield from _without_labels(placement, queries)
    if code == "misplaced_image" and "train" in splits.values():
        paths = listing([folder.path for folder in splits])
        yield Choice(description=f"Use only {paths}.", parameters=parameters(splits))
    if code == "misplaced_image":
        yield from _only_class_folders(placement, queries)
    if code == "too_few_classes" and placement.support:
        yield outer_and_inner(placement.support, [folder.path for folder in queries])[1]
    for folder in queries[:_FOLDERS_TRIED] if "train" not in splits.values() else ():
        if len(inside(folder).children) > 1:
            yield Choice(
                description=f"Learn from {folder.path}.",
                parameters=parameters({q: "train" if q is folder else "test" for q in queries}),
            )
    if code in ("too_few_classes", "unknown_query_class") and splits:
        if all(folder.children for folder in splits):
            description, support = "Learn from every split.", [folder.path for folder in splits]
        else:
            first = next(iter(splits))
            description = f"{first.name} is a class, as the folders beside it are."
            support = [first.path.rpartition("/")[0] or "."]
        if len(splits) > 1 or not queries or not queries[0].children:
            yield Choice(description=description, parameters={"support": support})


def _without_labels(placement: Placement, queries: list[Folder]) -> Iterator[Choice]:
    classes = {entry.label for entry in placement.entries if entry.role == "support"}
    odd = Counter(
        entry.file.rpartition("/")[0]
        for entry in placement.entries
        if entry.label and entry.label not in classes
    )
    if odd:
        yield Choice(
            description=f"Classify the images in {listing(list(odd))} without labels.",
            parameters={"query": list(odd)},
        )


def _only_class_folders(placement: Placement, queries: list[Folder]) -> Iterator[Choice]:
    """Where images lie loose beside the class folders."""
    if loose := [folder for folder in placement.support if folder.loose and folder.children]:
        support = [f"{folder.path}/*" for folder in placement.support]
        for description, query in (
            ("Classify the images that are in no class folder.", [*queries, *loose]),
            ("Leave out the images that are in no class folder.", queries),
        ):
            named = {"query": [folder.path for folder in query]} if query else {}
            yield Choice(description=description, parameters={"support": support, **named})


def _name(entry: Entry) -> str:
    return stem(entry.file).rpartition("/")[2]
