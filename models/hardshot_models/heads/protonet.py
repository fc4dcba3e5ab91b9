"""Prototypical networks (Snell et al., 2017)."""

from torch import Tensor
from torch.nn import functional

from hardshot_models.heads.base import Head, State, nearest
from hardshot_models.heads.fit_cache import NO_CACHE, FitCache


def prototypes(support: Tensor, labels: Tensor) -> Tensor:
    """The mean embedding of each class: (episodes, ways, dimension)."""
    return (labels / labels.sum(dim=0)).mT @ support


class ProtoNet(Head):
    """−‖q − class mean‖² / dimension."""

    def solve(self, support: Tensor, labels: Tensor, cache: FitCache = NO_CACHE) -> State:
        return {"means": prototypes(support, labels)}

    def scores(self, state: State, query: Tensor) -> Tensor:
        return nearest(state["means"], query, query.shape[-1])


class CosineProtoNet(Head):
    """cos(q, class mean)."""

    def solve(self, support: Tensor, labels: Tensor, cache: FitCache = NO_CACHE) -> State:
        return {"means": functional.normalize(prototypes(support, labels), dim=-1)}

    def scores(self, state: State, query: Tensor) -> Tensor:
        return functional.normalize(query, dim=-1) @ state["means"].mT
