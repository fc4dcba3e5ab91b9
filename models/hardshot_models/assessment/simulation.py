"""Simulated episodes: many shapes, from a domain as it is and from harder versions of it.

Benchmarks are easier than much of what users bring, and an assessor that has seen no hard task is
too hopeful on one.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from hardshot_models.data.episodes import Pool, Shape, sample_episodes
from hardshot_models.hardness.reference import USUAL_QUERIES

MAX_WAYS, MAX_QUERIES = 20, 500
_WAYS = (2, 2, 3, 3, 4, 5, 5, 5, 5, 6, 8, 10, 14, MAX_WAYS)
_SHOTS = (1, 1, 1, 1, 2, 2, 3, 4, 5, 5, 5, 7, 10, 14, 20)
_STRANGERS, _MOST_CLASSES = 8, 22
_IMAGES_A_BATCH, _MOST_A_BATCH = 1500, 8


@dataclass(frozen=True)
class Batch:
    """Episodes of one shape, as features."""

    shape: Shape
    support: Tensor
    query: Tensor
    strangers: Tensor
    """Images of one more class, if the domain has one."""
    natural: bool = True

    @property
    def labels(self) -> Tensor:
        return self.shape.support_labels().to(self.support)

    @property
    def typical(self) -> bool:
        """Whether its queries are what a forecast without queries is of: about 15 a class."""
        return all(abs(count - USUAL_QUERIES) <= 5 for count in self.shape.queries)

    @classmethod
    def draw(cls, pool: Pool, shape: Shape, count: int, rng: np.random.Generator) -> Self:
        smallest = min(len(rows) for classes in pool.domains.values() for rows in classes)
        wider = Shape((*shape.shots, 1), (*shape.queries, min(_STRANGERS, smallest - 1)))
        episodes = sample_episodes(pool, wider if pool.suppliers(wider) else shape, count, rng)
        query, strangers = episodes.query.tensor_split([sum(shape.queries)], dim=1)
        support = episodes.support[:, : sum(shape.shots)]
        return cls(shape, pool.items[support], pool.items[query], pool.items[strangers])

    def mislabelled(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """The support, with one image an episode swapped for a query of another class; and (E,)
        that image's place."""
        given, truth = self.labels.argmax(dim=1).numpy(), self.shape.query_labels().numpy()
        episodes = np.arange(len(self.support))
        queries = rng.integers(len(truth), size=len(episodes))
        places = np.array([rng.choice(np.flatnonzero(given != truth[q])) for q in queries])
        support = self.support.clone()
        support[episodes, places] = self.query[episodes, queries]
        return support, torch.from_numpy(places)


