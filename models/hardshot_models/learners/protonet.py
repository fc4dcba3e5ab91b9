"""Prototypical networks (Snell et al., 2017)."""

from torch import Tensor
from torch.nn import functional

from hardshot_models.learners.base import Head, Scorer, squared_distances


def prototypes(support: Tensor, labels: Tensor) -> Tensor:
    """The mean embedding of each class: (episodes, ways, dimension)."""
    return (labels / labels.sum(dim=0)).mT @ support


class ProtoNet(Head):
    """−‖q − class mean‖² / dimension."""

    def scorer(self, support: Tensor, labels: Tensor) -> Scorer:
        means = prototypes(support, labels)
        return lambda query: -squared_distances(query, means) / support.shape[-1]


class CosineProtoNet(Head):
    """cos(q, class mean)."""

    def scorer(self, support: Tensor, labels: Tensor) -> Scorer:
        means = functional.normalize(prototypes(support, labels), dim=-1)
        return lambda query: functional.normalize(query, dim=-1) @ means.mT
