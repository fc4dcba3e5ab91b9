"""A ridge regression on a support set, which judges it alike whatever the model's head.

Its kernel K is twice the inner products about the support's mean, in a geometry's unit, plus an
intercept. With H = (K + λI)⁻¹, cross-validation has a closed form. Shapes are a geometry's.
"""

from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from hardshot_models.heads.algebra import plus_ridge, solve, squared_lengths
from hardshot_models.heads.base import State
from hardshot_models.heads.fit_cache import NO_CACHE, FitCache

_RIDGE = 0.2
_INTERCEPT = 10.0


class Probe:
    labels: Tensor
    coefficients: Tensor
    """(E, S, W): H Y."""
    diagonal: Tensor
    """(E, S): that of H."""

    def __call__(self, query: Tensor, distances: Tensor) -> tuple[Tensor, Tensor]:
        """Scores (E, Q, W) and novelty (E, Q) of queries at these distances from the support."""
        raise NotImplementedError

    def blocks(self, folds: Tensor) -> Tensor:
        """(E, folds, n, n): H among the images of each fold, from their rows (folds, n)."""
        raise NotImplementedError

    def state(self) -> State:
        """What is worth storing: nothing, unless it is slow to compute."""
        return {}

    @cached_property
    def held_out(self) -> Tensor:
        """(E, S, W): the scores for each image, fitted without it.

        Fold n holds out the n-th image of every class, which keeps the classes in balance. The
        scores of a class's only image mean nothing.
        """
        shots = self.labels.sum(dim=0).long()
        firsts, done = shots.cumsum(dim=0) - shots, 0
        residuals = self.coefficients / self.diagonal[..., None]
        for count in sorted(set(shots.tolist()) - {1}):  # Up to it, folds have the same classes.
            folds = torch.arange(done, count, device=shots.device)[:, None] + firsts[shots >= count]
            residuals[:, folds] = solve(self.blocks(folds), self.coefficients[:, folds])
            done = count
        return self.labels - residuals

    @cached_property
    def held_out_novelty(self) -> Tensor:
        """(E, S): how much of each image the others leave unexplained."""
        return (1 / self.diagonal - _RIDGE).clamp_min(0)


class DualProbe(Probe):
    """From the distances, by inverting an S × S matrix."""

    def __init__(self, usual: Tensor, kernel_inverse: Tensor, labels: Tensor, plus: float) -> None:
        """`usual` (E, 1, S) is each image's mean distance. H is `kernel_inverse` with a constant,
        `plus`, which is not added here because that would take a copy."""
        self.labels, self._usual, self._inverse, self._plus = labels, usual, kernel_inverse, plus
        self.coefficients = self._times_inverse(labels.mT).mT
        self.diagonal = self._inverse.diagonal(dim1=1, dim2=2) + plus

    @classmethod
    def of(cls, distances: Tensor, labels: Tensor, cache: FitCache = NO_CACHE) -> Self:
        """Every entry of K moves with the support's mean, but the distances D do not. So this
        inverts λI − D with a border of ones, as in ordinary kriging. That gives H but for the
        intercept's direction, in which K + λI has the eigenvalue S · intercept + λ."""
        count, bordered = len(labels), functional.pad(distances, (0, 1, 0, 1), value=1).neg_()
        plus_ridge(bordered, _RIDGE)[:, -1, -1] = 0
        centred = cache.inverse("probe", bordered)[:, :-1, :-1]
        intercept = 1 / (count * (count * _INTERCEPT + _RIDGE))
        return cls(distances.mean(dim=1, keepdim=True), centred, labels, intercept)

    @classmethod
    def restore(cls, state: State, labels: Tensor) -> Self:
        triangle, upper = state["inverse_triangle"], _upper_triangle(len(labels))
        half = triangle.new_zeros(len(triangle), *upper.shape).masked_scatter_(upper, triangle)
        return cls(state["usual"], half.where(upper, half.mT), labels, 0)

    def state(self) -> State:
        """H is symmetric, so one triangle of it is enough."""
        triangle = self._inverse.masked_select(_upper_triangle(len(self.labels))) + self._plus
        return {"usual": self._usual, "inverse_triangle": triangle.view(len(self._usual), -1)}

    def __call__(self, query: Tensor, distances: Tensor) -> tuple[Tensor, Tensor]:
        kernel = _kernel(distances, self._usual)
        weights = self._times_inverse(kernel)
        own_kernel = 2 * distances.mean(dim=-1) - self._usual.mean(dim=2) + _INTERCEPT
        return weights @ self.labels, (own_kernel - (weights * kernel).sum(dim=-1)).clamp_min(0)

    def blocks(self, folds: Tensor) -> Tensor:
        blocks: Tensor = self._inverse[:, folds[:, :, None], folds[:, None]]
        return blocks + self._plus

    def _times_inverse(self, rows: Tensor) -> Tensor:
        return rows @ self._inverse + self._plus * rows.sum(dim=-1, keepdim=True)


def _kernel(distances: Tensor, usual: Tensor) -> Tensor:
    centred = usual - usual.mean(dim=2, keepdim=True) + distances.mean(dim=2, keepdim=True)
    return centred.sub_(distances).add_(_INTERCEPT)


def _upper_triangle(size: int) -> Tensor:
    return torch.ones(size, size, dtype=torch.bool).triu_()


class PrimalProbe(Probe):
    """The same for more images than dimensions. With K = Z Zᵀ, L Lᵀ = Zᵀ Z + λI and U = Z L⁻ᵀ,
    Woodbury's identity gives H = (I − U Uᵀ) / λ."""

    def __init__(self, support: Tensor, unit: Tensor, labels: Tensor) -> None:
        self.labels, self._centre = labels, support.mean(dim=1, keepdim=True)
        self._scale = (2 / unit).sqrt()
        z = self._features(support)
        self._factor = torch.linalg.cholesky(plus_ridge(z.mT @ z, _RIDGE), upper=True)
        self._u = self._whitened(z)
        self._weights = self._u.mT @ labels
        self.coefficients = (labels - self._u @ self._weights) / _RIDGE
        self.diagonal = (1 - squared_lengths(self._u)) / _RIDGE

    def __call__(self, query: Tensor, distances: Tensor) -> tuple[Tensor, Tensor]:
        u = self._whitened(self._features(query))
        return u @ self._weights, _RIDGE * squared_lengths(u)

    def blocks(self, folds: Tensor) -> Tensor:
        u = self._u[:, folds]
        return plus_ridge(-u @ u.mT, 1) / _RIDGE

    def _features(self, embeddings: Tensor) -> Tensor:
        centred = (embeddings - self._centre).mul_(self._scale)
        return functional.pad(centred, (0, 1), value=_INTERCEPT**0.5)

    def _whitened(self, z: Tensor) -> Tensor:
        u: Tensor = torch.linalg.solve_triangular(self._factor, z, upper=True, left=False)
        return u
