"""A summary of each benchmark domain, to tell whether an episode could have come from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from hardshot_models.data.episodes import Pool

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
