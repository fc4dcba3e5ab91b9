"""What the finders go by: the episode, its assessment, its near duplicates and the benchmarks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from hardshot_models.analysis.findings.confusion import Confusion, at_least
from hardshot_models.analysis.performance import Performance
from hardshot_models.calibration.assessor import Assessment
from hardshot_models.calibration.geometry import Geometry
from hardshot_models.calibration.held_out import HeldOut
from hardshot_models.data.episodes import Pool
from hardshot_models.spec.card import ModelCard
from hardshot_models.spec.results import NamesEffect

UNLABELLED = -1
GOOD = 0.9
"""An accuracy or recall that needs no advice."""

_HIGH_ERROR = 0.2
_LAGGING_RECALL = 0.7
_FEWEST_QUERIES = 10
_FORECASTS_LEEWAY = 0.05
_QUERIES_A_SPARE_ONE = 3
_LOPSIDED = 2
_EASY_FORECAST = 0.85
_FITTING_SCORE = 0.25  # The probe scores a typical member of a class near 1, and any other near 0.


@dataclass(frozen=True)
class DomainStatistics:
    """Where a benchmark domain's embeddings lie."""

    name: str
    centre: Tensor
    between: float
    within: float
    """The variance of its classes' means, and of images about them."""

    @classmethod
    def all_of(cls, embeddings: Pool) -> list[Self]:
        items = embeddings.items.cpu()
        return [cls._of(name, items, classes) for name, classes in embeddings.domains.items()]

    @classmethod
    def _of(cls, name: str, items: Tensor, classes: Sequence[range]) -> Self:
        groups = [items[rows.start : rows.stop].double() for rows in classes]
        means = torch.stack([group.mean(dim=0) for group in groups])
        within = torch.stack([group.var(dim=0, correction=0).sum() for group in groups])
        return cls(name, means.mean(dim=0), means.var(dim=0).sum().item(), within.mean().item())

    def remoteness(self, means: Tensor) -> float:
        """The squared distance from its centre to that of classes with these means, less what the
        luck of so few classes adds, over the variance of its own images."""
        distance = (means.mean(dim=0) - self.centre).square().sum()
        luck = means.var(dim=0).sum() / len(means)
        return float((distance - luck) / (self.between + self.within))


