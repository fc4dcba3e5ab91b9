"""Where an episode's images lie, measured in units of the distance between its classes.

Shapes are a head's: E episodes share one labelling of S support images into W classes, and each
has Q queries.
"""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from hardshot_models.calibration.probe import DualProbe, PrimalProbe, Probe
from hardshot_models.heads.algebra import squared_distances, squared_lengths
from hardshot_models.heads.base import State
from hardshot_models.heads.fit_cache import LARGE_SUPPORT, NO_CACHE, FitCache

TINY = 1e-4
_LEAST_LENGTH = 1e-12
_UNIT_STEP = 1 / 256
"""In octaves."""


def mean_where(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of each row's values under the mask, or 0 where there are none. All are finite."""
    weights = mask.to(values)  # A product is several times as fast as `where` on a CPU.
    return (values * weights).sum(dim=-1) / weights.sum(dim=-1).clamp_min(1)


def min_where(values: Tensor, mask: Tensor) -> Tensor:
    """The least of each row's values under the mask, or 1 where none is finite."""
    # Not `torch.where` of two numbers, which torch 2.11 cannot export.
    penalty = values.new_zeros(mask.shape).masked_fill(~mask, torch.inf)
    return (values + penalty).amin(dim=-1).nan_to_num(posinf=1)


@dataclass(frozen=True)
class Geometry:
    """A support set's distances, and what follows from them alone. Each is computed once."""

    support: Tensor
    labels: Tensor
    """One-hot (S, W), with each class's images together."""
    stored: State = field(default_factory=dict)
    """What `state` gave for this support set before, if it has been kept."""
    cache: FitCache = NO_CACHE

    def state(self) -> State:
        """What queries need that takes the distances between all pairs of images to compute."""
        return {"unit": self.unit} | self.probe.state()

    @cached_property
    def own(self) -> Tensor:
        """(S, W): each image's class, as a mask."""
        return self.labels > 0

    @cached_property
    def shots(self) -> Tensor:
        return self.labels.sum(dim=0)

    @cached_property
    def multi_shot(self) -> Tensor:
        """(S,): whether an image's class has another."""
        return self._own_shots > 1

    @cached_property
    def length(self) -> Tensor:
        """(E,): the mean squared length of the embeddings."""
        return self._lengths.mean(dim=1) + _LEAST_LENGTH

    @cached_property
    def unit(self) -> Tensor:
        """(E, 1, 1): the mean squared distance between images of different classes. That of a
        large support is rounded, so that one more image seldom changes the others' distances."""
        return self.stored["unit"] if self.stored else self._unit_and_distances[0]

    @cached_property
    def distances(self) -> Tensor:
        """(E, S, S), squared."""
        return self._unit_and_distances[1]

    def distances_from(self, query: Tensor) -> Tensor:
        """(E, Q, S), squared."""
        return squared_distances(query, self.support, self._lengths).div_(self.unit)

    def by_class(self, values: Tensor) -> Tensor:
        """The mean over each class's images: (E, Q, S) to (E, Q, W)."""
        sums = torch.stack([part.sum(dim=-1) for part in values.split(self._counts, -1)], dim=-1)
        return sums / self.shots

    def least_by_class(self, values: Tensor) -> Tensor:
        """The least over each class's images: (E, Q, S) to (E, Q, W)."""
        return torch.stack([part.amin(dim=-1) for part in values.split(self._counts, -1)], dim=-1)

    def over_same_class(self, values: Tensor) -> Tensor:
        """(E, S) to (E, S): the mean over the other images of each one's class, or else 0."""
        return (values @ self.labels @ self.labels.T - values) / (self._own_shots - 1).clamp_min(1)

    def between_classes(self, pairs: Tensor) -> Tensor:
        """(E, S, S) to (E,): the mean over the pairs of images of different classes."""
        by_class = torch.stack([part.sum(dim=1) for part in pairs.split(self._counts, 1)], dim=-1)
        sums = (by_class * ~self.own).sum(dim=(1, 2))
        return sums / (len(self.labels) - self._own_shots).sum()

    @cached_property
    def to_class(self) -> Tensor:
        """(E, S, W): each image's mean distance to each class."""
        return self.by_class(self.distances)

    @cached_property
    def to_same_class(self) -> Tensor:
        """(E, S): each image's mean distance to the others of its class, or 0 without any."""
        sums = (self.to_class * self.labels).sum(dim=-1) * self._own_shots
        return sums / (self._own_shots - 1).clamp_min(1)

    @cached_property
    def to_other_classes(self) -> Tensor:
        """(E, S): its mean distance to the images of the other classes."""
        sums = (self.to_class * (self.shots * ~self.own)).sum(dim=-1)
        return sums / (len(self.labels) - self._own_shots)

    @cached_property
    def nearest_same_class(self) -> Tensor:
        """(E, S): each image's distance to the nearest of its class, or 1 for a class's only
        image."""
        return min_where(self._nearest_by_class, self.own)

    @cached_property
    def nearest_other_class(self) -> Tensor:
        """(E, S): each image's distance to the nearest of another class."""
        return min_where(self._nearest_by_class, ~self.own)

    @cached_property
    def probe(self) -> Probe:
        if self.support.shape[1] > self.support.shape[2]:
            return PrimalProbe(self.support, self.unit, self.labels)
        if self.stored:
            return DualProbe.restore(self.stored, self.labels)
        return DualProbe.of(self.distances, self.labels, self.cache)

    @cached_property
    def _counts(self) -> list[int]:
        return self.shots.long().tolist()

    @cached_property
    def _own_shots(self) -> Tensor:
        return self.labels @ self.shots

    @cached_property
    def _lengths(self) -> Tensor:
        return squared_lengths(self.support)

    @cached_property
    def _unit_and_distances(self) -> tuple[Tensor, Tensor]:
        plain = self._lengths[..., None] + self._lengths[:, None]
        plain.sub_(self.cache.products(self.support), alpha=2).clamp_min_(0)
        plain.diagonal(dim1=1, dim2=2).zero_()
        unit = (self.between_classes(plain) + TINY * self.length)[:, None, None]
        if len(self.labels) > LARGE_SUPPORT:
            unit = 2 ** ((unit.log2() / _UNIT_STEP).round() * _UNIT_STEP)
        return unit, plain.div_(unit)

    @cached_property
    def _nearest_by_class(self) -> Tensor:
        """(E, S, W), where an image is not its own neighbour."""
        apart = self.distances.clone()
        apart.diagonal(dim1=1, dim2=2).fill_(torch.inf)
        return self.least_by_class(apart)
