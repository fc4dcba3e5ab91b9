"""A differentiable solver for the Crammer–Singer SVM dual:

    minimise ½ tr(Aᵀ K A) − ⟨Y, A⟩   subject to   A ≤ C·Y,  each row of A summing to 0.

A general solver sees support × ways variables. This one uses the structure: all classes share
the one support × support matrix K, and each row of A lies on a shifted simplex.
"""

import torch
from torch import Tensor

_RELAXATION = 1.6
_CHECK_EVERY = 10
_MAX_ITERATIONS = 2000


def solve_admm(kernel: Tensor, labels: Tensor, c: Tensor) -> Tensor:
    """A (episodes, support, ways), from K (episodes, support, support) and Y (support, ways)."""
    with torch.no_grad():
        slack = _admm(kernel, labels, c)
    # Written so that entries at their bound follow C.
    dual = c * (labels - slack / c.detach())
    if not (torch.is_grad_enabled() and (kernel.requires_grad or c.requires_grad)):
        return dual
    # On the face of the active constraints the problem is a linear system, so one Newton step
    # there has the solution's exact gradient. Its value, zero at the solution, is left out.
    step = _solve_on_face(kernel.detach(), slack > 0, labels - kernel @ dual)
    return dual + (step - step.detach())


def _admm(kernel: Tensor, labels: Tensor, c: Tensor) -> Tensor:
    """The slack C·Y − A at the solution: rows that are non-negative and sum to C."""
    tolerance = 1e-7 if kernel.dtype == torch.float64 else 1e-4
    identity = torch.eye(kernel.shape[-1], dtype=kernel.dtype, device=kernel.device)
    rho = _penalty(kernel)
    inverse = torch.linalg.inv(kernel + rho * identity)
    bound = c * labels
    # In terms of the slack, ADMM's quadratic update is offset + gain @ (slack − multiplier).
    offset, gain = inverse @ (kernel @ bound - labels), rho * inverse
    slack, multiplier = bound.expand_as(offset), torch.zeros_like(offset)
    for iteration in range(1, _MAX_ITERATIONS + 1):
        previous = slack
        unconstrained = torch.baddbmm(offset, gain, slack - multiplier)
        target = torch.lerp(slack, unconstrained, _RELAXATION) + multiplier
        slack = _project_rows(target, c)
        multiplier = target - slack
        if iteration % _CHECK_EVERY == 0:
            residual = (unconstrained - slack).abs() + (slack - previous).abs()
            size = (bound - slack).abs().amax(dim=(1, 2))
            floor = 8 * torch.finfo(kernel.dtype).eps * c
            # Phrased so that NaNs, from a diverged run, end the loop too.
            if not (residual.amax(dim=(1, 2)) > tolerance * size + floor).any():
                break
    return slack


def _penalty(kernel: Tensor) -> Tensor:
    """ADMM's ρ: the mean eigenvalue of K, leaving out the large one that a shared mean adds."""
    diagonal = kernel.diagonal(dim1=1, dim2=2).mean(dim=1)
    spread = diagonal - kernel.mean(dim=(1, 2))
    return (0.5 * spread.maximum(1e-6 * diagonal))[:, None, None]


def _project_rows(values: Tensor, total: Tensor) -> Tensor:
    """The nearest rows that are non-negative and sum to `total` (Held et al., 1974)."""
    counts = torch.arange(1, values.shape[-1] + 1, dtype=values.dtype, device=values.device)
    sums = values.sort(dim=-1, descending=True).values.cumsum(dim=-1)
    threshold = ((sums - total) / counts).amax(dim=-1, keepdim=True)
    return (values - threshold).clamp_min(0)


def _solve_on_face(kernel: Tensor, free: Tensor, residual: Tensor) -> Tensor:
    """Minimise ½ tr(Dᵀ K D) − ⟨residual, D⟩ over D with rows summing to 0, zero where not free.

    Each class sees K through its own free rows; the row sums couple them by one multiplier a row.
    """
    mask = free.mT.to(kernel.dtype)
    pairs = mask.unsqueeze(-1) * mask.unsqueeze(-2)
    inverses = torch.linalg.inv(kernel.unsqueeze(1) * pairs + torch.diag_embed(1 - mask)) * pairs
    uncoupled = inverses @ residual.mT.unsqueeze(-1)
    multipliers = torch.linalg.solve(inverses.sum(dim=1), uncoupled.sum(dim=1))
    step: Tensor = uncoupled - inverses @ multipliers.unsqueeze(1)
    return step.squeeze(-1).mT
