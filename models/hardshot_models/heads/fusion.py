"""Two encoders and the classes' names in one head, and a cascade that spares the second encoder."""

import copy
import math
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from hardshot_models.heads.adaptive import (
    SHAPE_FEATURES,
    AdaptiveHead,
    shape_features,
    small_network,
)
from hardshot_models.heads.base import Adaptation, Head, State, nested, part_of
from hardshot_models.heads.fit_cache import NO_CACHE, FitCache
from hardshot_models.heads.kernels import KERNEL_FEATURES
from hardshot_models.heads.names import NAME_FEATURES, name_features, name_logits

_SURE = 0.92
_INPUT_NOISE = 0.1


class Fusion(Head):
    """A weighted sum of three opinions: each encoder's adaptive head, and the classes' names.

    A small network sets the weights for each task, from how well each opinion explains the
    support's labels. An embedding is the first encoder's followed by the second's, whose first
    output must lie in the space of the names.
    """

    def __init__(self, first: AdaptiveHead, second: AdaptiveHead) -> None:
        super().__init__()
        self.scale.requires_grad_(False)
        self.first, self.second = first, second
        self.widths = [sum(first.widths), sum(second.widths)]
        self.weigh = small_network(2 * KERNEL_FEATURES + SHAPE_FEATURES + NAME_FEATURES, 3)

    def fit(
        self,
        support: Tensor,
        labels: Tensor,
        names: Tensor | None = None,
        cache: FitCache = NO_CACHE,
    ) -> Adaptation:
        first = self.first.fit(support[..., : self.widths[0]], labels, cache=cache.part("first"))
        return self.extend(first, support, labels, names, cache)

    def extend(
        self,
        first: Adaptation,
        support: Tensor,
        labels: Tensor,
        names: Tensor | None,
        cache: FitCache = NO_CACHE,
    ) -> Adaptation:
        """As `fit`, once the first head has been fitted."""
        labels, width = labels.to(support.dtype), self.second.widths[0]
        second = self.second.fit(support[..., self.widths[0] :], labels, cache=cache.part("second"))
        if names is None:
            names = support.new_zeros(len(support), labels.shape[1], width)
        names = names.to(support)
        named = name_features(name_logits(names, second.support[..., :width]), labels)
        shape = shape_features(labels.sum(dim=0)).expand(len(support), -1)
        inputs = torch.cat([first.state["evidence"], second.state["evidence"], shape, named], -1)
        if self.training:
            inputs = inputs + _INPUT_NOISE * torch.randn_like(inputs)
        encoders, for_names = self.weigh(inputs).split(2, dim=-1)
        # Untrained, the encoders count half each, and the names about half their posterior weight.
        weights = [encoders.exp(), functional.softplus(2 * (for_names + named[:, :1] - 1))]
        lengths = (each.state["lengths"].detach().norm(dim=-1) for each in (first, second))
        state = nested(first=first.state, second=second.state) | {
            "names": names,
            "weights": torch.cat(weights, dim=-1) / 2,
            "stretch": torch.div(*lengths)[:, None, None],
        }
        return Adaptation(self, state, _joined(state, first.support, second.support))

    def to_task_space(self, state: State, embeddings: Tensor) -> Tensor:
        return _joined(state, *self.to_own_spaces(state, embeddings))

    def to_own_spaces(self, state: State, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """Each encoder's part of the embeddings, in its own head's space."""
        first, second = embeddings.split(self.widths, dim=-1)
        return (
            self.first.to_task_space(part_of(state, "first"), first),
            self.second.to_task_space(part_of(state, "second"), second),
        )

    def from_task_space(self, state: State, query: Tensor) -> tuple[Tensor, Tensor]:
        """The same, from the task's space."""
        first, second = query.split(self.widths, dim=-1)
        return first, second / state["stretch"]

    def classify(self, state: State, query: Tensor) -> Tensor:
        return self.opinions(state, query).sum(dim=0)

    def opinions(self, state: State, query: Tensor) -> Tensor:
        """(3, episodes, queries, ways): the weighted logits of the two encoders and the names."""
        return _weighted(state, self.unweighted(state, *self.from_task_space(state, query)))

    def unweighted(self, state: State, first: Tensor, second: Tensor) -> Tensor:
        """The opinions before they are weighted, for queries in the heads' own spaces."""
        logits = [
            self.first.classify(part_of(state, "first"), first),
            self.second.classify(part_of(state, "second"), second),
            name_logits(state["names"], second[..., : self.second.widths[0]]),
        ]
        return torch.stack(logits)

    def by_names(self, state: State, query: Tensor) -> Tensor:
        """The names' logits before they are weighted, for queries in the task's space."""
        return name_logits(state["names"], query.narrow(-1, self.widths[0], self.second.widths[0]))


def _weighted(state: State, opinions: Tensor) -> Tensor:
    return opinions * state["weights"].T[..., None, None]


def _joined(state: State, first: Tensor, second: Tensor) -> Tensor:
    """The task's space: both heads' own, with the second brought to the first one's length."""
    return torch.cat([first, state["stretch"] * second], dim=-1)


class Cascade(Head):
    """The first encoder's head answers each query that it is sure of, and the fusion the rest."""

    def __init__(self, fusion: Fusion) -> None:
        super().__init__()
        self.scale.requires_grad_(False)
        self.fusion, self._sure = fusion, _SURE

    def never_sure(self) -> Self:
        """The same head, for which every query goes on to the fusion."""
        head = copy.copy(self)
        head._sure = math.inf
        return head

    def doubts(self, logits: Tensor) -> Tensor:
        """(episodes, queries): whether each goes on, from the first head's logits."""
        return logits.softmax(dim=-1).amax(dim=-1) < self._sure

    def fit(
        self,
        support: Tensor,
        labels: Tensor,
        names: Tensor | None = None,
        cache: FitCache = NO_CACHE,
    ) -> Adaptation:
        fused = self.fusion.fit(support, labels, names, cache)
        return Adaptation(self, fused.state, fused.support)

    def to_task_space(self, state: State, embeddings: Tensor) -> Tensor:
        return self.fusion.to_task_space(state, embeddings)

    def classify(self, state: State, query: Tensor) -> Tensor:
        return self._answer(*self._stages(state, *self.fusion.from_task_space(state, query)))

    def logits(self, state: State, query: Tensor) -> Tensor:
        """The heads' spaces are not joined, which would copy the queries three times."""
        return self._answer(*self._stages(state, *self.fusion.to_own_spaces(state, query)))

    def by_stage(
        self, support: Tensor, labels: Tensor, query: Tensor, names: Tensor | None = None
    ) -> Tensor:
        state = self.fusion.fit(support, labels, names).state
        return torch.stack(self._stages(state, *self.fusion.to_own_spaces(state, query)))

    def _stages(self, state: State, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        opinions = self.fusion.unweighted(state, first, second)
        return opinions[0], _weighted(state, opinions).sum(dim=0)

    def _answer(self, first: Tensor, fused: Tensor) -> Tensor:
        return fused.where(self.doubts(first)[..., None], first)
