"""A task: the labelled images that a model is fitted to."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from hardshot_models.copies.augmented import clear_copies, join_augmented
from hardshot_models.copies.duplicates import duplicates_among
from hardshot_models.copies.near import group_copies
from hardshot_models.copies.signature import Floats, Signature
from hardshot_models.data.episodes import Shape
from hardshot_models.encoders.encoder import Encoder
from hardshot_models.encoders.features import Features
from hardshot_models.images import Pixels, SampleRange
from hardshot_models.spec.catalogue import Effort, StageName

_MEANS = WeakValueDictionary[bytes, Floats]()
"""The means that are in use, by their hashes. A `FitCache` knows an image by its vector's identity,
so the next version of a task has to get the very same ones."""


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
    label, only the first is fitted. Augmented copies of one photo are fitted as their mean.

    Attributes:
        given: All images, in the order in which they came.
        classes: The names of the classes, in that order too.
        ways: The same names in the order of the head's columns.
        support: The distinct images, class by class in that order.
        views: For each of those, itself and one image of each augmented copy.
        copies: By the file of each of those, the files of all that it stands for.
        shots: How many images each of the `ways` has.
        sample_range: Black and white in its deep images, and in queries that state no range.
        effort: The stage that is to answer, or `auto`.
        groupings: The groups of copies, by a hash of the images and labels that they were found in.
            A task that is given another's does not search the same images again, and adds its own.
    """

    def __init__(
        self,
        support: Iterable[Example],
        sample_range: SampleRange | None = None,
        effort: Effort = "auto",
        groupings: dict[str, Tensor] | None = None,
    ) -> None:
        self.groupings = {} if groupings is None else groupings
        self.given, self.sample_range, self.effort = list(support), sample_range, effort
        self.classes = list(dict.fromkeys(str(image.label) for image in self.given))
        members: dict[str, list[list[Example]]] = {}
        self.copies: dict[str, list[str]] = {}
        for scenes in _by_photo_and_scene(self.given, self.groupings):
            views = [scene[0] for scene in scenes]
            members.setdefault(str(views[0].label), []).append(views)
            files = self.copies.setdefault(views[0].file, [])
            files.extend(image.file for scene in scenes for image in scene)
        self.ways = sorted(members, key=lambda name: [each[0].content for each in members[name]])
        self.views = [views for name in self.ways for views in members[name]]
        self.support = [views[0] for views in self.views]
        self.shots = tuple(len(members[name]) for name in self.ways)

    @cached_property
    def labels(self) -> Tensor:
        """One-hot (support, ways). Raises `DataError` unless there are two classes or more."""
        return Shape(self.shots, (0,) * len(self.shots)).support_labels().double()

    @cached_property
    def columns(self) -> list[int]:
        """The place of each of the `classes` among the `ways`."""
        return [self.ways.index(name) for name in self.classes]

    @cached_property
    def averaged(self) -> list[Example]:
        """The `support` as a head is fitted to it. Which copy of a photo is the original is not
        known, and one that is upside down or dark stands for it worse than their mean does."""
        embed, averaged = partial(_embed_means, self.views), list(self.support)
        for place, views in enumerate(self.views):
            if len(views) > 1:
                mean, source = _mean([each.features for each in views]), Source(str(place), embed)
                averaged[place] = replace(views[0], features=mean, source=source)
        return averaged

    def copy_groups(self, images: Sequence[Example], *, by_label: bool = False) -> list[int]:
        """For each of these other images, a number that its near copies share. One below the
        support's length is the place of a support image that it copies. Their labels play no part,
        unless `by_label`, which finds augmented copies too."""
        if not images:
            return []
        both, places, groups = self._beside(images)
        if by_label and any(image.label for image in images):
            groups = with_augmented(both, groups)
        return [places[first] for first in groups[-len(images) :]]

    def fresh(self, images: Sequence[Example]) -> list[Example]:
        """The first of each group of copies among these, unless it copies a support image."""
        groups = enumerate(self.copy_groups(images, by_label=True), start=len(self.support))
        return [image for image, (row, first) in zip(images, groups, strict=True) if row == first]

    def duplicates(self, queries: Sequence[Example]) -> tuple[list[int], Tensor]:
        """For the support and then the queries: a number that near copies share, whatever the
        queries' labels, and the mask of the pairs that a user would call one image."""
        both, places, groups = self._beside(queries)
        signatures = _signatures(both)
        same = duplicates_among(signatures, groups)
        if any(query.label for query in queries):
            one, other = clear_copies(signatures, [each.label for each in both]).T
            same[one, other] = same[other, one] = True
        # A support image is a duplicate of whatever one of its views is a duplicate of.
        starts = np.unique(places, return_index=True)[1]
        for axis in (0, 1):
            same = np.logical_or.reduceat(same, starts, axis)
        return [places[groups[row]] for row in starts], torch.from_numpy(same)

    def _beside(self, images: Sequence[Example]) -> tuple[list[Example], list[int], list[int]]:
        """Three lists, for all the `views` and then these images.

        Returns:
            The images themselves. The place of each, or of the image that stands for it, among the
            support and then these. And their `copy_groups`, whatever the labels of these.
        """
        views = list(itertools.chain(*self.views))
        places = [place for place, own in enumerate(self.views) for _ in own]
        places += range(len(self.support), len(self.support) + len(images))
        both, labels = [*views, *images], [each.label for each in views] + [None] * len(images)
        return both, places, group_copies(_signatures(both), labels)


