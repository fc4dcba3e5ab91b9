"""ANIL (Raghu et al., 2020): gradient steps on a linear head alone."""

from torch import Tensor

from hardshot_models.heads.base import Head, State
from hardshot_models.heads.fit_cache import NO_CACHE, FitCache

_INNER_RATE = 0.1
INNER_STEPS = 5
STABLE_LENGTH = 5.0
"""On embeddings of about this length, every step lowers the loss, even with two ways."""


class Anil(Head):
    """Five steps at rate 0.1 on the support's cross-entropy. The linear head starts at zero, so
    that any number of ways works and the order of the classes means nothing."""

    def __init__(self, *, dimension: int | None = None, learn_constants: bool = False) -> None:
        super().__init__(learn_constants=learn_constants)
        self.log_rate = self._log_constant(_INNER_RATE)

    def solve(self, support: Tensor, labels: Tensor, cache: FitCache = NO_CACHE) -> State:
        weights = support.new_zeros(len(support), support.shape[-1], labels.shape[-1])
        bias = weights[:, :1]
        for _ in range(INNER_STEPS):
            errors = (support @ weights + bias).softmax(dim=-1) - labels
            step = self.log_rate.exp() * errors / len(labels)
            weights, bias = weights - support.mT @ step, bias - step.sum(dim=1, keepdim=True)
        return {"weights": weights, "bias": bias}

    def scores(self, state: State, query: Tensor) -> Tensor:
        return query @ state["weights"] + state["bias"]
