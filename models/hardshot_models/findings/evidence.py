"""What the finders go by."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from hardshot_models.assessment.assess import Assessment
from hardshot_models.assessment.geometry import Geometry
from hardshot_models.findings.domains import Domain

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
        known = functional.one_hot(self.truth.clamp_min(0), len(self.classes))
        return torch.where(self.labelled[:, None], known, self.assessment.logits.softmax(dim=-1))

    @cached_property
    def confusion(self) -> Tensor:
        """(W, W): how many images of each class are expected to be taken for each, among the
        queries and the held-out support."""
        g, ways = self.geometry, len(self.classes)
        trusted = g.has_mates & (self.assessment.suspicion <= 0)
        true = torch.cat([self.beliefs, g.labels[trusted]])
        taken = torch.cat([self.predicted, g.held_out[0, trusted].argmax(dim=-1)])
        return true.T @ functional.one_hot(taken, ways).to(true)

    def mistakes_first(self, queries: Tensor) -> list[str]:
        """The files of the masked queries, from the least likely to have been got right."""
        confidence = self.assessment.logits.softmax(dim=-1).amax(dim=-1)
        right = self.beliefs.gather(1, self.predicted[:, None])[:, 0] * confidence
        order = right.argsort(stable=True)
        return [self.query_files[row] for row in order[queries[order]].tolist()]


def rows_of(mask: Tensor) -> list[int]:
    return mask.nonzero().flatten().tolist()
