"""MetaOptNet (Lee et al., 2019): a multi-class SVM fitted to the support set."""

from collections.abc import Callable

import torch
from torch import Tensor

from hardshot_models.heads.algebra import regularised
from hardshot_models.heads.base import Head, State
from hardshot_models.heads.fit_cache import NO_CACHE, FitCache
from hardshot_models.heads.svm import solve_admm, solve_low_rank
from hardshot_models.heads.svm_qpth import solve_qpth
from hardshot_models.spec.errors import ModelsError

_C = 0.1
_RIDGE = 1.0

Solver = Callable[[Tensor, Tensor, Tensor], Tensor]
SOLVERS: dict[str, Solver] = {"admm": solve_admm, "qpth": solve_qpth}


class MetaOptNet(Head):
    """Q Sᵀ A, where A solves the Crammer–Singer dual with the kernel S Sᵀ + I and C = 0.1."""

    def __init__(
        self, *, dimension: int | None = None, learn_constants: bool = False, solver: str = "admm"
    ) -> None:
        super().__init__(learn_constants=learn_constants)
        if solver not in SOLVERS:
            raise ModelsError(f"There is no solver '{solver}'. Choose from: {', '.join(SOLVERS)}.")
        self.solver = solver
        self.log_c = self._log_constant(_C)
        self.log_ridge = self._log_constant(_RIDGE)

    def solve(self, support: Tensor, labels: Tensor, cache: FitCache = NO_CACHE) -> State:
        ridge, c = self.log_ridge.exp(), self.log_c.exp().to(support.dtype)
        learning = torch.is_grad_enabled() and (support.requires_grad or c.requires_grad)
        if self.solver == "admm" and not learning and support.shape[1] > support.shape[2]:
            dual = solve_low_rank(support, ridge, labels, c)
        else:
            dual = SOLVERS[self.solver](regularised(cache.products(support), ridge), labels, c)
        return {"weights": dual.mT @ support}
