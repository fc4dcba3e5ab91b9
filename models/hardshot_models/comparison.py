"""Two models on the same held-out episodes, with intervals that resample classes and images.

Episodes reuse the same images, so they are not independent, and an interval over episodes finds
differences between models that have none.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hardshot_models.data.episodes import Episodes, Pool, sample_episodes
from hardshot_models.evaluation import EPISODES, QUERIES, WAYS
from hardshot_models.hardness.measures import Classifier, Measures, batches

Verdict = Literal["better", "worse", "inconclusive"]

_HARD_SHARE, _RESAMPLES = 0.03, 2000


@dataclass(frozen=True)
class Contender:
    """A head, and its features of the images that both contenders have, in the same rows."""

    classify: Classifier
    features: Pool


@dataclass(frozen=True)
class Difference:
    candidate: float
    reference: float
    difference: float
    interval: tuple[float, float]
    """Of the difference, at 95%."""


@dataclass(frozen=True)
class Comparison:
    ways: int
    shots: list[int]
    episodes: int
    mean: Difference
    hard_tail: Difference
    """The hardest 3% for both models together, scored on queries that did not choose them."""
    verdict: Verdict


@dataclass(frozen=True)
class _Answers:
    """One row for each scored query."""

    right: NDArray[np.float64]
    """(2, rows): for the candidate and the reference."""
    images: NDArray[np.int64]
    """(rows, most shots + 1): the query and the support of its class, padded with −1."""
    hard: NDArray[np.bool_]


def compare(candidate: Contender, reference: Contender, shots: Sequence[int]) -> Comparison:
    """Worse if either interval is below zero, else better if either is above it."""
    pool, rng = candidate.features, np.random.default_rng(0)
    shapes = [pool.fit(WAYS, count, 2 * QUERIES) for count in shots]
    drawn = [sample_episodes(pool, shape, EPISODES, rng) for shape in shapes]
    answers = [_answer((candidate, reference), episodes, max(shots)) for episodes in drawn]
    right = np.concatenate([each.right for each in answers], axis=1)
    images = np.concatenate([each.images for each in answers])
    hard = np.concatenate([each.hard for each in answers])
    mean = _difference(right, images, pool, rng)
    hard_tail = _difference(right[:, hard], images[hard], pool, rng)

    verdict: Verdict = "inconclusive"
    if min(mean.interval[1], hard_tail.interval[1]) < 0:
        verdict = "worse"
    elif max(mean.interval[0], hard_tail.interval[0]) > 0:
        verdict = "better"
    ways = min(shape.ways for shape in shapes)
    return Comparison(ways, list(shots), EPISODES * len(shapes), mean, hard_tail, verdict)


@torch.no_grad()
def _answer(contenders: Sequence[Contender], episodes: Episodes, most_shots: int) -> _Answers:
    choosing, fresh = episodes.halves()
    ranks = torch.zeros(len(episodes))
    for contender in contenders:
        loss = Measures.of(_logits(contender, choosing), choosing.shape.query_labels()).loss
        ranks += loss.argsort().argsort()
    hard = torch.zeros(len(episodes), dtype=torch.bool)
    hard[ranks.topk(round(_HARD_SHARE * len(episodes))).indices] = True

    shape, truth = fresh.shape, fresh.shape.query_labels()
    right = torch.stack([_logits(each, fresh).argmax(dim=-1) == truth for each in contenders])
    support = fresh.support.unflatten(1, (shape.ways, -1))[:, truth]
    images = torch.cat([fresh.query[..., None], support], dim=-1).flatten(0, 1).numpy()
    return _Answers(
        right=right.flatten(1).double().numpy(),
        images=np.pad(images, ((0, 0), (0, most_shots - shape.shots[0])), constant_values=-1),
        hard=hard.repeat_interleave(len(truth)).numpy(),
    )


def _logits(contender: Contender, episodes: Episodes) -> Tensor:
    arguments = batches(contender.features.items, episodes)
    return torch.cat([contender.classify(*batch).cpu() for batch in arguments]).double()


def _difference(
    right: NDArray[np.float64], images: NDArray[np.int64], pool: Pool, rng: np.random.Generator
) -> Difference:
    """A bootstrap of classes, and of images within each, to first order: drawing one again adds
    its answers' departure from the mean. An image counts as a query and as support."""
    gains = right[0] - right[1]
    departures = (gains - gains.mean()) / len(gains)
    size = len(pool.items) + 1
    as_query = np.bincount(images[:, 0], departures, size)
    in_any_role = sum(np.bincount(column % size, departures, size) for column in images.T)
    classes = [rows for domain in pool.domains.values() for rows in domain]
    shifts = _resampled(np.array([as_query[rows].sum() for rows in classes]), rng)
    for rows in classes:
        shifts += _resampled(np.asarray(in_any_role)[rows], rng)
    low, high = gains.mean() + np.quantile(shifts, [0.025, 0.975])
    candidate, reference = right.mean(axis=1).tolist()
    return Difference(candidate, reference, candidate - reference, (float(low), float(high)))


def _resampled(totals: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.float64]:
    """How their sum changes in each resample, widened as a small sample needs."""
    count = len(totals)
    sums = totals[rng.integers(count, size=(_RESAMPLES, count))].sum(axis=1)
    changes: NDArray[np.float64] = (sums - totals.sum()) * (count / max(count - 1, 1)) ** 0.5
    return changes