@dataclass(frozen=True)
class Evidence:
    """One episode of S support images and Q queries in W classes, and its assessment."""

    classes: Sequence[str]
    support_files: Sequence[str]
    support_copies: Mapping[str, list[str]]
    """For each of those, the files of all the near copies that it stands for."""
    query_files: Sequence[str]
    embeddings: Tensor
    """(S, dimension): the support's, before the head adapts them."""
    groups: Tensor
    """(S + Q,): for the support and then the queries, a number that near copies share."""
    copies: Tensor
    """(S + Q, S + Q): whether two images are the same, or very nearly."""
    appearance: Tensor
    """(S + Q, properties), as `describe` gives them."""
    truth: Tensor
    """(Q,): each query's class, or UNLABELLED."""
    assessment: Assessment
    performance: Performance
    """The forecast that the user sees, for the whole and for each class."""
    names: NamesEffect | None
    held_out: HeldOut
    support_forecast: float
    """The accuracy to expect on fresh queries, from the support alone."""
    card: ModelCard
    domains: Sequence[DomainStatistics]
    """Those of the model's benchmarks."""

    @property
    def geometry(self) -> Geometry:
        return self.assessment.output.geometry

    @property
    def support(self) -> Tensor:
        """(S, dimension), in the space in which the head compares this task's images."""
        return self.geometry.support[0]

    @property
    def query(self) -> Tensor:
        """(Q, dimension), in the same space."""
        return self.assessment.output.query[0]

    @cached_property
    def given(self) -> Tensor:
        """(S,): each support image's class."""
        return self.geometry.labels.argmax(dim=1)

    @property
    def short_of_images(self) -> Tensor:
        """(W,): whether a class has at most half the support images of the largest."""
        return _LOPSIDED * self.geometry.shots <= self.geometry.shots.max()

    @cached_property
    def predicted(self) -> Tensor:
        return self.assessment.logits.argmax(dim=-1)

    @cached_property
    def labelled(self) -> Tensor:
        return self.truth != UNLABELLED

    @property
    def mostly_labelled(self) -> bool:
        """Whether at least half of the queries have labels, which makes them a test set. Not if
        some have none and every label contradicts its prediction: those are corrections."""
        only_corrections = not self.labelled.all() and not (self.truth == self.predicted).any()
        return 2 * int(self.labelled.sum()) >= len(self.truth) and not only_corrections

    @property
    def measured(self) -> bool:
        """Whether the result is measured, as against forecast."""
        return len(self.truth) > 0 and self.mostly_labelled

    @cached_property
    def assigned(self) -> Tensor:
        """(Q,): a query's label if it has one, and else its prediction."""
        return self.truth.where(self.labelled, self.predicted)

    @cached_property
    def result(self) -> Confusion:
        """Which classes are taken for which, measured or forecast."""
        seen, known = self.assessment, self.labelled
        if self.measured:
            return Confusion.counted(self.truth[known], self.predicted[known], len(self.classes))
        shares = torch.from_numpy(self.performance.confusion)
        if not self.enough_queries:
            return Confusion(shares * len(self.classes))
        return Confusion.of_queries(seen.propagated, self.predicted, seen.forecast.accuracy)

    @cached_property
    def recall(self) -> Tensor:
        """(W,): as the user sees it, with NaN for a class that has no labelled queries."""
        counts = self.result.counts if self.measured else torch.tensor(self.performance.confusion)
        return counts.diagonal() / counts.sum(dim=1)

    @cached_property
    def cross_validated(self) -> Confusion:
        """The support's confusion matrix in cross-validation, without untested classes."""
        return Confusion.counted(self.held_out.truth, self.held_out.predicted, len(self.classes))

    @property
    def enough_queries(self) -> bool:
        """Whether the result says more of the task than of the luck of a few queries."""
        return int(self.labelled.sum() if self.measured else len(self.truth)) >= _FEWEST_QUERIES

    @cached_property
    def accuracy(self) -> float:
        """The result's accuracy, or the support's forecast if there are too few queries."""
        if not self.enough_queries:
            return self.support_forecast
        return float(self.result.counts.trace() / self.result.counts.sum())

    @cached_property
    def easy(self) -> bool:
        """Whether the task goes well, and for every class."""
        lagging = self.enough_queries and bool((self.recall < _LAGGING_RECALL).any())
        return self.accuracy >= GOOD and not lagging

    @cached_property
    def expected_error(self) -> float:
        """The share of errors on fresh queries. It is the support's forecast, so that no draw of
        queries moves it, unless their labels prove that far too hopeful."""
        forecast, counts = 1 - self.support_forecast, self.result.counts
        if not (self.measured and self.enough_queries):
            return forecast
        proven = float(at_least(counts.sum() - counts.trace(), counts.sum()))
        return max(forecast, proven - _FORECASTS_LEEWAY)

    @property
    def hard(self) -> bool:
        """Whether many errors are to be expected, and the result does not refute that."""
        return self.expected_error >= _HIGH_ERROR and self.accuracy < GOOD

    @cached_property
    def all_labels(self) -> Tensor:
        """(S + Q,): each image's class, or UNLABELLED."""
        return torch.cat([self.given, self.truth])

    @cached_property
    def conflicts(self) -> Tensor:
        """The copies that have different labels."""
        labels = self.all_labels
        known = labels != UNLABELLED
        return self.copies & (labels[:, None] != labels) & known[:, None] & known

    @cached_property
    def label_issue_scores(self) -> Tensor:
        """(S,): above 0 for a support image that does not fit its label."""
        g, count = self.geometry, len(self.given)
        # Copies under two labels each make the other look wrong. They have a finding of their own.
        excused = self.conflicts[:count, :count].any(dim=1)
        if self.support_forecast >= _EASY_FORECAST:
            # Where classes lie far apart, a wrong label fits not at all. The rest are only unusual.
            excused |= g.probe.held_out[0][g.own] > _FITTING_SCORE
        return self.assessment.label_issue_scores.masked_fill(excused, -torch.inf)

    @cached_property
    def looks_like(self) -> Tensor:
        """(S,): the likeliest class of each support image, other than its own."""
        g = self.geometry
        return g.probe.held_out[0].masked_fill(g.own, -torch.inf).argmax(dim=1)

    @cached_property
    def nearest_domains(self) -> list[tuple[float, str]]:
        """The remoteness and name of each benchmark domain, from the nearest to the support."""
        g = self.geometry
        means = (g.labels / g.shots).T @ self.embeddings
        return sorted((domain.remoteness(means), domain.name) for domain in self.domains)

    def support_of(self, ways: Sequence[int]) -> list[str]:
        return [self.support_files[row] for way in ways for row in rows_of(self.given == way)]

    def spare_queries(self, way: int) -> list[str]:
        """A class's labelled queries that could move to the support. A test set gives up a third,
        in an order that says nothing of how they went: taking out its mistakes would raise its
        score for nothing."""
        files = [self.query_files[row] for row in rows_of(self.truth == way)]
        return files[: len(files) // _QUERIES_A_SPARE_ONE] if self.mostly_labelled else files

    def mistakes_first(self, queries: Tensor) -> list[str]:
        """The files of the masked queries, from the least likely to have been got right."""
        confidence = self.assessment.logits.softmax(dim=-1).amax(dim=-1)
        order = (confidence * (self.assigned == self.predicted)).argsort(stable=True)
        return [self.query_files[row] for row in order[queries[order]].tolist()]


def rows_of(mask: Tensor) -> list[int]:
    return mask.nonzero().flatten().tolist()
