"""The loss of sampled episodes under a recipe."""

import torch
from torch import Tensor

from hardshot_models.data.episodes import Episodes, Shape
from hardshot_models.hardness.measures import LogitsFunction, Measures
from hardshot_models.spec.recipe import Recipe


def rows_by_class(sample: Episodes) -> Tensor:
    """(episodes, ways, images a class), for a sample of an even shape."""
    parts = (sample.support, sample.query)
    return torch.cat([part.unflatten(1, (sample.shape.ways, -1)) for part in parts], dim=2)


def sample_losses(classify: LogitsFunction, embeddings: Tensor, recipe: Recipe) -> Tensor:
    """Each sample's loss, the mean over its splits into support and queries, from embeddings
    (episodes, ways, images a class, dimension)."""
    episodes, ways, size, _ = embeddings.shape
    views = 1 if recipe.strategy == "resplit" else min(recipe.views, size)  # It chose its split.
    turned = torch.cat([embeddings.roll(view * size // views, dims=2) for view in range(views)])
    losses = []
    for shots in recipe.shots:
        shape = Shape.even(ways, shots, size - shots)
        support, query = turned[:, :, :shots].flatten(1, 2), turned[:, :, shots:].flatten(1, 2)
        logits = classify(support, shape.support_labels(embeddings.device), query)
        losses.append(Measures.of(logits, shape.query_labels(embeddings.device)).loss)
    return torch.cat(losses).reshape(-1, episodes).mean(dim=0)
