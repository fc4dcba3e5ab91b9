"""The papers' test: accuracy over seeded episodes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hardshot_models.data.episodes import Pool, Shape, sample_episodes
from hardshot_models.data.loading import Loader
from hardshot_models.hardness.measures import measure, summarise
from hardshot_models.model import Model
from hardshot_models.spec.card import Figures, Part
from hardshot_models.spec.datasets import Dataset
from hardshot_models.spec.progress import Progress, silent

WAYS, SHOTS, QUERIES, EPISODES = 5, (1, 5), 15, 1000


def evaluate(
    model: Model,
    datasets: Sequence[Dataset],
    *,
    part: Part = "test",
    ways: int | None = None,
    shots: Sequence[int] = SHOTS,
    queries: int | None = None,
    episodes: int = EPISODES,
    images_per_class: int | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> list[Figures]:
    """Figures for each number of shots. Each episode comes from one of the data sets.

    Left out, `ways` and `queries` are 5 and 15, or as near as the data allows.
    """
    embeddings = Loader(model.eval(), datasets, progress).embeddings(part, images_per_class)
    features = replace(embeddings, items=model.adapt(embeddings.items))
    figures = []
    for count in shots:
        fitted = features.fit(ways or WAYS, count, queries or QUERIES)
        shape = Shape.even(ways or fitted.ways, count, queries or fitted.queries[0])
        figures.append(score(model, features, shape, part, episodes, seed))
        progress("Solving episodes", len(figures) * episodes, len(shots) * episodes)
    return figures


def score(
    model: Model, features: Pool, shape: Shape, part: Part, count: int = EPISODES, seed: int = 0
) -> Figures:
    episodes = sample_episodes(features, shape, count, np.random.default_rng(seed))
    return summarise(measure(model.head, features.items, episodes), episodes, part)
