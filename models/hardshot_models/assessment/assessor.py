"""An assessor: all that a model version learns about its own reliability, and putting it to use."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self, TypeVar

import torch
from torch import Tensor

from hardshot_models.assessment.calibration import LabelSets, OodDetector, Temperature
from hardshot_models.assessment.features import (
    HeadOutput,
    columns,
    label_features,
    query_features,
    support_features,
)
from hardshot_models.assessment.forecast import Forecast, Forecaster, pooled_features
from hardshot_models.assessment.label_issues import LabelIssueDetector
from hardshot_models.assessment.observation import Observation
from hardshot_models.assessment.simulation import MAX_SIMULATED_QUERIES
from hardshot_models.assessment.transductive import propagate_labels, transductive_features
from hardshot_models.learners.base import Head
from hardshot_models.spec.progress import ProgressCallback, silent

T = TypeVar("T")


@dataclass(frozen=True)
class Assessment:
    """Of one episode with S support images and Q queries in W classes."""

    output: HeadOutput
    logits: Tensor
    """(Q, W), calibrated."""
    label_sets: Tensor
    """(Q, W), a mask."""
    unknown: Tensor
    """(Q,): whether the query is out of distribution."""
    propagated: Tensor
    """(Q, W): a second opinion on each query, by label propagation."""
    label_issue_scores: Tensor
    """(S,): above 0 for a support image that does not fit its label."""
    forecast: Forecast


@dataclass(frozen=True)
class Assessor:
    temperature: Temperature
    label_sets: LabelSets
    ood: OodDetector
    label_issues: LabelIssueDetector | None
    forecast_with_queries: Forecaster
    forecast_without_queries: Forecaster

    @classmethod
    def fit(cls, observations: Sequence[Observation], progress: ProgressCallback = silent) -> Self:
        numbers = itertools.count(1)

        def done(part: T) -> T:
            progress("Fitting the forecast", next(numbers), len(fields(cls)))
            return part

        temperature = done(Temperature.fit(observations))
        return cls(
            temperature,
            done(LabelSets.fit(observations, temperature)),
            done(OodDetector.fit(observations)),
            done(LabelIssueDetector.fit(observations)),
            done(Forecaster.fit(observations, temperature, queries=True)),
            done(Forecaster.fit(observations, temperature, queries=False)),
        )

    @torch.no_grad()
    def assess(self, head: Head, support: Tensor, labels: Tensor, query: Tensor) -> Assessment:
        """From embeddings (S, dimension) and (Q, dimension), and one-hot labels (S, W)."""
        output = HeadOutput.of(head, support[None], labels, query[None])
        geometry = output.geometry
        of_support, of_queries = support_features(geometry), query_features(output)
        logits = self.temperature.logits(of_support, of_queries, output.scores)

        propagated = logits[0].softmax(dim=-1)
        if count := len(query):
            some = torch.linspace(0, count - 1, min(count, MAX_SIMULATED_QUERIES)).round().long()
            transductive = transductive_features(output.only(some), query[None, some])
            propagated[some] = propagate_labels(output.only(some), query[None, some])[0]
            pooled = pooled_features(columns(of_queries, some), transductive, logits[:, some])
            forecast = self.forecast_with_queries(of_support | pooled)
        else:
            forecast = self.forecast_without_queries(of_support)

        scores = torch.full_like(labels[:, 0], -torch.inf)
        if self.label_issues:
            scored = self.label_issues(label_features(geometry))[0]
            scores = scored.where(geometry.multi_shot, scores)
        return Assessment(
            output=output,
            logits=logits[0],
            label_sets=self.label_sets(of_support, logits)[0],
            unknown=self.ood(of_support, of_queries)[0],
            propagated=propagated,
            label_issue_scores=scores,
            forecast=forecast,
        )
