"""What the finders go by."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from hardshot_models.assessment.assessor import Assessment
from hardshot_models.assessment.geometry import Geometry
from hardshot_models.data.episodes import Pool
from hardshot_models.learners.algebra import squared_distances

_TOO_FAR = 3.0


@dataclass(frozen=True)
class Domain:
    """Where a benchmark domain's features lie."""

    centre: Tensor
    between: float
    within: float
    """The variance of its classes' means, and of images about them."""

    @classmethod
    def all_of(cls, features: Pool) -> list[Self]:
        return [cls._of(features.items.cpu(), classes) for classes in features.domains.values()]

    @classmethod
    def _of(cls, items: Tensor, classes: Sequence[range]) -> Self:
        groups = [items[rows.start : rows.stop].double() for rows in classes]
        means = torch.stack([group.mean(dim=0) for group in groups])
        within = torch.stack([group.var(dim=0, correction=0).sum() for group in groups])
        return cls(means.mean(dim=0), means.var(dim=0).sum().item(), within.mean().item())

    def could_give(self, means: Tensor, images: int) -> bool:
        """Whether classes with these means lie about as near its centre as its own would."""
        usual = self.between / len(means) + self.within / images
        return bool((means.mean(dim=0) - self.centre).square().sum() <= _TOO_FAR * usual)


# A copy is this much nearer than a typical image's third neighbour, in squared distance. The
# third, because the first and second may be copies themselves.
_FEATURES_SHARE, _SKETCHES_SHARE, _NEIGHBOUR = 0.07, 0.01, 3
_ROWS_AT_ONCE = 500


def find_copies(features: Tensor, sketches: Tensor) -> Tensor:
    """(images, images), from one row an image of each."""
    copies = _very_near(features[None], _FEATURES_SHARE)
    return copies | _very_near(sketches[None], _SKETCHES_SHARE) if sketches.numel() else copies


def _very_near(points: Tensor, share: float) -> Tensor:
    parts, rank = points.split(_ROWS_AT_ONCE, dim=1), min(_NEIGHBOUR + 1, points.shape[1])
    usual = squared_distances(parts[0], points).kthvalue(rank).values.median()
    limit = share * usual + 1e-9 * points.square().sum(dim=-1).mean()
    # Made first: small results between the large, freed distances would keep those from reuse.
    near = torch.empty(points.shape[1], points.shape[1], dtype=torch.bool)
    for part, rows in zip(parts, near.split(_ROWS_AT_ONCE), strict=True):
        torch.le(squared_distances(part, points)[0], limit, out=rows)
    return near


UNLABELLED = -1


@dataclass(frozen=True)
class Evidence:
    """One episode of S support images and Q queries in W classes, and its assessment."""

    classes: Sequence[str]
    support_files: Sequence[str]
    query_files: Sequence[str]
    query: Tensor
    """(Q, dimension)."""
    sketches: Tensor
    """(S + Q, values): of the support, then of the queries."""
    truth: Tensor
    """(Q,): each query's class, or UNLABELLED."""
    assessment: Assessment
    domains: Sequence[Domain]
    """Those of the model's benchmarks."""

    @property
    def geometry(self) -> Geometry:
        return self.assessment.solved.geometry

    @property
    def support(self) -> Tensor:
        return self.geometry.support[0]

    @cached_property
    def given(self) -> Tensor:
        """(S,): each support image's class."""
        return self.geometry.labels.argmax(dim=1)

    @cached_property
    def predicted(self) -> Tensor:
        return self.assessment.logits.argmax(dim=-1)

    @cached_property
    def labelled(self) -> Tensor:
        return self.truth != UNLABELLED

    @cached_property
    def beliefs(self) -> Tensor:
        """(Q, W): a query's label if it has one, and else its probabilities."""
        return self.labels_or(self.assessment.logits.softmax(dim=-1))

    def labels_or(self, guesses: Tensor) -> Tensor:
        known = functional.one_hot(self.truth.clamp_min(0), len(self.classes))
        return torch.where(self.labelled[:, None], known, guesses)

    def confusion(self, beliefs: Tensor) -> Tensor:
        """(W, W): how many images of each class are taken for each, among the held-out support
        and among the queries if these beliefs about them hold."""
        g, ways = self.geometry, len(self.classes)
        trusted = g.has_mates & (self.assessment.suspicion <= 0)
        true = torch.cat([beliefs, g.labels[trusted]])
        taken = torch.cat([self.predicted, g.held_out[0, trusted].argmax(dim=-1)])
        return true.T @ functional.one_hot(taken, ways).to(true)

    @cached_property
    def all_labels(self) -> Tensor:
        """(S + Q,)."""
        return torch.cat([self.given, self.truth])

    @cached_property
    def copies(self) -> Tensor:
        """(S + Q, S + Q): whether two images are the same, or nearly."""
        return find_copies(torch.cat([self.support, self.query]), self.sketches)

    @cached_property
    def conflicts(self) -> Tensor:
        """The copies that have different labels."""
        labels = self.all_labels
        known = labels != UNLABELLED
        return self.copies & (labels[:, None] != labels) & known[:, None] & known

    def labelled_as(self, way: int) -> list[str]:
        """Its queries, in an order that says nothing of how they went. Taking the mistakes out of
        a test set would raise its score for nothing."""
        return [self.query_files[row] for row in rows_of(self.truth == way)]

    def mistakes_first(self, queries: Tensor) -> list[str]:
        """The files of the masked queries, from the least likely to have been got right."""
        confidence = self.assessment.logits.softmax(dim=-1).amax(dim=-1)
        right = self.beliefs.gather(1, self.predicted[:, None])[:, 0] * confidence
        order = right.argsort(stable=True)
        return [self.query_files[row] for row in order[queries[order]].tolist()]


def rows_of(mask: Tensor) -> list[int]:
    return mask.nonzero().flatten().tolist()
