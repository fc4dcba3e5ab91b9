"""An assessor: everything that a model version learns about its own reliability."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from hardshot_models.assessment.calibration import LabelSets, Strangers, Temperature
from hardshot_models.assessment.features import (
    Solved,
    columns,
    label_signs,
    query_signs,
    support_signs,
)
from hardshot_models.assessment.forecast import Forecaster, pooled_signs
from hardshot_models.assessment.label_check import LabelCheck
from hardshot_models.assessment.observation import Observation
from hardshot_models.assessment.simulation import MAX_QUERIES, simulate
from hardshot_models.assessment.transductive import crowd_signs, neighbours_votes
from hardshot_models.data.episodes import Pool
from hardshot_models.learners.base import Head
from hardshot_models.spec.progress import Progress, silent

Part = TypeVar("Part")


@dataclass(frozen=True)
class Assessor:
    temperature: Temperature
    label_sets: LabelSets
    strangers: Strangers
    label_check: LabelCheck | None
    forecast_with_queries: Forecaster
    forecast_without_queries: Forecaster

    @classmethod
    def fit(cls, observations: Sequence[Observation], progress: Progress = silent) -> Self:
        numbers = itertools.count(1)

        def done(part: Part) -> Part:
            progress("Fitting the forecast", next(numbers), len(fields(cls)))
            return part

        temperature = done(Temperature.fit(observations))
        return cls(
            temperature,
            done(LabelSets.fit(observations, temperature)),
            done(Strangers.fit(observations)),
            done(LabelCheck.fit(observations)),
            done(Forecaster.fit(observations, temperature, queries=True)),
            done(Forecaster.fit(observations, temperature, queries=False)),
        )


def observe(
    head: Head, features: Pool, episodes: int, progress: Progress = silent
) -> list[Observation]:
    """About this many seeded episodes, as many from each domain, solved on the CPU."""
    observations, done = [], 0
    for index, domain in enumerate(features.domains):
        rng = np.random.default_rng(index)
        for batch in simulate(features, domain, episodes // len(features.domains), rng):
            observations.append(Observation.of(head, batch, domain, rng))
            done += len(batch.support)
            progress("Simulating episodes", min(done, episodes), episodes)
    return observations


@dataclass(frozen=True)
class Forecast:
    """How the queries will go, or without any, 15 fresh ones a class. Intervals are 90% ones."""

    accuracy: float
    accuracy_interval: tuple[float, float]
    loss: float
    loss_interval: tuple[float, float]


@dataclass(frozen=True)
class Assessment:
    solved: Solved
    logits: Tensor
    """(Q, W), calibrated."""
    label_sets: Tensor
    """(Q, W), a mask."""
    unknown: Tensor
    """(Q,), a mask."""
    votes: Tensor
    """(Q, W): a second opinion on each query, from the other queries too."""
    suspicion: Tensor
    """(S,): above 0 for a support image that does not fit its label."""
    forecast: Forecast


@torch.no_grad()
def assess(
    head: Head, assessor: Assessor, support: Tensor, labels: Tensor, query: Tensor
) -> Assessment:
    """From features (S, dimension) and (Q, dimension), and one-hot labels (S, W)."""
    solved = Solved.by(head, support[None], labels, query[None])
    geometry = solved.geometry
    of_support, of_queries = support_signs(geometry), query_signs(solved)
    logits = assessor.temperature.logits(of_support, of_queries, solved.scores)

    votes = logits[0].softmax(dim=-1)
    if len(query):
        some = torch.linspace(0, len(query) - 1, min(len(query), MAX_QUERIES)).round().long()
        crowd = crowd_signs(solved.only(some), query[None, some])
        votes[some] = neighbours_votes(solved.only(some), query[None, some])[0]
        pooled = pooled_signs(columns(of_queries, some), crowd, logits[:, some])
        forecast = assessor.forecast_with_queries(of_support | pooled)
    else:
        forecast = assessor.forecast_without_queries(of_support)
    (worst, accuracy, best), (least, loss, most) = (each[0].tolist() for each in forecast)

    suspicion = torch.full_like(labels[:, 0], -torch.inf)
    if assessor.label_check:
        suspicion = assessor.label_check(label_signs(geometry))[0].where(
            geometry.has_mates, suspicion
        )
    return Assessment(
        solved=solved,
        logits=logits[0],
        label_sets=assessor.label_sets(of_support, logits)[0],
        unknown=assessor.strangers(of_support, of_queries)[0],
        votes=votes,
        suspicion=suspicion,
        forecast=Forecast(accuracy, (worst, best), loss, (least, most)),
    )
