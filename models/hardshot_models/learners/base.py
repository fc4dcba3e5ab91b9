"""What every head offers."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

Fitted = Callable[[Tensor], Tensor]
"""A classifier for one batch of support sets: queries to logits."""


class Head(nn.Module):
    """Classifies queries from a support set. Heads keep nothing between calls.

    Shapes: support (episodes, support, dimension); labels (support, ways), one-hot and shared by
    the episodes; query (episodes, queries, dimension); logits (episodes, queries, ways). Classes
    may have unequal shots, and a query's logits never depend on another query.

    `learn_constants` lets training move the head's regularisation constants. Their published
    values suit convolutional features; a pretrained encoder's differ. Only a head with layers of
    its own needs `dimension`.
    """

    def __init__(self, *, dimension: int | None = None, learn_constants: bool = False) -> None:
        super().__init__()
        self.learn_constants = learn_constants
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        return self.fit(support, labels)(query)

    def fit(self, support: Tensor, labels: Tensor) -> Fitted:
        """Solve the support set once, for the logits of any queries."""
        scores = self.fit_unscaled(support, labels.to(support.dtype))
        return lambda query: self.scale * scores(query)

    def fit_unscaled(self, support: Tensor, labels: Tensor) -> Fitted:
        """As `fit`, before the learned scale."""
        raise NotImplementedError

    def auxiliary_loss(self, features: Tensor, shots: int) -> Tensor:
        """What training adds to each episode's loss, from (episodes, ways, images, dimension)."""
        return features.new_zeros(len(features))

    def _log_constant(self, value: float) -> nn.Parameter:
        return nn.Parameter(torch.tensor(value).log(), requires_grad=self.learn_constants)


def squared_lengths(rows: Tensor) -> Tensor:
    """By way of the norm, which reads the rows once and copies nothing."""
    lengths: Tensor = torch.linalg.vector_norm(rows, dim=-1)
    return lengths.square()


def squared_distances(first: Tensor, second: Tensor) -> Tensor:
    """(episodes, A, B), from (episodes, A, dimension) and (episodes, B, dimension)."""
    norms = squared_lengths(first).unsqueeze(-1) + squared_lengths(second).unsqueeze(-2)
    return norms.baddbmm_(first, second.mT, alpha=-2).clamp_min_(0)


def regularised_kernel(support: Tensor, ridge: Tensor) -> Tensor:
    """S Sᵀ + ridge · I."""
    identity = torch.eye(support.shape[-2], dtype=support.dtype, device=support.device)
    return support @ support.mT + ridge * identity
