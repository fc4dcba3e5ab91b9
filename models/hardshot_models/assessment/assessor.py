"""An assessor: everything that a model version learns about its own reliability."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self, TypeVar

import numpy as np

from hardshot_models.assessment.calibration import LabelSets, Strangers, Temperature
from hardshot_models.assessment.forecast import Forecaster
from hardshot_models.assessment.label_check import LabelCheck
from hardshot_models.assessment.observation import Observation
from hardshot_models.assessment.simulation import simulate
from hardshot_models.data.episodes import Pool
from hardshot_models.learners.base import Head
from hardshot_models.progress import Progress, silent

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