def _mean(features: Sequence[Features]) -> Features:
    exact = np.mean([each.vector for each in features], axis=0, dtype=np.float64)
    vector = np.asarray(exact, np.float32)
    known = _MEANS.setdefault(hashlib.sha256(vector.tobytes()).digest(), vector)
    return replace(features[0], vector=known)


def _embed_means(
    groups: Sequence[Sequence[Example]], encoder: Encoder, keys: Sequence[str]
) -> dict[str, Features]:
    """A `Source.embed` whose keys are the places of these groups."""
    wanted = {key: groups[int(key)] for key in keys}
    found = iter(features_by(encoder, list(itertools.chain(*wanted.values()))))
    at_hand = {key: [*filter(None, itertools.islice(found, len(wanted[key])))] for key in wanted}
    return {key: _mean(features) for key, features in at_hand.items() if features}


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
    return group_copies(_signatures(images), [each.label for each in images])


def with_augmented(images: Sequence[Example], groups: Sequence[int]) -> list[int]:
    """Their `copy_groups`, joined where they have one label and are augmented copies. An image that
    version 0.2 embedded has no speckle and joins nothing, so its classifier keeps its answers."""
    signatures = _signatures(images)
    pairs = zip(images, signatures, strict=True)
    labels = [image.label if signature.speckle else None for image, signature in pairs]
    return join_augmented(signatures, labels, groups)


def _signatures(images: Sequence[Example]) -> list[Signature]:
    return [each.features.signature for each in images]


def _by_photo_and_scene(
    images: Sequence[Example], known: dict[str, Tensor]
) -> list[list[list[Example]]]:
    """The groups of augmented copies that have one label, each as its groups of near copies. All
    are in the order of their content."""
    ordered = sorted(images, key=lambda each: (each.content, str(each.label), each.file))
    digest = hashlib.sha256()
    for each in ordered:
        digest.update(b"".join(each.content))
        digest.update(ascii([each.label, each.features.measurements]).encode())
    if (key := digest.hexdigest()) not in known:
        scenes = copy_groups(ordered)
        known[key] = torch.tensor([with_augmented(ordered, scenes), scenes])
    photos: dict[tuple[int, str], dict[int, list[Example]]] = {}
    for image, photo, scene in zip(ordered, *known[key].tolist(), strict=True):
        photos.setdefault((photo, str(image.label)), {}).setdefault(scene, []).append(image)
    return [list(each.values()) for each in photos.values()]


def fingerprints(images: Iterable[Example]) -> Tensor:
    """Bytes (images, values). Bare embeddings have no values."""
    rows = [np.frombuffer(image.features.fingerprint, np.uint8) for image in images]
    return torch.from_numpy(np.array(rows))
