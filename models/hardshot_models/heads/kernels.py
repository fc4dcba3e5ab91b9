"""How well each of an encoder's outputs explains a support set's labels."""

import torch
from torch import Tensor
from torch.nn import functional

from hardshot_models.heads.algebra import by_output

KERNEL_FEATURES = 6

_NOISE = 0.1  # Of the Gaussian process, as a share of the kernel's variance.
_IMAGES_WEIGHED = 60
_FEWEST_A_CLASS = 3
_LEAST_VARIANCE = 1e-6
_UNIT = 3  # Brings the features that vary little to about the range of the others.


def first_of_each_class(labels: Tensor, images: int) -> Tensor:
    """(support,): a mask of about so many images, of which each class may give an equal share."""
    most = max(_FEWEST_A_CLASS, images // labels.shape[1])
    return (labels.cumsum(dim=0) * labels).sum(dim=1) <= most


@torch.no_grad()
def kernel_features(support: Tensor, widths: list[int], labels: Tensor) -> Tensor:
    """(episodes, outputs, features) of each output's cosine kernel on the support, whose outputs
    have these `widths`. Those that need two images of a class are else 0.

    A large class gives only its first images, so that the cost and the features' range are bounded.
    """
    rows = first_of_each_class(labels, _IMAGES_WEIGHED)
    labels, (count, ways) = labels[rows], labels[rows].shape
    outputs = by_output(support, widths).transpose(1, 2).index_select(2, rows.nonzero()[:, 0])
    units = functional.normalize(outputs, dim=-1, out=outputs)
    centred = units.sub_(units.mean(dim=2, keepdim=True))
    products = centred @ centred.mT
    variance = products.diagonal(dim1=2, dim2=3).sum(dim=-1) / (count - 1) + _LEAST_VARIANCE
    kernel = products / variance[..., None, None]

    targets, identity = labels - labels.mean(dim=0), torch.eye(count).to(labels)
    factor = torch.linalg.cholesky(kernel + _NOISE * identity + 1 / count)
    whitened = torch.linalg.solve_triangular(factor, targets, upper=False)
    misfit = (whitened.square().sum(dim=(2, 3)) / targets.square().sum()).log()
    log_determinant = 2 * factor.diagonal(dim1=2, dim2=3).log().mean(dim=-1)

    size, ideal = kernel.square().sum(dim=(2, 3)) + _LEAST_VARIANCE, targets @ targets.T
    alignment = (kernel * ideal).sum(dim=(2, 3)) / (size.sqrt() * ideal.norm())
    same = labels @ labels.T - identity
    same_class = ((kernel + 1 / count) * same).sum(dim=(2, 3)) / same.sum().clamp_min(1)
    known = count > ways
    features = (
        _UNIT * known * (misfit + log_determinant),  # The negative log marginal likelihood.
        _UNIT * known * alignment,
        _UNIT * same_class,
        _UNIT * log_determinant,
        (size / (count - 1)).log(),
        variance.log(),
    )
    return torch.stack(features, dim=-1)
