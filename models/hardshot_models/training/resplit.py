"""`resplit`: AT's choice of the hardest candidate, among splits of images embedded only once."""

import torch
from torch import Tensor

from hardshot_models.learners.base import Head
from hardshot_models.spec.recipe import Recipe
from hardshot_models.training.objective import Shots, sample_losses

CANDIDATES = 32


def hardest_split(head: Head, embeddings: Tensor, recipe: Recipe, unequal: Shots = ()) -> Tensor:
    """Embeddings (episodes, ways, images a class, dimension), with each class's images in the order
    whose split into support and queries has the highest loss, of some random ones."""
    episodes, ways, size, _ = embeddings.shape
    orders = torch.rand(CANDIDATES, episodes, ways, size, device=embeddings.device).argsort(dim=-1)
    rows = orders + size * torch.arange(episodes * ways).to(orders).view(episodes, ways, 1)
    images, training = embeddings.flatten(0, 2), head.training
    with torch.no_grad():
        losses = sample_losses(head.eval(), images[rows.flatten(0, 1)], recipe, unequal)
    head.train(training)
    return images[rows[losses.view(CANDIDATES, episodes).argmax(dim=0), torch.arange(episodes)]]
