"""The papers' test: accuracy over seeded episodes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hardshot_models.data.episodes import Pool, Shape, sample_episodes
from hardshot_models.data.loading import Loader
from hardshot_models.hardness.measures import measure, summarise
from hardshot_models.model import Model
from hardshot_models.spec.card import Metrics, Part
from hardshot_models.spec.datasets import ImageDataset
from hardshot_models.spec.progress import ProgressCallback, silent

WAYS = 5
SHOTS = (1, 5)
QUERIES = 15
EPISODES = 1000


def evaluate(
    model: Model,
    datasets: Sequence[ImageDataset],
    *,
    part: Part = "test",
    ways: int | None = None,
    shots: Sequence[int] = SHOTS,
    queries: int | None = None,
    episodes: int = EPISODES,
    images_per_class: int | None = None,
    seed: int = 0,
    progress: ProgressCallback = silent,
) -> list[Metrics]:
    """Metrics for each number of shots. Each episode comes from one of the data sets.

    Left out, `ways` and `queries` are 5 and 15, or as near as the data allows.
    """
    embeddings = Loader(model.eval(), datasets, progress).embeddings(part, images_per_class)
    adapted = replace(embeddings, items=model.adapt(embeddings.items))
    metrics = []
    for count in shots:
        fitted = adapted.fit(ways or WAYS, count, queries or QUERIES)
        shape = Shape.even(ways or fitted.ways, count, queries or fitted.queries[0])
        metrics.append(score(model, adapted, shape, part, episodes, seed))
        progress("Solving episodes", len(metrics) * episodes, len(shots) * episodes)
    return metrics


def score(
    model: Model, adapted: Pool, shape: Shape, part: Part, count: int = EPISODES, seed: int = 0
) -> Metrics:
    episodes = sample_episodes(adapted, shape, count, np.random.default_rng(seed))
    return summarise(measure(model.head, adapted.items, episodes), episodes, part)
