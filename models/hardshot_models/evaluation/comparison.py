"""Two models on the same held-out episodes, with intervals that resample classes and images.

Episodes reuse the same images, so they are not independent, and an interval over episodes finds
differences between models that have none.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hardshot_models.data.episodes import Episodes, Pool, sample_episodes
from hardshot_models.evaluation.accuracy import EPISODES, QUERIES, WAYS
from hardshot_models.hardness.measures import LogitsFunction, Measures, batches

Verdict = Literal["better", "worse", "inconclusive"]

_HARD_SHARE = 0.03
_RESAMPLES = 2000
_INTERVAL_QUANTILES = (0.025, 0.975)
# Five classes can leave an interval of ±20 points, and doubt must not let a broken model through.
_DECISIVE_DROP = 0.1


@dataclass(frozen=True)
class ComparedModel:
    """A head, and its embeddings of the images that both models have, in the same rows."""

    classify: LogitsFunction
    embeddings: Pool


@dataclass(frozen=True)
class Difference:
    candidate: float
    baseline: float
    difference: float
    interval: tuple[float, float]
    """Of the difference, at 95%."""


@dataclass(frozen=True)
class PairedComparison:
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

    images: NDArray[np.int64]
    """(rows, most shots + 1): the query and the support of its class, padded with −1."""
    right: NDArray[np.float64]
    """(rows, 2): for the candidate and the baseline."""
    taken_for: NDArray[np.int64]
    """(rows, 2): an image of the class that each chose."""
    hard: NDArray[np.bool_]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*map(astuple, parts), strict=True)))

    def hard_tail(self) -> Self:
        return type(self)(*(column[self.hard] for column in astuple(self)))


def compare(
    candidate: ComparedModel, baseline: ComparedModel, shots: Sequence[int]
) -> PairedComparison:
    """Worse if either interval is below zero or ten points of mean accuracy are lost, else better
    if either interval is above zero."""
    pool, rng = candidate.embeddings, np.random.default_rng(0)
    shapes = [pool.fit(WAYS, count, 2 * QUERIES) for count in shots]
    drawn = [sample_episodes(pool, shape, EPISODES, rng) for shape in shapes]
    answers = _Answers.joined([_answer((candidate, baseline), each, max(shots)) for each in drawn])
    mean, hard_tail = (_difference(each, pool, rng) for each in (answers, answers.hard_tail()))

    verdict: Verdict = "inconclusive"
    if min(mean.interval[1], hard_tail.interval[1]) < 0 or mean.difference <= -_DECISIVE_DROP:
        verdict = "worse"
    elif max(mean.interval[0], hard_tail.interval[0]) > 0:
        verdict = "better"
    ways = min(shape.ways for shape in shapes)
    return PairedComparison(ways, list(shots), EPISODES * len(shapes), mean, hard_tail, verdict)


@torch.no_grad()
def _answer(models: Sequence[ComparedModel], episodes: Episodes, most_shots: int) -> _Answers:
    choosing, fresh = episodes.halves()
    ranks = torch.zeros(len(episodes))
    for model in models:
        loss = Measures.of(_logits(model, choosing), choosing.shape.query_labels()).loss
        ranks += loss.argsort().argsort()
    hard = torch.zeros(len(episodes), dtype=torch.bool)
    hard[ranks.topk(round(_HARD_SHARE * len(episodes))).indices] = True

    shape, truth = fresh.shape, fresh.shape.query_labels()
    chosen = torch.stack([_logits(each, fresh).argmax(dim=-1) for each in models], dim=-1)
    support = fresh.support.unflatten(1, (shape.ways, -1))
    images = torch.cat([fresh.query[..., None], support[:, truth]], dim=-1).flatten(0, 1).numpy()
    return _Answers(
        images=np.pad(images, ((0, 0), (0, most_shots - shape.shots[0])), constant_values=-1),
        right=(chosen == truth[:, None]).flatten(0, 1).double().numpy(),
        taken_for=support[..., 0].gather(1, chosen.flatten(1)).view(-1, 2).numpy(),
        hard=hard.repeat_interleave(len(truth)).numpy(),
    )


def _logits(model: ComparedModel, episodes: Episodes) -> Tensor:
    arguments = batches(model.embeddings.items, episodes)
    return torch.cat([model.classify(*batch).cpu() for batch in arguments]).double()


def _difference(answers: _Answers, pool: Pool, rng: np.random.Generator) -> Difference:
    """A bootstrap of classes, and of images within each, to first order: drawing one again adds
    its share of the difference. An image counts as a query and as support; a class through its
    own queries, and through the mistakes that it attracts."""
    gains, size = answers.right[:, 0] - answers.right[:, 1], len(pool.items) + 1

    def by_image(rows: NDArray[np.int64], values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.bincount(rows % size, values, size) / len(gains)

    roles = [by_image(column, gains - gains.mean()) for column in answers.images.T]
    candidates, baselines = (
        by_image(answers.taken_for[:, n], 1 - answers.right[:, n]) for n in (0, 1)
    )
    attracted = (
        baselines - candidates - by_image(answers.images[:, 0], np.full_like(gains, gains.mean()))
    )
    classes = [rows for domain in pool.domains.values() for rows in domain]
    # Each of two classes attracts exactly the other's mistakes, which would cancel its own.
    by_class = roles[0] + attracted if len(classes) > 2 else roles[0]
    shifts = _resampled(np.array([by_class[rows].sum() for rows in classes]), rng)
    in_any_role = np.sum(roles, axis=0)
    for rows in classes:
        shifts += _resampled(in_any_role[rows], rng)
    low, high = (gains.mean() + np.quantile(shifts, _INTERVAL_QUANTILES)).clip(-1, 1)
    candidate, baseline = answers.right.mean(axis=0).tolist()
    return Difference(candidate, baseline, candidate - baseline, (float(low), float(high)))


def _resampled(totals: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.float64]:
    """How their sum changes in each resample. A small sample understates its own spread, so the
    changes are widened to the variance of Student's t."""
    count = len(totals)
    sums = totals[rng.integers(count, size=(_RESAMPLES, count))].sum(axis=1)
    changes: NDArray[np.float64] = (sums - totals.sum()) * (count / max(count - 3, 1)) ** 0.5
    return changes
