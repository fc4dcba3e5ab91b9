"""The ridge regression differentiable discriminator (Bertinetto et al., 2019)."""

from torch import Tensor

from hardshot_models.heads.algebra import regularised, solve
from hardshot_models.heads.base import Head, State
from hardshot_models.heads.fit_cache import NO_CACHE, FitCache

_LAMBDA = 50.0


class R2D2(Head):
    """Q Sᵀ (S Sᵀ + λI)⁻¹ Y."""

    def __init__(self, *, dimension: int | None = None, learn_constants: bool = False) -> None:
        super().__init__(learn_constants=learn_constants)
        self.log_lambda = self._log_constant(_LAMBDA)

    def solve(self, support: Tensor, labels: Tensor, cache: FitCache = NO_CACHE) -> State:
        if support.shape[1] > support.shape[2]:  # The same, as Q (Sᵀ S + λI)⁻¹ Sᵀ Y.
            scatter = regularised(support.mT @ support, self.log_lambda.exp())
            return {"weights": solve(scatter, support.mT @ labels).mT}
        kernel = regularised(cache.products(support), self.log_lambda.exp())
        dual = cache.solve("r2d2", kernel, labels.expand(len(support), -1, -1))
        return {"weights": dual.mT @ support}
