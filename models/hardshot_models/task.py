"""A task: the labelled images that a model is fitted to."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hardshot_models.copies import group_copies
from hardshot_models.data.episodes import Shape
from hardshot_models.encoders.encoder import Encoder
from hardshot_models.encoders.features import Features
from hardshot_models.images import Pixels, SampleRange
from hardshot_models.spec.catalogue import Effort, StageName


@dataclass(frozen=True)
class Source:
    """How another stage gets its own encoder's features of an image."""

    key: str
    embed: Callable[[Encoder, Sequence[str]], Mapping[str, Features]]
    """Features by key, without those of images that are gone. Images whose functions are equal are
    embedded in one call."""


@dataclass(frozen=True)
class Example:
    """An image with the features of a model's `standard` or `quick` encoder. Every support image
    has a label, and a query may. One without a `source` stays at that stage."""

    file: str
    features: Features
    label: str | None = None
    source: Source | None = field(default=None, compare=False, repr=False)

    @property
    def content(self) -> tuple[bytes, bytes]:
        """A sort key, so that no name or order of upload decides a tie or a fold.

        The fingerprint leads, because an embedding's bytes differ between runtimes and processors.
        It is hashed, or the order would be that of the top left corner's brightness.
        """
        return hashlib.sha256(self.features.fingerprint).digest(), self.features.vector.tobytes()


class Task:
    """A support set, in an order that only its images' content decides. Of near copies with one
    label, only the first is fitted.

    Attributes:
        given: All images, in the order in which they came.
        classes: The names of the classes, in that order too.
        ways: The same names in the order of the head's columns.
        support: The distinct images, class by class in that order.
        copies: By the file of each of those, the files of all that it stands for.
        shots: How many images each of the `ways` has.
        sample_range: Black and white in its deep images, and in queries that state no range.
        effort: The stage that is to answer, or `auto`.
    """

    def __init__(
        self,
        support: Iterable[Example],
        sample_range: SampleRange | None = None,
        effort: Effort = "auto",
    ) -> None:
        self.given, self.sample_range, self.effort = list(support), sample_range, effort
        self.classes = list(dict.fromkeys(str(image.label) for image in self.given))
        members: dict[str, list[Example]] = {}
        self.copies: dict[str, list[str]] = {}
        for group in _by_label_and_scene(self.given):
            members.setdefault(str(group[0].label), []).append(group[0])
            self.copies.setdefault(group[0].file, []).extend(image.file for image in group)
        self.ways = sorted(members, key=lambda name: [each.content for each in members[name]])
        self.support = [image for name in self.ways for image in members[name]]
        self.shots = tuple(len(members[name]) for name in self.ways)

    @cached_property
    def labels(self) -> Tensor:
        """One-hot (support, ways). Raises `DataError` unless there are two classes or more."""
        return Shape(self.shots, (0,) * len(self.shots)).support_labels().double()

    @cached_property
    def columns(self) -> list[int]:
        """The place of each of the `classes` among the `ways`."""
        return [self.ways.index(name) for name in self.classes]

    def copy_groups(self, images: Sequence[Example]) -> list[int]:
        """For each of these other images, a number that its near copies share. One below the
        support's length is the place of a support image that it copies. Their labels play no part.
        """
        if not images:
            return []
        unlabelled = [replace(image, label=None) for image in images]
        return copy_groups(self.support + unlabelled)[len(self.support) :]

    def fresh(self, images: Sequence[Example]) -> list[Example]:
        """The first of each group of near copies among these, unless it copies a support image."""
        groups = enumerate(self.copy_groups(images), start=len(self.support))
        return [image for image, (row, first) in zip(images, groups, strict=True) if row == first]


def features_by(encoder: Encoder, images: Sequence[Example]) -> list[Features | None]:
    """Another encoder's features of each image. None for one that has no source or is gone."""
    keys: dict[Any, list[str]] = defaultdict(list)
    for source in filter(None, (image.source for image in images)):
        keys[source.embed].append(source.key)
    found = {embed: embed(encoder, wanted) for embed, wanted in keys.items()}
    return [found[s.embed].get(s.key) if (s := each.source) else None for each in images]


def sources_of(known: Mapping[StageName, Sequence[Features]], count: int) -> list[Source]:
    """For so many images, whose features by some stages' encoders are known already."""

    def embed(encoder: Encoder, keys: Sequence[str]) -> dict[str, Features]:
        features = known.get(encoder.stage)
        return {key: features[int(key)] for key in keys} if features else {}

    return [Source(str(number), embed) for number in range(count)]


def examples_of(encoder: Encoder, images: Sequence[Pixels]) -> list[Example]:
    """Queries from pixels that no cache is to keep."""

    def embed(by: Encoder, keys: Sequence[str]) -> dict[str, Features]:
        return dict(zip(keys, by([images[int(key)] for key in keys]), strict=True))

    return [
        Example(f"query/{n}", each, source=Source(str(n), embed))
        for n, each in enumerate(encoder(images))
    ]


def copy_groups(images: Sequence[Example]) -> list[int]:
    """For each image, the place of the first of its near copies, which may be itself."""
    return group_copies([each.features for each in images], [each.label for each in images])


def _by_label_and_scene(images: Sequence[Example]) -> Iterable[list[Example]]:
    """The groups of near copies that have one label, in the order of their content."""
    ordered = sorted(images, key=lambda each: (each.content, str(each.label), each.file))
    groups: dict[tuple[int, str], list[Example]] = {}
    for image, group in zip(ordered, copy_groups(ordered), strict=True):
        groups.setdefault((group, str(image.label)), []).append(image)
    return groups.values()


def fingerprints(images: Iterable[Example]) -> Tensor:
    """Bytes (images, values). Bare embeddings have no values."""
    rows = [np.frombuffer(image.features.fingerprint, np.uint8) for image in images]
    return torch.from_numpy(np.array(rows))
