"""Which classes of a data set are for training, validation and testing."""

import codecs
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from hardshot_models.spec.card import Part
from hardshot_models.spec.errors import DataError

PARTS: tuple[Part, ...] = ("train", "val", "test")
PART_FOLDERS: dict[str, Part] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
"""By a folder's name in lower case."""
BY_IMAGES = "images"
"""In place of a split's name: the same classes in every part, with other images."""
ALL = "all"
"""In place of a split's name: every class is a test class."""
AUTO = "auto"
"""In place of a split's name: the data set's own split."""
CIFAR_FS = "cifar-fs"
"""In place of a folder: CIFAR-100, which is downloaded."""
SPLIT_FILE = "split.json"
PUBLISHED = {path.stem: path for path in sorted(Path(__file__).parent.glob("published/*.json"))}

_TEST_SHARE = 0.2
_VAL_SHARE = 0.16
_FEWEST_WAYS = 2
FEWEST_CLASSES = len(PARTS) * _FEWEST_WAYS
"""For a split by classes."""
FEWEST_IN_A_PART = 2
"""Images of a class, for a split by images."""
_USUAL_WAYS = 5
_MOST_FOR_WAYS = 0.25
"""A small part grows towards the usual ways, up to this share of the classes."""


class Split(BaseModel):
    """The content of a split file. A part may be left out: a test-only set is a benchmark."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str | None = Field(default=None, min_length=1)
    credit: str | None = None
    terms: str | None = None
    train: tuple[str, ...] = ()
    val: tuple[str, ...] = ()
    test: tuple[str, ...] = ()

    def part(self, part: Part) -> tuple[str, ...]:
        return {"train": self.train, "val": self.val, "test": self.test}[part]

    @property
    def classes(self) -> tuple[str, ...]:
        return self.train + self.val + self.test


def read_split(name_or_file: str | Path) -> Split:
    """A published split by name, or a split file."""
    path = PUBLISHED.get(str(name_or_file), Path(name_or_file))
    try:
        return parse_split(path.read_bytes(), str(path))
    except OSError:
        raise DataError(
            f"'{name_or_file}' is neither a readable split file nor one of: "
            f"{', '.join([*PUBLISHED, BY_IMAGES, ALL, AUTO])}."
        ) from None


def parse_split(content: bytes, file: str) -> Split:
    try:
        split = Split.model_validate_json(content.removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        fault = error.errors()[0]
        raise DataError(
            f"{file} is not a split file ({' '.join(map(str, fault['loc']))}: {fault['msg']}). "
            'Write it as {"train": [class names], "val": [...], "test": [...]}.'
        ) from None
    if twice := [name for name, count in Counter(split.classes).items() if count > 1]:
        raise DataError(f"{file} lists these classes more than once: {', '.join(twice)}.")
    return split


def layout_of(placed: Iterable[tuple[Part | None, str]]) -> Split | None:
    """The split that train, val and test folders state, from each class and the part around it."""
    pairs = sorted({(part, name) for part, name in placed if part})
    parts = {part: [name for own, name in pairs if own == part] for part in PARTS}
    return Split.model_validate(parts) if pairs else None


def natural_split(classes: Collection[str], layout: Split | None, seed: int = 0) -> Split:
    """The split of a data set that has no split file: the one that its folders state, else the
    published one of exactly these classes, else a shuffle."""
    chosen = published_split(classes) or seeded_split(classes, seed)
    if layout and any(set(layout.part(part)) != set(chosen.part(part)) for part in PARTS):
        return layout
    return chosen


def published_split(classes: Collection[str]) -> Split | None:
    """The published split of exactly these classes, if there is one."""
    splits = (read_split(name) for name in PUBLISHED)
    return next((split for split in splits if set(split.classes) == set(classes)), None)


def seeded_split(classes: Collection[str], seed: int) -> Split:
    """Shuffle the classes into parts of 64, 16 and 20%. Under six classes, all are for testing."""
    if len(classes) < FEWEST_CLASSES:
        return Split(test=tuple(sorted(classes)))
    names = sorted(classes)
    names = [names[index] for index in np.random.default_rng(seed).permutation(len(names))]
    least = max(_FEWEST_WAYS, min(_USUAL_WAYS, int(_MOST_FOR_WAYS * len(names))))
    test, val = (max(least, round(share * len(names))) for share in (_TEST_SHARE, _VAL_SHARE))
    return Split(
        test=tuple(sorted(names[:test])),
        val=tuple(sorted(names[test : test + val])),
        train=tuple(sorted(names[test + val :])),
    )


def completed(split: Split) -> Split:
    """Fill an empty validation or test part from the training classes, if there are enough."""
    for part in ("test", "val"):
        count = max(_FEWEST_WAYS, round(_VAL_SHARE * len(split.train)))
        if not split.part(part) and len(split.train) >= count + _FEWEST_WAYS:
            names = np.random.default_rng(0).permutation(sorted(split.train)).tolist()
            moved = {part: tuple(sorted(names[:count])), "train": tuple(sorted(names[count:]))}
            split = split.model_copy(update=moved)
    return split
