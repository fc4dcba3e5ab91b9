"""The papers' test: accuracy over seeded episodes."""

import reprlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from hardshot_models.data.episodes import USUAL_QUERIES, Episodes, Pool, Shape, sample_episodes
from hardshot_models.data.measures import (
    LogitsFunction,
    Measures,
    episode_logits,
    measure,
    summarise,
)
from hardshot_models.network import FewShotNetwork
from hardshot_models.spec.card import Metrics, Part
from hardshot_models.spec.errors import DataError, ModelsError

WAYS = 5
SHOTS = (1, 5)
QUERIES = USUAL_QUERIES
EPISODES = 1000


@dataclass(frozen=True)
class Solved:
    """One model's results on episodes of one shape."""

    episodes: Episodes
    measures: Measures
    predicted: Tensor
    """(episodes, queries): the index of each query's predicted class."""
    query_loss: Tensor
    """(episodes, queries): each query's cross-entropy."""

    @classmethod
    def of(
        cls,
        classify: LogitsFunction,
        embeddings: Tensor,
        episodes: Episodes,
        names: Tensor | None = None,
    ) -> Self:
        return cls.from_logits(episodes, episode_logits(classify, embeddings, episodes, names))

    @classmethod
    def from_logits(cls, episodes: Episodes, logits: Tensor) -> Self:
        truth = episodes.shape.query_labels()
        if logits.shape != (expected := (*episodes.query.shape, episodes.shape.ways)):
            raise ModelsError(
                f"The head must give logits (episodes, queries, ways), here {expected}, but it "
                f"gave {tuple(logits.shape)}."
            )
        true = logits.take_along_dim(truth[None, :, None], dim=-1)[..., 0]
        return cls(
            episodes, Measures.of(logits, truth), logits.argmax(dim=-1), logits.logsumexp(-1) - true
        )


EpisodeSet = Sequence[Solved]
"""Episodes that are summarised together: those of one number of shots, or a user's own list."""


@dataclass(frozen=True)
class Sampling:
    """Which seeded episodes to draw. Ways and queries of None are the usual, or what fits."""

    ways: int | None = None
    shots: tuple[int, ...] = SHOTS
    queries: int | None = None
    episodes: int = EPISODES
    seed: int = 0

    @classmethod
    def of(
        cls, ways: int | None, shots: object, queries: int | None, episodes: object, seed: int = 0
    ) -> Self:
        """Check a user's arguments. `shots` is one number or several."""
        several = list(shots) if isinstance(shots, Iterable) else [shots]
        return cls(
            None if ways is None else whole_number("ways", ways, 2),
            tuple(dict.fromkeys(whole_number("shots", count, 1) for count in several or [shots])),
            None if queries is None else whole_number("queries", queries, 1),
            whole_number("episodes", episodes, 1),
            whole_number("seed", seed, 0),
        )

    def draw(self, pool: Pool) -> list[Episodes]:
        """The episodes of each number of shots. They depend only on the sizes of the classes."""
        drawn = []
        for shots in self.shots:
            fitted = pool.fit(self.ways or WAYS, shots, self.queries or QUERIES)
            shape = Shape.even(self.ways or fitted.ways, shots, self.queries or fitted.queries[0])
            rng = np.random.default_rng(self.seed)
            drawn.append(sample_episodes(pool, shape, self.episodes, rng))
        return drawn


def whole_number(name: str, value: object, least: int) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        given = reprlib.repr(value)
        raise DataError(f"{name} must be a whole number of {least} or more, not {given}.")
    return int(value)


def score(
    model: FewShotNetwork,
    adapted: Pool,
    shape: Shape,
    part: Part,
    count: int = EPISODES,
    seed: int = 0,
) -> Metrics:
    """The model's metrics on `count` seeded episodes of its adapted embeddings."""
    episodes = sample_episodes(adapted, shape, count, np.random.default_rng(seed))
    return summarise(measure(model.head, adapted.items, episodes, adapted.names), episodes, part)
