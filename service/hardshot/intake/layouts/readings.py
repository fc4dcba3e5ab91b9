"""Other ways to read an upload's folders, likeliest first. Each is tried before it is offered."""

from collections.abc import Iterator, Sequence
from posixpath import dirname

from hardshot.errors import listing
from hardshot.intake.entries import offer
from hardshot.intake.layouts import names
from hardshot.intake.layouts.folders import Folder, Splits, by_role, holds_splits, inside, splits_in
from hardshot.intake.layouts.layout import Layout
from hardshot.schemas.choices import Choice

_MOST_TRIED = 20
_TRIED_ALONE = 3


def ways_out(top: Folder, refused: Layout) -> Iterator[Choice]:
    """Also doubt the labels of queries that are in no class, or learn from the queries too."""
    odd = refused.labels() - refused.labels("support")
    if paths := sorted({dirname(entry.file) for entry in refused.entries if entry.label in odd}):
        yield offer(f"Classify the images in {listing(paths)} without labels.", query=paths)
    yield from other_readings(top)
    splits = [f for f in top.unwrapped().children.values() if names.plain_part(f.name)]
    if odd and splits[1:]:
        yield _reading(splits)


def other_readings(top: Folder) -> Iterator[Choice]:
    if sets := _data_sets(top):
        support, queries = by_role({f: part for splits in sets for f, part in splits.items()})
        yield _reading(support, queries)
        yield from (_reading(*by_role(splits)) for splits in sets[:_TRIED_ALONE])
    else:
        support, queries = [top.unwrapped()], by_role(splits_in(top.unwrapped()))[1]
        yield from _without_training_split(support[0])
    yield _reading([], [odd for folder in support for odd in by_role(splits_in(folder))[1]])
    if any(inside(child).children for folder in support for child in folder.children.values()):
        yield _reading(support, queries if sets else (), deeper=True)
    if loose := [folder.path for folder in support if folder.loose and folder.children]:
        classes, held_out = [f"{f.path}/*" for f in support], [f.path for f in queries]
        for verb, query in (("Classify", held_out + loose), ("Leave out", held_out)):
            yield offer(f"{verb} the images in no class folder.", support=classes, query=query)


def _without_training_split(root: Folder) -> Iterator[Choice]:
    """The root's folders may be classes, or each hold classes, or one may hold or repeat them."""
    folders = list(root.children.values())
    holders = [folder for folder in folders if len(inside(folder).children) > 1]
    if len(holders) == 1 and holders[0].children.keys() & root.children.keys():
        others = [folder.path for folder in folders if folder not in holders]
        yield offer(f"Leave out {holders[0].path}.", support=others)
        yield from (_reading(holders), _reading([], holders))
        return
    if len(holders) != 1 and len(splits_in(root)) < len(folders):
        yield _reading([root])
    if len(holders) > 1:
        yield _reading([root], deeper=True)
    for holder in holders[:_TRIED_ALONE]:
        yield _reading([holder], [folder for folder in folders if folder is not holder])


def _reading(
    support: Sequence[Folder], queries: Sequence[Folder] = (), *, deeper: bool = False
) -> Choice:
    """With `deeper`, the classes are one level further in."""
    end, each = ("/*", "each folder in ") if deeper else ("", "")
    steps = {"Learn from": support, "Classify": queries}.items()
    said = (f"{verb} {each}{listing([f.title for f in them])}." for verb, them in steps if them)
    learned, classified = ([folder.path + end for folder in them] for _, them in steps)
    return offer(" ".join(said), support=learned, query=classified)


def _data_sets(top: Folder) -> list[Splits]:
    """The splits of each folder that has a training split, unless it is in a split itself."""
    sets, seen = list[Splits](), tuple[str, ...]()
    for parent in top.walk():
        is_new = len(seen) < _MOST_TRIED and not parent.prefix.startswith(seen)
        if is_new and holds_splits(parent, top, has_tables=False):
            sets.append(splits := splits_in(parent))
            seen += tuple(folder.prefix for folder in splits)
    return sets
