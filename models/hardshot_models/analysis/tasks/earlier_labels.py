"""The finding for an episode whose owner has labelled other images of its classes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import TYPE_CHECKING, Protocol, TypeVar

from hardshot_models.analysis.tasks.replay import Fit, compare, held_out_marks, mark, predicted
from hardshot_models.spec.results import Finding, Fix
from hardshot_models.task import Example, Task, copy_groups, with_augmented

if TYPE_CHECKING:
    from hardshot_models.classifier import FittedClassifier

SHOTS = 20
"""The fix fills each class up to so many support images."""
MOST_ADDED = 200
LEAST_GAIN = 0.03
_FEWEST_TESTED = 10
_FEWEST_ADDED = 4
_FEWEST_GAINED = 2  # One more right answer is luck.


class Labelled(Protocol):
    @property
    def label(self) -> str | None: ...


Image = TypeVar("Image", bound=Labelled)


def room_in(sizes: Mapping[str, int]) -> dict[str, int]:
    """How many images may join each class of a support with these sizes."""
    return {name: min(SHOTS - size, MOST_ADDED // len(sizes)) for name, size in sizes.items()}


def first_of_each_class(images: Iterable[Image], room: Mapping[str, int]) -> list[Image]:
    """Of each class, as many as it has room for."""
    left, first = Counter(room), []
    for image in images:
        if left[name := str(image.label)] > 0:
            left[name] -= 1
            first.append(image)
    return first


def choose(
    support: Sequence[Example], queries: Sequence[Example], earlier: Iterable[Example]
) -> list[Example]:
    """Those of the earlier images, given newest first, that the support has room for. None is one
    of the episode's own images or a copy of one, and no two are copies."""
    sizes, own = Counter(str(image.label) for image in support), [*support, *queries]
    files = {image.file for image in own}
    offered = [image for image in earlier if image.label in sizes and image.file not in files]
    if not offered:
        return []
    near = copy_groups([*support, *(replace(q, label=None) for q in queries), *offered])
    groups = with_augmented([*own, *offered], near)
    distinct = (image for row, image in enumerate(offered, start=len(own)) if groups[row] == row)
    return first_of_each_class(distinct, room_in(sizes))


def earlier_labels(
    fit: Fit,
    support: Sequence[Example],
    queries: Sequence[Example],
    earlier: Iterable[Example],
    *,
    measured: bool,
) -> Finding | None:
    """Try the larger support out: on the queries if they are `measured` and enough, and otherwise
    on the earlier images themselves, in cross-validation. If that shows a gain, its size is
    forecast for the unlabelled queries."""
    if len(added := choose(support, queries, earlier)) < _FEWEST_ADDED:
        return None
    now, enlarged = fit(Task(support)), fit(Task([*support, *added]))
    tested = [query for query in queries if query.label]
    if on_queries := measured and len(tested) >= _FEWEST_TESTED:
        change = compare(mark(now, tested), mark(enlarged, tested))
    else:
        change = compare(mark(now, added), held_out_marks(enlarged))
    if change is None or change.images < _FEWEST_TESTED:
        return None
    gain = change.gain
    if round(gain * change.images) < _FEWEST_GAINED:
        return None
    if not on_queries and len(queries) >= _FEWEST_TESTED:
        gain = _expected_gain(now, enlarged, queries)
    if min(gain, change.gain) < LEAST_GAIN:
        return None
    return Finding(
        kind="earlier_labels",
        classes=sorted({str(image.label) for image in added}),
        files=[],
        message=(
            f"You have labelled other images of these classes, and {len(added)} of them can join "
            f"the support. That should raise accuracy by about {round(100 * gain)} points."
        ),
        fix=Fix(add_earlier=[image.file for image in added]),
        gain=gain,
    )


def _expected_gain(
    now: "FittedClassifier", enlarged: "FittedClassifier", queries: Sequence[Example]
) -> float:
    """The larger support's calibrated probabilities stand in for the queries' labels."""
    better = enlarged.predictions(queries, enlarged.calibrated(queries))
    return fmean(
        each.probabilities[each.label] - each.probabilities[answer]
        for each, answer in zip(better, predicted(now, queries), strict=True)
    )
