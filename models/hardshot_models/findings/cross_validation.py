"""How a head classifies each support image that it was fitted without."""

import torch
from torch import Tensor

from hardshot_models.assessment.geometry import Geometry
from hardshot_models.learners.base import Head

_FOLDS = 5
_MOST_REFITTED = 250


@torch.no_grad()
def cross_validate(head: Head, embeddings: Tensor, geometry: Geometry) -> Tensor:
    """Scores (S, W), from the support's embeddings (S, dimension). Those of a class's only image
    mean nothing. Each fold holds out the same share of every class, so a head that favours larger
    classes shows it. For a large support the probe stands in, whose folds cost nothing."""
    shots = geometry.shots.long().tolist()
    if len(embeddings) > _MOST_REFITTED or max(shots) == 1:
        return geometry.probe.held_out[0]
    folds = min(_FOLDS, max(shots))
    by_class = []
    for count in shots:
        each = -(-count // folds) if count > 1 else 0
        places = torch.arange(count) - each * torch.arange(folds)[:, None]
        by_class.append(places % count < each)
    held = torch.cat(by_class, dim=1)
    rows = torch.arange(len(embeddings)).expand(folds, -1)
    tested, kept = rows[held].view(folds, -1), rows[~held].view(folds, -1)
    logits = head(embeddings[kept], geometry.labels[kept[0]], embeddings[tested])
    sums = torch.zeros_like(geometry.labels).index_add_(0, tested.flatten(), logits.flatten(0, 1))
    return sums / held.sum(dim=0).clamp_min(1)[:, None]