def simulate(features: Pool, domain: str, count: int, rng: np.random.Generator) -> Iterator[Batch]:
    """About `count` episodes, half of them natural."""
    natural = [features.items[rows.start : rows.stop] for rows in features.domains[domain]]
    natural = [images for images in natural if len(images) > 1]
    batches = 0
    while count > 0 or batches < 6:
        harder = batches % 2 == 1
        classes = [natural[index] for index in rng.permutation(len(natural))[:_MOST_CLASSES]]
        if harder:
            classes = _harden(classes, rng)
        shape = _random_shape(sorted(map(len, classes), reverse=True), rng)
        size = int(np.clip(_IMAGES_A_BATCH // sum(shape.sizes), 3, _MOST_A_BATCH))
        pool = Pool.of(torch.cat(classes), {domain: map(len, classes)})
        batch = Batch.draw(pool, shape, size, rng)
        if harder and rng.random() < 0.2:
            batch = _mismatch(batch, pool.items, rng)
        yield replace(batch, natural=not harder)
        count, batches = count - size, batches + 1


def _random_shape(sizes: list[int], rng: np.random.Generator) -> Shape:
    """2 to 20 ways, 1 to 20 shots and 1 to 500 queries, as far as classes of these sizes go."""
    ways = min(int(rng.choice(_WAYS)), len(sizes))
    room = sizes[ways - 1]
    most = min(int(rng.choice(_SHOTS)), room - max(1, room // 5))
    shots = rng.integers(1 if rng.random() < 0.3 else most, most, size=ways, endpoint=True)
    if rng.random() < 0.5:
        queries = np.full(ways, USUAL_QUERIES)
    else:
        total = round(MAX_QUERIES ** (rng.random() ** 0.6))
        queries = rng.multinomial(total, rng.dirichlet([rng.choice([0.5, 2, 20])] * ways))
    return Shape(tuple(shots.tolist()), tuple(np.minimum(queries, room - shots).tolist()))


def _harden(classes: list[Tensor], rng: np.random.Generator) -> list[Tensor]:
    """The classes after one or more changes, at the length that features had before."""
    length = torch.cat(classes).norm(dim=1).mean()
    changes = [
        (_merge, 0.2),
        (_draw_together, 0.45),
        (_cross, 0.45),
        (_flatten, 0.7),
        (_repeat, 0.25),
        (_narrow, 0.3),
    ]
    for change, chance in changes:
        if rng.random() < chance:
            classes = change(classes, rng)
    factor = length / torch.cat(classes).norm(dim=1).mean().clamp_min(1e-12)
    return [factor * images for images in classes]


def _merge(classes: list[Tensor], rng: np.random.Generator) -> list[Tensor]:
    """Classes that each hold several unlike kinds of image."""
    groups = max(2, len(classes) // int(rng.integers(2, 5)))
    parts = np.array_split(rng.permutation(len(classes)), groups)
    return [torch.cat([classes[index] for index in part]) for part in parts]


def _draw_together(classes: list[Tensor], rng: np.random.Generator) -> list[Tensor]:
    """Classes that differ by less, down to random parts of one class."""
    centre, kept = torch.cat(classes).mean(dim=0), rng.uniform(0.1, 0.9)
    return [images - (1 - kept) * (images.mean(dim=0) - centre) for images in classes]


def _cross(classes: list[Tensor], rng: np.random.Generator) -> list[Tensor]:
    """Images that cluster by something other than their class, such as the background."""
    images = torch.cat(classes)
    count = min(len(classes), int(rng.integers(2, 12)))
    looks = torch.stack([each.mean(dim=0) for each in classes]) - images.mean(dim=0)
    looks = rng.uniform(0.7, 2) * looks[rng.permutation(len(classes))[:count]].roll(1, dims=1)
    return [each + looks[rng.integers(count, size=len(each))] for each in classes]


def _flatten(classes: list[Tensor], rng: np.random.Generator) -> list[Tensor]:
    """A domain whose images differ in only a few respects."""
    images = torch.cat(classes)
    centred = images - images.mean(dim=0)
    directions = centred[rng.integers(len(images), size=round(8 * 12 ** rng.random()))]
    basis = torch.linalg.qr(directions.T).Q
    flat = centred @ basis @ basis.T
    flat *= centred.norm() / flat.norm().clamp_min(1e-12)
    return list((images - centred + flat).split([len(each) for each in classes]))


def _repeat(classes: list[Tensor], rng: np.random.Generator) -> list[Tensor]:
    """Classes in which each subject was photographed a few times."""
    takes, change = rng.uniform(1.5, 5), rng.uniform(0.2, 0.7)
    repeated = []
    for images in classes:
        subjects = images[rng.integers(max(1, int(len(images) / takes)), size=len(images))]
        repeated.append(subjects + change * (images - images.mean(dim=0)))
    return repeated


def _narrow(classes: list[Tensor], rng: np.random.Generator) -> list[Tensor]:
    """A domain whose images all look much alike to the encoder."""
    centre, kept = torch.cat(classes).mean(dim=0), rng.uniform(0.15, 0.8)
    return [centre.lerp(images, kept) for images in classes]


def _mismatch(batch: Batch, images: Tensor, rng: np.random.Generator) -> Batch:
    """The support or the queries share a look that the others lack, as from another camera."""
    look = images[rng.integers(len(images), size=(len(batch.query), 1))]
    weight = rng.uniform(0, 0.5)
    if rng.random() < 0.5:
        return replace(batch, support=batch.support.lerp(look, weight))
    return replace(
        batch, query=batch.query.lerp(look, weight), strangers=batch.strangers.lerp(look, weight)
    )
