"""FEAT (Ye et al., 2020): class means that adapt to each other through self-attention."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hardshot_models.learners.base import Fitted, Head, nearest
from hardshot_models.learners.protonet import prototypes
from hardshot_models.spec.errors import ModelsError

_PUBLISHED_DIMENSION = 64
_WIDEST = 256  # Of the attention, whose weights would otherwise grow as the dimension's square.


class Feat(Head):
    """−‖q − transformed class mean‖² / τ₁."""

    def __init__(self, *, dimension: int | None = None, learn_constants: bool = False) -> None:
        super().__init__(learn_constants=learn_constants)
        if dimension is None:
            raise ModelsError("feat needs the dimension of the embeddings.")
        width = min(dimension, _WIDEST)
        self.project = nn.Linear(dimension, 3 * width, bias=False)
        self.merge = nn.Linear(width, dimension)
        self.dropout, self.norm = nn.Dropout(0.5), nn.LayerNorm(dimension)
        for parameter in self.merge.parameters():  # Keeps what a trained backbone has learned.
            nn.init.zeros_(parameter)

    def fit_unscaled(self, support: Tensor, labels: Tensor) -> Fitted:
        _, temperature, _ = _constants(len(labels) / labels.shape[1], support.shape[-1])
        return nearest(self._transform(prototypes(support, labels)), temperature)

    def auxiliary_loss(self, features: Tensor, shots: int) -> Tensor:
        """λ × the loss of classifying each image by centres of whole classes, transformed."""
        episodes, ways, size, dimension = features.shape
        weight, _, temperature = _constants(shots, dimension)
        centres = self._transform(features.flatten(0, 1)).mean(dim=1).view(episodes, ways, -1)
        logits = nearest(centres, temperature)(features.flatten(1, 2))
        truth = torch.arange(ways, device=features.device).repeat_interleave(size)
        losses = functional.cross_entropy(logits.mT, truth.expand(episodes, -1), reduction="none")
        return weight * losses.mean(dim=1)

    def _transform(self, members: Tensor) -> Tensor:
        queries, keys, values = self.project(members).chunk(3, dim=-1)
        attended = functional.scaled_dot_product_attention(
            queries, keys, values, dropout_p=0.1 * self.training
        )
        transformed: Tensor = self.norm(members + self.dropout(self.merge(attended)))
        return transformed


def _constants(shots: float, dimension: int) -> tuple[float, float, float]:
    """λ, τ₁ and τ₂: those published for 1 or 5 shots, whichever is nearer, at this dimension."""
    weight, first, second = (1.0, 64, 16) if shots < 3 else (0.1, 32, 64)
    longer = dimension / _PUBLISHED_DIMENSION
    return weight, first * longer, second * longer
