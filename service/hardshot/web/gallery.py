"""An episode's images by class, as the model saw them: as many as one page can show quickly."""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from hardshot.actions.episodes.details import ListedImage
from hardshot.schemas import Prediction
from hardshot_models.spec.inspection import is_right

Show = Literal["all", "wrong", "unsure", "unknown", "new"]

_TILES_A_PAGE = 120
_FEWEST_A_CLASS = 3
_MOST_A_CLASS = 18
_CLASSES_IN_MATRIX = 20


@dataclass(frozen=True)
class Query:
    image: ListedImage
    prediction: Prediction
    normal: str | None

    @functools.cached_property
    def marks(self) -> list[Show]:
        guess = self.prediction
        applies: dict[Show, bool] = {
            "wrong": not is_right(guess.label, guess.true_label or guess.label, self.normal),
            "unknown": guess.unknown and not self.normal,
            "unsure": len(guess.label_set) > 1,
        }
        return [mark for mark, true in applies.items() if true]

    @property
    def confidence(self) -> float:
        return self.prediction.probabilities[self.prediction.label]


@dataclass(frozen=True)
class ClassGroup:
    """One class: some of its support, and some of the queries that were given to it."""

    name: str
    support: list[ListedImage]
    queries: list[Query]
    support_count: int
    query_count: int


@dataclass(frozen=True)
class Gallery:
    groups: list[ClassGroup]
    counts: dict[Show, int]
    pages: int
    newest: int | None
    """The revision that brought the newest images, if there are older ones too."""


@dataclass(frozen=True)
class Confusion:
    classes: list[str]
    rows: list[list[int]]
    """By true class, then by predicted class, with a last column for any that are left out."""
    left_out: int


def arrange(
    classes: Sequence[str],
    images: Sequence[ListedImage],
    predictions: Sequence[Prediction],
    show: Show,
    only: str | None,
    page: int,
    normal: str | None = None,
) -> Gallery:
    """The start of every class, or else a page of `only` one. Doubtful queries come first."""
    by_file = {image.file: image for image in images}
    queries = [Query(by_file[p.file], p, normal) for p in predictions if only in (None, p.label)]
    queries.sort(key=lambda query: ("wrong" not in query.marks, not query.marks, query.confidence))
    support, given = defaultdict(list), defaultdict(list)
    batches = {image.added_in or 1 for image in images}
    newest = max(batches) if len(batches) > 1 else None
    new = {image.file for image in images if newest and image.added_in == newest}
    examples = [
        image for image in images if image.role == "support" and only in (None, image.label)
    ]
    for image in examples:
        if show != "new" or image.file in new:
            support[image.label].append(image)
    for query in queries:
        if show in ("all", *query.marks) or (show == "new" and query.image.file in new):
            given[query.prediction.label].append(query)

    names = [
        name
        for name in classes
        if only in (None, name)
        and (show == "all" or given[name] or (show == "new" and support[name]))
    ]
    if only is None:
        each = min(max(_TILES_A_PAGE // max(len(names), 1), _FEWEST_A_CLASS), _MOST_A_CLASS)
        part, pages = slice(each), 1
    else:
        pages = -(-max(len(support[only]), len(given[only]), 1) // _TILES_A_PAGE)
        start = (min(page, pages) - 1) * _TILES_A_PAGE
        part = slice(start, start + _TILES_A_PAGE)
    counts = Counter(mark for query in queries for mark in ("all", *query.marks))
    counts["new"] = sum(image.file in new for image in (*examples, *(q.image for q in queries)))
    return Gallery(
        [
            ClassGroup(n, support[n][part], given[n][part], len(support[n]), len(given[n]))
            for n in names
        ],
        {each: counts[each] for each in get_args(Show)},
        pages,
        newest,
    )


def confusion(classes: Sequence[str], predictions: Sequence[Prediction]) -> Confusion | None:
    """The confusion matrix, cut down to the classes with most mistakes. None without labels."""
    pairs = Counter((p.true_label, p.label) for p in predictions if p.true_label is not None)
    return matrix(list({*classes, *(true for true, _ in pairs)}), pairs)


def matrix(classes: Sequence[str], pairs: Counter[tuple[str, str]]) -> Confusion | None:
    """The same, from the count of each true class and predicted class."""
    if not pairs:
        return None
    totals, mistakes = Counter[str](), Counter[str]()
    for (true, given), count in pairs.items():
        totals[true] += count
        if true != given:
            mistakes.update({true: count, given: count})
    shown = sorted(sorted(classes, key=lambda name: (-mistakes[name], name))[:_CLASSES_IN_MATRIX])
    rows = [[pairs[true, given] for given in shown] for true in shown]
    if left_out := len(classes) - len(shown):
        rows = [[*row, totals[true] - sum(row)] for true, row in zip(shown, rows, strict=True)]
    return Confusion(shown, rows, left_out)
