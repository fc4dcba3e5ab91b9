"""Linear algebra over a batch of episodes, which is each argument's first dimension."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

_LARGEST_BATCHED_LU = 128


def by_output(embeddings: Tensor, widths: Sequence[int]) -> Tensor:
    """(..., outputs, width), from embeddings in which outputs of these `widths` follow one another.
    A narrower one is padded with zeros."""
    if min(widths) == max(widths):
        return torch.unflatten(embeddings, -1, (len(widths), -1))
    outputs = embeddings.split(list(widths), dim=-1)
    padded = [functional.pad(each, (0, max(widths) - each.shape[-1])) for each in outputs]
    return torch.stack(padded, dim=-2)


def joined_outputs(outputs: Tensor, widths: Sequence[int]) -> Tensor:
    """The inverse of `by_output`."""
    if min(widths) == max(widths):
        return outputs.flatten(-2)
    return torch.cat([outputs[..., n, :width] for n, width in enumerate(widths)], dim=-1)


def squared_lengths(rows: Tensor) -> Tensor:
    """Each row's squared length. The norm reads the rows once and copies nothing."""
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


def regularised(products: Tensor, ridge: Tensor) -> Tensor:
    """The same, as a copy."""
    return plus_ridge(products.clone(), ridge)


def inverse(matrices: Tensor) -> Tensor:
    return _by_lu(torch.linalg.inv, matrices)


def solve(matrices: Tensor, right: Tensor) -> Tensor:
    return _by_lu(torch.linalg.solve, matrices, right)


def _by_lu(function: Callable[..., Tensor], matrices: Tensor, *others: Tensor) -> Tensor:
    """Apply a function that factorises by LU, to large matrices one at a time. Once a process has
    called `torch.set_num_threads`, MKL fails or hangs on a batch of them."""
    if matrices.ndim == 2 or not matrices.is_cpu or matrices.shape[-1] <= _LARGEST_BATCHED_LU:
        return function(matrices, *others)
    return torch.stack([_by_lu(function, *each) for each in zip(matrices, *others, strict=True)])
