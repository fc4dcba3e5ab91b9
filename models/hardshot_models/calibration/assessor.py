"""An assessor: all that a model version learns about its own reliability, and putting it to use."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from hardshot_models.calibration.forecast import Forecaster, pooled_features
from hardshot_models.calibration.label_issues import LabelIssueDetector
from hardshot_models.calibration.meta_features import (
    FittedHead,
    HeadOutput,
    MetaFeatures,
    columns,
    query_features,
)
from hardshot_models.calibration.observation import Observation
from hardshot_models.calibration.predictions import LabelSets, OodDetector, Temperature
from hardshot_models.calibration.simulation import MAX_SIMULATED_QUERIES
from hardshot_models.calibration.transductive import transductive_features
from hardshot_models.spec.progress import ProgressCallback, silent
from hardshot_models.spec.results import Forecast

T = TypeVar("T")

_UNKNOWN_NOVELTY = 0.5
_GOOD_ENOUGH = 0.94
_PROMISING = 0.7
"""Below this, a later stage's view of the support calibrates even the sure queries better."""


@dataclass(frozen=True)
class Calibrated:
    """The predictions for Q queries in W classes. None depends on another query."""

    output: HeadOutput
    features: MetaFeatures
    logits: Tensor
    """(Q, W), calibrated."""
    label_sets: Tensor
    """(Q, W), a mask."""
    novelty: Tensor
    """(Q,), from 0 to 1."""

    @property
    def unknown(self) -> Tensor:
        """(Q,): whether the query is out of distribution."""
        return self.novelty > _UNKNOWN_NOVELTY

    @property
    def went_on(self) -> Tensor:
        """(Q,): whether a later stage answered than the one that every image gets."""
        went_on = self.output.went_on
        return torch.zeros_like(self.unknown) if went_on is None else went_on[0]

    @property
    def predicted(self) -> Tensor:
        """(Q,): the likeliest class."""
        return self.logits.argmax(dim=-1)

    @property
    def confidence(self) -> Tensor:
        """(Q,): its probability."""
        return self.logits.softmax(dim=-1).amax(dim=-1)

    @property
    def acceptance_score(self) -> Tensor:
        """(Q,): the highest threshold that accepts the prediction. That is its confidence, or 0 if
        the query is `unknown` or its label set has several classes."""
        return self.confidence * (~self.unknown & (self.label_sets.sum(dim=-1) == 1))


@dataclass(frozen=True)
class Assessment(Calibrated):
    """An episode's predictions, with what needs all of its Q queries or its S support images."""

    distinct: Tensor
    """The rows of the queries that are no near copy of an earlier one."""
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

    def tuned(self, observations: Sequence[Observation]) -> Self:
        """A copy whose probabilities and forecasts are corrected for one site's held-out images."""
        temperature = Temperature.fit(observations, self.temperature)
        return replace(
            self,
            temperature=temperature,
            forecast_with_queries=self.forecast_with_queries.tuned(
                observations, temperature, queries=True
            ),
            forecast_without_queries=self.forecast_without_queries.tuned(
                observations, temperature, queries=False
            ),
        )

    def good_enough(self, support: MetaFeatures) -> Tensor:
        """(E,): whether the support shows a task to be so easy that it needs no further stage."""
        return self._expected_accuracy(support) >= _GOOD_ENOUGH

    def promising(self, support: MetaFeatures) -> Tensor:
        """(E,): whether a task needs a further stage only for the queries that are in doubt."""
        return self._expected_accuracy(support) >= _PROMISING

    def _expected_accuracy(self, support: MetaFeatures) -> Tensor:
        return self.forecast_without_queries.quantiles(support)[:, 0, 1]

    def after(self, first: "Assessor", support: MetaFeatures) -> "Assessor":
        """A later stage's assessor for these support sets. In those that are promising, it leaves
        the queries that did not go on to the `first` stage's. So their predictions are the same
        whether or not another query has made the task go on."""
        promising = first.promising(support)
        return _Later(**vars(self), first=first, shared=promising) if promising.any() else self

    def logits(self, support: MetaFeatures, queries: MetaFeatures, scores: Tensor) -> Tensor:
        """(E, Q, W), calibrated."""
        return self._ask(lambda each: each.temperature.logits(support, queries, scores), queries)

    def plausible(self, support: MetaFeatures, queries: MetaFeatures, logits: Tensor) -> Tensor:
        """(E, Q, W): the label sets. They pass as numbers, since ONNX cannot choose booleans."""
        return self._ask(lambda each: each.label_sets(support, logits).to(logits), queries) > 0

    def novelty(self, support: MetaFeatures, queries: MetaFeatures) -> Tensor:
        """(E, Q), from 0 to 1."""
        return self._ask(lambda each: each.ood(support, queries), queries)

    def _ask(self, question: Callable[["Assessor"], Tensor], queries: MetaFeatures) -> Tensor:
        return question(self)

    @torch.no_grad()
    def predict(self, head: FittedHead, query: Tensor, blank: Tensor | None = None) -> Calibrated:
        """Calibrate a fitted head's predictions for embeddings (Q, dimension). The queries under
        the mask `blank` get the highest novelty."""
        output = head(query[None])
        features = query_features(output)
        logits = self.logits(head.features, features, output.scores)
        sets = self.plausible(head.features, features, logits)
        novelty = self.novelty(head.features, features)
        if blank is not None:
            novelty = novelty.masked_fill(blank, 1)
        return Calibrated(output, features, logits[0], sets[0], novelty[0])

    @torch.no_grad()
    def assess(self, seen: Calibrated, groups: Sequence[int]) -> Assessment:
        """Add the forecast and the checks of labels to an episode's predictions. Queries with one
        number in `groups` are near copies, and the forecast goes by the first of them."""
        head, geometry = seen.output.head, seen.output.geometry
        propagated = seen.logits.softmax(dim=-1)
        distinct = torch.from_numpy(np.sort(np.unique(groups, return_index=True)[1]))
        if count := len(distinct):
            spaced = torch.linspace(0, count - 1, min(count, MAX_SIMULATED_QUERIES))
            some = distinct[spaced.round().long()]
            transductive, (propagated[some],) = transductive_features(seen.output.only(some))
            features, logits = columns(seen.features, some), seen.logits[None, some]
            pooled = pooled_features(features, transductive, logits)
            forecast = self.forecast_with_queries(head.features | pooled)
        else:
            forecast = self.forecast_without_queries(head.features)

        scores = torch.full_like(geometry.labels[:, 0], -torch.inf)
        if self.label_issues:
            scored = self.label_issues(head.label_features())[0]
            scores = scored.where(geometry.multi_shot, scores)
        return Assessment(
            **vars(seen),
            distinct=distinct,
            propagated=propagated,
            label_issue_scores=scores,
            forecast=forecast,
        )


@dataclass(frozen=True)
class _Later(Assessor):
    first: Assessor
    shared: Tensor
    """(E,): the tasks in which `first` answers for the queries that did not go on."""

    def _ask(self, question: Callable[[Assessor], Tensor], queries: MetaFeatures) -> Tensor:
        own, theirs = question(self), question(self.first)
        stayed = self.shared[:, None] & (queries["went_on"] == 0)
        stayed = stayed if own.dim() == stayed.dim() else stayed[..., None]
        return theirs.where(stayed, own)
