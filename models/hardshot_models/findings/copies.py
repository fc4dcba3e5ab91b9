"""Which images are copies or near copies of each other."""

import torch
from torch import Tensor

from hardshot_models.algebra import squared_distances

# A copy is this much nearer than a typical image's third neighbour, in squared distance. The
# third, because the first and second may be copies themselves.
_FEATURES_SHARE, _SKETCHES_SHARE, _NEIGHBOUR = 0.07, 0.01, 3
_ROWS_AT_ONCE = 500


def find_copies(features: Tensor, sketches: Tensor) -> Tensor:
    """(images, images), from one row an image of each."""
    copies = _very_near(features[None], _FEATURES_SHARE)
    return copies | _very_near(sketches[None], _SKETCHES_SHARE) if sketches.numel() else copies


def _very_near(points: Tensor, share: float) -> Tensor:
    parts, rank = points.split(_ROWS_AT_ONCE, dim=1), min(_NEIGHBOUR + 1, points.shape[1])
    usual = squared_distances(parts[0], points).kthvalue(rank).values.median()
    limit = share * usual + 1e-9 * points.square().sum(dim=-1).mean()
    # Made first: small results between the large, freed distances would keep those from reuse.
    near = torch.empty(points.shape[1], points.shape[1], dtype=torch.bool)
    for part, rows in zip(parts, near.split(_ROWS_AT_ONCE), strict=True):
        torch.le(squared_distances(part, points)[0], limit, out=rows)
    return near
