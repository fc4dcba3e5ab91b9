"""The loss of sampled episodes under a recipe."""

import numpy as np
import torch
from torch import Tensor

from hardshot_models.data.episodes import Episodes, Pool, Shape
from hardshot_models.hardness.measures import LogitsFunction, Measures
from hardshot_models.spec.recipe import Recipe

Shots = tuple[int, ...]

_FEWEST_WAYS = 2
_SPARE_IMAGES = 45


def rows_by_class(sample: Episodes) -> Tensor:
    """(episodes, ways, images a class), for a sample of an even shape."""
    parts = (sample.support, sample.query)
    return torch.cat([part.unflatten(1, (sample.shape.ways, -1)) for part in parts], dim=2)


def varied_shape(pool: Pool, recipe: Recipe, rng: np.random.Generator) -> tuple[Shape, Shots]:
    """The even shape of one step's samples, and unequal shots that fit in them."""
    domain = pool.only([str(rng.choice(list(pool.domains)))])
    ways = round(_FEWEST_WAYS * (recipe.ways / _FEWEST_WAYS) ** rng.random())
    shape = domain.fit(ways, max(recipe.shots), recipe.queries)
    # Few classes may have many shots, at about the same cost.
    spare = round(_SPARE_IMAGES / shape.ways * rng.random())
    shape = domain.fit(shape.ways, shape.shots[0], shape.queries[0] + spare)
    most = shape.sizes[0] - min(recipe.queries, shape.queries[0])
    return shape, tuple((most ** rng.random(shape.ways)).round().astype(int).tolist())


def sample_losses(
    classify: LogitsFunction, embeddings: Tensor, recipe: Recipe, unequal: Shots = ()
) -> Tensor:
    """Each sample's loss, the mean over its splits into support and queries, from embeddings
    (episodes, ways, images a class, dimension). Every class has as many queries."""
    episodes, ways, size, _ = embeddings.shape
    views = 1 if recipe.strategy == "resplit" else min(recipe.views, size)  # It chose its split.
    turned = torch.cat([embeddings.roll(view * size // views, dims=2) for view in range(views)])
    losses = []
    for shots in [(count,) * ways for count in recipe.shots] + [unequal] * bool(unequal):
        shape = Shape(shots, (size - max(shots),) * ways)
        query = turned[:, :, max(shots) :].flatten(1, 2)
        support = turned[:, :, : max(shots)].flatten(1, 2)
        if len(set(shots)) > 1:
            support = support[
                :, (torch.arange(max(shots)) < torch.tensor(shots)[:, None]).flatten()
            ]
        logits = classify(support, shape.support_labels(embeddings.device), query)
        losses.append(Measures.of(logits, shape.query_labels(embeddings.device)).loss)
    return torch.cat(losses).reshape(-1, episodes).mean(dim=0)
