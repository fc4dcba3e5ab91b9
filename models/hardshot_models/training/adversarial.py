"""AT and ACT: choosing which episodes to train on, among several from the same classes."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from hardshot_models.data.episodes import Episodes, Pool, redraw
from hardshot_models.spec.recipe import Recipe

CANDIDATES = 5


def choose_episodes(
    recipe: Recipe,
    step: int,
    pool: Pool,
    sample: Episodes,
    losses_of: Callable[[Episodes], Tensor],
    rng: np.random.Generator,
) -> Episodes:
    """Eq. 3 of "On Hard Episodes in Meta-Learning", or under `pooled` its Appendix B.1.

    AT takes the highest loss. ACT takes the lowest for the first half of the epochs.
    """
    drawn = [sample, *(redraw(pool, sample, rng) for _ in range(CANDIDATES - 1))]
    support, query = torch.cat([e.support for e in drawn]), torch.cat([e.query for e in drawn])
    losses = losses_of(Episodes(sample.shape, support, query)).cpu().view(CANDIDATES, -1)
    if recipe.strategy == "act" and step // recipe.steps_per_epoch < recipe.epochs / 2:
        losses = -losses
    if recipe.pooled:
        chosen = losses.flatten().topk(len(sample)).indices
    else:
        chosen = losses.argmax(dim=0) * len(sample) + torch.arange(len(sample))
    return Episodes(sample.shape, support[chosen], query[chosen])
