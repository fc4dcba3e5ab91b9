"""What the finders go by: the episode, its assessment, its near duplicates and the benchmarks."""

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

UNLABELLED = -1

_TOO_FAR = 3.0  # Times the usual squared distance from a domain's centre.
# A copy is this much nearer than a typical image's third neighbour, in squared distance. The
# third, because the first and second may be copies themselves.
_EMBEDDINGS_SHARE = 0.07
_FINGERPRINTS_SHARE = 0.01
_NEIGHBOUR = 3
_ROWS_AT_ONCE = 500
_ROUNDING = {torch.float64: 1e-9, torch.float32: 1e-6}
_MIDDLE_GREY = 128


@dataclass(frozen=True)
class DomainStatistics:
    """Where a benchmark domain's embeddings lie."""

    centre: Tensor
    between: float
    within: float
    """The variance of its classes' means, and of images about them."""

    @classmethod
    def all_of(cls, embeddings: Pool) -> list[Self]:
        return [cls._of(embeddings.items.cpu(), classes) for classes in embeddings.domains.values()]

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


def find_copies(embeddings: Tensor, fingerprints: Tensor) -> Tensor:
    """(images, images), from one row an image of each."""
    copies = _very_near(embeddings[None], _EMBEDDINGS_SHARE)
    if fingerprints.numel():  # Centred, so that single precision is enough.
        copies |= _very_near(fingerprints[None].float() - _MIDDLE_GREY, _FINGERPRINTS_SHARE)
    return copies


def _very_near(points: Tensor, share: float) -> Tensor:
    count, lengths = points.shape[1], points.square().sum(dim=-1)
    # Made first: small results between the large, freed distances would keep those from reuse.
    near = torch.empty(count, count, dtype=torch.bool)
    for start in range(0, count, _ROWS_AT_ONCE):  # The upper triangle, which is then mirrored.
        rows, rest = slice(start, start + _ROWS_AT_ONCE), slice(start, None)
        distances = squared_distances(points[:, rows], points[:, rest], lengths[:, rest])[0]
        if start == 0:
            usual = distances.topk(min(_NEIGHBOUR + 1, count), largest=False).values[:, -1].median()
            limit = share * usual + _ROUNDING[points.dtype] * lengths.mean()
        near[rows, rest] = distances <= limit
        near[rest, rows] = near[rows, rest].T.clone()
    return near


@dataclass(frozen=True)
class Evidence:
    """One episode of S support images and Q queries in W classes, and its assessment."""

    classes: Sequence[str]
    support_files: Sequence[str]
    query_files: Sequence[str]
    embeddings: Tensor
    """(S + Q, dimension): of the support, then of the queries, before the head adapts them."""
    fingerprints: Tensor
    """Bytes (S + Q, values): of the support, then of the queries."""
    truth: Tensor
    """(Q,): each query's class, or UNLABELLED."""
    assessment: Assessment
    domains: Sequence[DomainStatistics]
    """Those of the model's benchmarks."""

    @property
    def geometry(self) -> Geometry:
        return self.assessment.output.geometry

    @property
    def support(self) -> Tensor:
        """(S, dimension), in the space in which the head compares this task's images."""
        return self.geometry.support[0]

    @property
    def query(self) -> Tensor:
        """(Q, dimension), likewise."""
        return self.assessment.output.query[0]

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

    @property
    def mostly_labelled(self) -> bool:
        """Whether at least half of the queries have labels, which makes them a test set."""
        return 2 * int(self.labelled.sum()) >= len(self.truth)

    @cached_property
    def soft_labels(self) -> Tensor:
        """(Q, W): a query's label if it has one, and else its probabilities."""
        return self.labels_or(self.assessment.logits.softmax(dim=-1))

    def labels_or(self, guesses: Tensor) -> Tensor:
        known = functional.one_hot(self.truth.clamp_min(0), len(self.classes))
        return torch.where(self.labelled[:, None], known, guesses)

    def confusion(self, soft_labels: Tensor) -> Tensor:
        """(W, W): how many images of each class are taken for each, among the held-out support
        and among the queries if these soft labels are right."""
        g, ways = self.geometry, len(self.classes)
        trusted = g.multi_shot & (self.assessment.label_issue_scores <= 0)
        true = torch.cat([soft_labels, g.labels[trusted]])
        taken = torch.cat([self.predicted, g.probe.held_out[0, trusted].argmax(dim=-1)])
        return true.T @ functional.one_hot(taken, ways).to(true)

    @cached_property
    def all_labels(self) -> Tensor:
        """(S + Q,)."""
        return torch.cat([self.given, self.truth])

    @cached_property
    def copies(self) -> Tensor:
        """(S + Q, S + Q): whether two images are the same, or nearly."""
        return find_copies(self.embeddings, self.fingerprints)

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
        right = self.soft_labels.gather(1, self.predicted[:, None])[:, 0] * confidence
        order = right.argsort(stable=True)
        return [self.query_files[row] for row in order[queries[order]].tolist()]


def rows_of(mask: Tensor) -> list[int]:
    return mask.nonzero().flatten().tolist()
