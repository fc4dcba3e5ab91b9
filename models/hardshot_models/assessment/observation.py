"""What an assessor learns from: the signs of simulated episodes, beside what really happened."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from hardshot_models.assessment.features import (
    Signs,
    Solved,
    columns,
    label_signs,
    query_signs,
    support_signs,
)
from hardshot_models.assessment.geometry import Geometry
from hardshot_models.assessment.simulation import Batch
from hardshot_models.assessment.transductive import crowd_signs
from hardshot_models.learners.base import Head


@dataclass(frozen=True)
class Observation:
    """A batch of E episodes of one shape."""

    domain: str
    natural: bool
    typical: bool
    support: Signs
    queries: Signs
    crowd: Signs
    strangers: Signs
    scores: Tensor
    truth: Tensor
    """(Q,): the queries' classes."""
    clean_labels: Signs
    """(E, images with a classmate), with the support's signs."""
    planted_labels: Signs
    """The same after one image of each episode was swapped for one of another class."""
    planted: Tensor
    """Which one, as a mask."""

    def __len__(self) -> int:
        return len(self.scores)

    @classmethod
    @torch.no_grad()
    def of(cls, head: Head, batch: Batch, domain: str, rng: np.random.Generator) -> Self:
        images = torch.cat([batch.query, batch.strangers], dim=1)
        solved = Solved.by(head, batch.support, batch.labels, images)
        signs, count = query_signs(solved), batch.query.shape[1]
        ordinary, geometry = solved.only(torch.arange(count)), solved.geometry
        support, places = batch.mislabelled(rng)
        checked = geometry.has_mates
        return cls(
            domain=domain,
            natural=batch.natural,
            typical=batch.typical,
            support=support_signs(geometry),
            queries=columns(signs, slice(count)),
            crowd=crowd_signs(ordinary, batch.query),
            strangers=columns(signs, slice(count, None)),
            scores=ordinary.scores,
            truth=batch.shape.query_labels(),
            clean_labels=columns(label_signs(geometry), checked),
            planted_labels=columns(label_signs(Geometry(support, batch.labels)), checked),
            planted=(torch.arange(len(checked)) == places[:, None])[:, checked],
        )


def row_weights(
    observations: Sequence[Observation], counts: Sequence[int], harder: float = 0.6
) -> Tensor:
    """(1, rows), for observations that give these numbers of rows. A harder episode counts for
    less than a natural one, or easy tasks would be judged too meekly."""
    weights = torch.tensor([1.0 if seen.natural else harder for seen in observations])
    return weights.repeat_interleave(torch.tensor(counts))[None]
