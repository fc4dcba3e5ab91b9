"""Linear algebra over a batch of episodes, which is each argument's first dimension."""

import torch
from torch import Tensor


def squared_lengths(rows: Tensor) -> Tensor:
    """By way of the norm, which reads the rows once and copies nothing."""
    lengths: Tensor = torch.linalg.vector_norm(rows, dim=-1)
    return lengths.square()


def squared_distances(first: Tensor, second: Tensor, lengths: Tensor | None = None) -> Tensor:
    """(episodes, A, B), from (episodes, A, dimension) and (episodes, B, dimension), and the
    second's squared `lengths` if they are at hand."""
    lengths = squared_lengths(second) if lengths is None else lengths
    norms = squared_lengths(first).unsqueeze(-1) + lengths.unsqueeze(-2)
    return norms.baddbmm_(first, second.mT, alpha=-2).clamp_min_(0)


def plus_ridge(matrices: Tensor, ridge: Tensor | float) -> Tensor:
    """Adds ridge · I in place."""
    matrices.diagonal(dim1=-2, dim2=-1).add_(ridge)
    return matrices


def regularised_kernel(support: Tensor, ridge: Tensor) -> Tensor:
    """S Sᵀ + ridge · I."""
    identity = torch.eye(support.shape[-2], dtype=support.dtype, device=support.device)
    return support @ support.mT + ridge * identity
