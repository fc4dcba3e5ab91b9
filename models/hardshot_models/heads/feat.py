"""FEAT (Ye et al., 2020): class means that adapt to each other through self-attention."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hardshot_models.heads.base import Head, State, nearest
from hardshot_models.heads.fit_cache import NO_CACHE, FitCache
from hardshot_models.heads.protonet import prototypes
from hardshot_models.spec.errors import ModelsError

# λ, τ₁ and τ₂ as published, and the dimension that they were published for.
_ONE_SHOT = (1.0, 64, 16)
_FIVE_SHOTS = (0.1, 32, 64)
_PUBLISHED_DIMENSION = 64

_ATTENTION_DROPOUT = 0.1
_OUTPUT_DROPOUT = 0.5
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
        self.dropout, self.norm = nn.Dropout(_OUTPUT_DROPOUT), nn.LayerNorm(dimension)
        for parameter in self.merge.parameters():  # Keeps what a trained backbone has learned.
            nn.init.zeros_(parameter)

    def solve(self, support: Tensor, labels: Tensor, cache: FitCache = NO_CACHE) -> State:
        _, temperature, _ = _constants(len(labels) / labels.shape[1], support.shape[-1])
        means = self._transform(prototypes(support, labels))
        return {"means": means, "temperature": means.new_full((), temperature)}

    def scores(self, state: State, query: Tensor) -> Tensor:
        return nearest(state["means"], query, state["temperature"])

    def auxiliary_loss(self, embeddings: Tensor, shots: int) -> Tensor:
        """λ × the loss of classifying each image by centres of whole classes, transformed."""
        episodes, ways, size, dimension = embeddings.shape
        weight, _, temperature = _constants(shots, dimension)
        centres = self._transform(embeddings.flatten(0, 1)).mean(dim=1).view(episodes, ways, -1)
        logits = nearest(centres, embeddings.flatten(1, 2), temperature)
        truth = torch.arange(ways, device=embeddings.device).repeat_interleave(size)
        losses = functional.cross_entropy(logits.mT, truth.expand(episodes, -1), reduction="none")
        return weight * losses.mean(dim=1)

    def _transform(self, members: Tensor) -> Tensor:
        queries, keys, values = self.project(members).chunk(3, dim=-1)
        attended = functional.scaled_dot_product_attention(
            queries, keys, values, dropout_p=_ATTENTION_DROPOUT * self.training
        )
        transformed: Tensor = self.norm(members + self.dropout(self.merge(attended)))
        return transformed


def _constants(shots: float, dimension: int) -> tuple[float, float, float]:
    """λ, τ₁ and τ₂: those published for 1 or 5 shots, whichever is nearer, at this dimension."""
    weight, first, second = _ONE_SHOT if abs(shots - 1) < abs(shots - 5) else _FIVE_SHOTS
    longer = dimension / _PUBLISHED_DIMENSION
    return weight, first * longer, second * longer
