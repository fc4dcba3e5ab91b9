"""Prototypical networks (Snell et al., 2017)."""

from torch import Tensor
from torch.nn import functional

from hardshot_models.learners.base import Head


def prototypes(support: Tensor, labels: Tensor) -> Tensor:
    """The mean embedding of each class: (episodes, ways, dimension)."""
    return (labels / labels.sum(dim=0)).mT @ support


class ProtoNet(Head):
    """−‖q − class mean‖² / dimension."""

    def scores(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        means = prototypes(support, labels)
        squared_distances = (
            query.square().sum(dim=-1, keepdim=True)
            - 2 * query @ means.mT
            + means.square().sum(dim=-1).unsqueeze(-2)
        )
        return -squared_distances / support.shape[-1]


class CosineProtoNet(Head):
    """cos(q, class mean)."""

    def scores(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        means = functional.normalize(prototypes(support, labels), dim=-1)
        return functional.normalize(query, dim=-1) @ means.mT
