"""Where an episode's images lie, measured in units of the distance between its classes.

Shapes are a head's: E episodes share one labelling of S support images into W classes, and each
has Q queries.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from hardshot_models.learners.algebra import squared_distances, squared_lengths

TINY = 1e-4
_LEAST_LENGTH = 1e-12
_RIDGE = 0.2
_INTERCEPT = 10.0


def mean_where(values: Tensor, mask: Tensor, dim: int | tuple[int, ...] = -1) -> Tensor:
    """The mean of the values under the mask, or 0 where there are none. All values are finite, and
    the mask has each of the dimensions `dim`, which count from the last."""
    weights = mask.to(values)  # A product is several times as fast as `where` on a CPU.
    return (values * weights).sum(dim) / weights.sum(dim).clamp_min(1)


def min_where(values: Tensor, mask: Tensor, otherwise: float = 1.0) -> Tensor:
    """The least of each row's values under the mask."""
    return (values + torch.where(mask, 0, torch.inf)).amin(dim=-1).nan_to_num(posinf=otherwise)


@dataclass(frozen=True)
class Geometry:
    """A support set's distances, and a ridge regression on it that serves as a common probe.

    The probe is the same whatever the model's head, and cross-validates in closed form.
    """

    support: Tensor
    labels: Tensor
    """One-hot (S, W)."""

    @cached_property
    def own(self) -> Tensor:
        """(S, W): each image's class, as a mask."""
        return self.labels > 0

    @cached_property
    def shots(self) -> Tensor:
        return self.labels.sum(dim=0)

    @cached_property
    def other_class(self) -> Tensor:
        """(S, S): whether two images have different labels."""
        return self.labels @ self.labels.T == 0

    @cached_property
    def same_class(self) -> Tensor:
        """(S, S): whether two different images have the same label."""
        return (~self.other_class).fill_diagonal_(False)

    @cached_property
    def multi_shot(self) -> Tensor:
        """(S,): whether an image's class has another."""
        return self.same_class.any(dim=1)

    @cached_property
    def length(self) -> Tensor:
        """(E,): the mean squared length of the embeddings."""
        return squared_lengths(self.support).mean(dim=1) + _LEAST_LENGTH

    @cached_property
    def unit(self) -> Tensor:
        """(E, 1, 1): the mean squared distance between images of different classes."""
        between = mean_where(self._plain_distances, self.other_class, (-2, -1))
        return (between + TINY * self.length)[:, None, None]

    @cached_property
    def distances(self) -> Tensor:
        """(E, S, S), squared."""
        return self._plain_distances / self.unit

    def distances_from(self, query: Tensor) -> Tensor:
        """(E, Q, S), squared."""
        return squared_distances(query, self.support).div_(self.unit)

    def by_class(self, distances: Tensor) -> Tensor:
        """The mean over each class's images: (E, Q, S) to (E, Q, W)."""
        return distances @ (self.labels / self.shots)

    @cached_property
    def held_out(self) -> Tensor:
        """(E, S, W): the probe's scores for each image, fitted without it.

        Fold n holds out the n-th image of every class, which keeps the classes in balance. The
        scores of a class's only image mean nothing.
        """
        rank = (self.labels.cumsum(dim=0) * self.labels).sum(dim=1)
        alone = -torch.arange(len(rank), device=rank.device)
        fold = rank.where(self.multi_shot, alone)
        blocks = self._inverse * (fold[:, None] == fold)
        residuals: Tensor = torch.linalg.solve(blocks, self._inverse @ self.labels)
        return self.labels - residuals

    @cached_property
    def held_out_novelty(self) -> Tensor:
        """(E, S): how much of each image the others leave unexplained."""
        return (1 / self._inverse.diagonal(dim1=1, dim2=2) - _RIDGE).clamp_min(0)

    def probe(self, distances: Tensor) -> tuple[Tensor, Tensor]:
        """Scores (E, Q, W) and novelty (E, Q) of images at these distances from the support."""
        kernel = self._kernel(distances)
        weights = kernel @ self._inverse
        own_kernel = 2 * distances.mean(dim=-1) - self.distances.mean(dim=(1, 2))[:, None]
        novelty = own_kernel + _INTERCEPT - (weights * kernel).sum(dim=-1)
        return weights @ self.labels, novelty.clamp_min(0)

    @cached_property
    def _plain_distances(self) -> Tensor:
        return squared_distances(self.support, self.support)

    @cached_property
    def _inverse(self) -> Tensor:
        kernel = self._kernel(self.distances)
        kernel.diagonal(dim1=1, dim2=2).add_(_RIDGE)
        inverse: Tensor = torch.linalg.inv(kernel)
        return inverse

    def _kernel(self, distances: Tensor) -> Tensor:
        """Inner products about the support's mean, from distances, plus an intercept."""
        usual = self.distances.mean(dim=1, keepdim=True)
        centred = usual - usual.mean(dim=2, keepdim=True) + distances.mean(dim=2, keepdim=True)
        return centred.sub_(distances).add_(_INTERCEPT)
