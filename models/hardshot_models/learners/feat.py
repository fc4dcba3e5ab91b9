"""FEAT (Ye et al., 2020): class means that adapt to each other through self-attention."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hardshot_models.errors import ModelsError
from hardshot_models.learners.base import Head, squared_distances
from hardshot_models.learners.protonet import prototypes

_PUBLISHED_DIMENSION = 64


class Feat(Head):
    """−‖q − transformed class mean‖² / τ₁."""

    def __init__(self, *, dimension: int | None = None, learn_constants: bool = False) -> None:
        super().__init__(learn_constants=learn_constants)
        if dimension is None:
            raise ModelsError("feat needs the dimension of the embeddings.")
        self.attention = nn.MultiheadAttention(dimension, 1, dropout=0.1, batch_first=True)
        self.dropout, self.norm = nn.Dropout(0.5), nn.LayerNorm(dimension)
        nn.init.zeros_(self.attention.out_proj.weight)  # Keeps what a trained backbone has learned.

    def scores(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        _, temperature, _ = _constants(len(labels) / labels.shape[1], support.shape[-1])
        return -squared_distances(query, self._transform(prototypes(support, labels))) / temperature

    def auxiliary_loss(self, features: Tensor, shots: int) -> Tensor:
        """λ × the loss of classifying each image by centres of whole classes, transformed."""
        episodes, ways, size, dimension = features.shape
        weight, _, temperature = _constants(shots, dimension)
        centres = self._transform(features.flatten(0, 1)).mean(dim=1).view(episodes, ways, -1)
        logits = -squared_distances(features.flatten(1, 2), centres) / temperature
        truth = torch.arange(ways, device=features.device).repeat_interleave(size)
        losses = functional.cross_entropy(logits.mT, truth.expand(episodes, -1), reduction="none")
        return weight * losses.mean(dim=1)

    def _transform(self, members: Tensor) -> Tensor:
        attended, _ = self.attention(members, members, members, need_weights=False)
        transformed: Tensor = self.norm(members + self.dropout(attended))
        return transformed


def _constants(shots: float, dimension: int) -> tuple[float, float, float]:
    """λ, τ₁ and τ₂: those published for 1 or 5 shots, whichever is nearer, at this dimension."""
    weight, first, second = (1.0, 64, 16) if shots < 3 else (0.1, 32, 64)
    longer = dimension / _PUBLISHED_DIMENSION
    return weight, first * longer, second * longer
