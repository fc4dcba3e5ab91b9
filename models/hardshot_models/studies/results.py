"""One model's answers to a study's episodes."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from hardshot_models.hardness.measures import Classifier, Measures, batches, measure
from hardshot_models.studies.episodes import Twins

HARDEST_SHARE = 0.03
"""The paper's hardest 30 of 1,000."""


@dataclass(frozen=True)
class Solved:
    """One row an episode."""

    loss: Tensor
    accuracy: Tensor
    fresh_accuracy: Tensor
    predicted: Tensor

    @classmethod
    @torch.no_grad()
    def of(cls, classify: Classifier, features: Tensor, twins: Twins) -> Self:
        episodes = twins.episodes
        logits = torch.cat([classify(*batch).cpu() for batch in batches(features, episodes)])
        measures = Measures.of(logits.double(), episodes.shape.query_labels())
        fresh = measure(classify, features, twins.fresh)
        return cls(measures.loss, measures.accuracy, fresh.accuracy, logits.argmax(dim=-1))

    def summary(self, rival: Self | None = None) -> dict[str, float]:
        """Hardest and easiest go by loss. A rival has an equal say in the fresh hard tail."""
        order = self.loss.argsort(descending=True, stable=True)
        joint = (self.loss + (rival or self).loss).argsort(descending=True, stable=True)
        few = max(1, round(HARDEST_SHARE * len(order)))
        own, fresh = self.accuracy, self.fresh_accuracy
        figures = {
            "mean": own.mean(),
            "easiest": own[order[-1]],
            "hardest": own[order[0]],
            "gap": own[order[-1]] - own[order[0]],
            "fresh_gap": fresh[order[-1]] - fresh[order[0]],
            "hard_tail": own[order[:few]].mean(),
            "fresh_hard_tail": fresh[joint[:few]].mean(),
        }
        return {name: value.item() for name, value in figures.items()}
