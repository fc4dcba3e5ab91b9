"""A cluster of recent images that are novel, and have no labelled image among them.

If only the mix of classes has changed, a class's recent and labelled images are interchangeable,
so a cluster holds both in the class's own proportion. The surprise of a cluster is the negative
logarithm of the chance that all of its recent images would be unlabelled.
"""

import numpy as np
import torch
from scipy.cluster.hierarchy import linkage
from torch import Tensor

from hardshot_models.assessment.assessor import Calibrated
from hardshot_models.assessment.cosines import centred_cosines

_FEWEST = 6
_NOVELTY_RANGE = (-6, 3)  # Of its log-odds.
# A cluster's score is its mean log-odds of novelty, and these. They were fitted in field domains.
_SURPRISE_WEIGHT = 2.1
_LABELLED_PENALTY = 1.5
_LEAST_SCORE = 2.7
_PURE = 0.5
"""A member must be nearer to the others than to any class, by this share of the usual margin."""


def new_cluster(seen: Calibrated) -> list[int]:
    """Its rows among the queries, most typical first, or none."""
    g, probabilities = seen.output.geometry, seen.logits.softmax(dim=1)
    count, cosines = len(g.labels), centred_cosines(seen.output)
    labelled, recent = _clusters(cosines).tensor_split([count], dim=1)
    chance_of_a_label = probabilities @ (g.shots / (g.shots + probabilities.sum(dim=0)))
    surprise, sizes = recent @ -(-chance_of_a_label).log1p(), recent.sum(dim=1)
    scores = (
        recent @ seen.novelty.logit().clamp(*_NOVELTY_RANGE) / sizes
        + _SURPRISE_WEIGHT * surprise.log1p()
        - _LABELLED_PENALTY * labelled.sum(dim=1)
    ).where(sizes >= _FEWEST, -torch.inf)
    if scores.max() < _LEAST_SCORE:
        return []
    rows = recent[scores.argmax()].nonzero().flatten()
    members = cosines.fill_diagonal_(0)[count + rows]
    to_others = members[:, count + rows].sum(dim=1) / (len(rows) - 1)
    margins = to_others - g.by_class(members[None, :, :count])[0].amax(dim=1)
    ranked = margins.sort(descending=True, stable=True)
    pure = ranked.values >= _PURE * margins.median()
    pure[:_FEWEST] = True
    return rows[ranked.indices[pure]].tolist()


def _clusters(cosines: Tensor) -> Tensor:
    """(clusters, images): the members of each cluster of the average-linkage tree, as ones."""
    count = len(cosines)
    merges = linkage((1 - cosines.numpy()).clip(0)[np.triu_indices(count, 1)], "average")
    members = np.eye(2 * count - 1, count)
    for cluster, (first, second) in enumerate(merges[:, :2].astype(int), count):
        members[cluster] = members[first] + members[second]
    return torch.from_numpy(members[count:])
