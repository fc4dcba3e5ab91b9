"""Trust in each prediction: its probabilities, its label set, and whether it is of no class.

Each follows from the query and the support set, never from another query.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from hardshot_models.assessment.features import (
    Signs,
    Solved,
    beside,
    columns,
    query_signs,
    scale_free,
    support_signs,
)
from hardshot_models.assessment.network import Network, as_rows, fit_network, pinball
from hardshot_models.assessment.observation import (
    Observation,
    row_weights,
)
from hardshot_models.assessment.simulation import MAX_WAYS
from hardshot_models.hardness.measures import Classifier
from hardshot_models.learners.base import Head

_COVERAGE = 0.9
_MAX_LOGIT_GAP = 50.0  # Keeps every probability above zero, and so every loss finite.
_QUERIES_AN_EPISODE = 24
_SHORT_EPISODES = 0.14  # The share of episodes whose label sets may cover under 90%.
_FALSE_STRANGERS = 0.04  # Of ordinary queries. In a new domain it is a little more: near 5%.


@dataclass(frozen=True)
class Temperature:
    """A factor on each query's logits. It never changes which class wins."""

    network: Network

    def logits(self, support: Signs, queries: Signs, scores: Tensor) -> Tensor:
        return _sharpen(scores, self.network(beside(support, queries)))

    def calibrate(self, head: Head) -> Classifier:
        def calibrated(support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
            solved = Solved.by(head, support, labels, query)
            return self.logits(support_signs(solved.geometry), query_signs(solved), solved.scores)

        return calibrated

    @classmethod
    def fit(cls, observations: Sequence[Observation]) -> Self:
        """Minimise the cross-entropy."""
        tables, scores, truths = [], [], []
        for seen in observations:
            some = _some_queries(seen)
            tables.append(beside(scale_free(seen.support), columns(seen.queries, some)))
            absent = (0, MAX_WAYS - seen.scores.shape[-1])
            scores.append(functional.pad(seen.scores[:, some], absent, value=-1e6).flatten(0, 1))
            truths.append(seen.truth[some].repeat(len(seen)))
        score, truth = torch.cat(scores), torch.cat(truths)

        def loss(outputs: Tensor, rows: Tensor) -> Tensor:
            return functional.cross_entropy(_sharpen(score[rows], outputs).mT, truth[rows])

        weights = row_weights(observations, [len(each) for each in truths], harder=0.15)
        return cls(fit_network(as_rows(tables), loss, weights, noise=0.15, steps=2000))


@dataclass(frozen=True)
class LabelSets:
    """The classes whose probability reaches a floor that the support set decides.

    Each episode has a highest floor at which 90% of its queries are covered. The floor used is one
    that is low enough for most episodes that look like this one, not just for their average: a
    task that is harder than it looks must be covered too.
    """

    floor: Network

    def __call__(self, support: Signs, logits: Tensor) -> Tensor:
        """(E, Q, W), a mask that always holds the predicted class."""
        reached = logits.log_softmax(dim=-1) >= self.floor(support)[:, None]
        return reached | (logits == logits.amax(dim=-1, keepdim=True))

    @classmethod
    def fit(cls, observations: Sequence[Observation], temperature: Temperature) -> Self:
        most = max(len(seen.truth) for seen in observations)
        large = [seen for seen in observations if len(seen.truth) >= min(most, 20)]
        floors = []
        for seen in large:
            logits = temperature.logits(seen.support, seen.queries, seen.scores)
            true = logits.log_softmax(dim=-1)[:, torch.arange(len(seen.truth)), seen.truth]
            needed = true.masked_fill(logits.argmax(dim=-1) == seen.truth, math.log(0.5))
            floors.append(needed.quantile(1 - _COVERAGE, dim=1, interpolation="lower"))
        floor = torch.cat(floors)
        return cls(
            fit_network(
                as_rows(seen.support for seen in large),
                lambda outputs, rows: pinball(outputs[..., 0], floor[rows], _SHORT_EPISODES),
                row_weights(large, [len(seen) for seen in large]),
                noise=0.3,
                steps=600,
            )
        )


@dataclass(frozen=True)
class Strangers:
    """Tells a query of none of the classes from an ordinary one."""

    log_odds: Network
    threshold: Network
    """What few ordinary queries exceed, given the support set."""

    def __call__(self, support: Signs, queries: Signs) -> Tensor:
        """(E, Q), true of a stranger."""
        return self.log_odds(beside(support, queries))[..., 0] > self.threshold(support).clamp_min(
            0
        )

    @classmethod
    def fit(cls, observations: Sequence[Observation]) -> Self:
        tables, kinds, weights = [], [], []
        for seen in observations:
            # Equal weight for both kinds, so that the shape says nothing of which is likelier.
            weight = 1 if seen.strangers["lead"].numel() else 1e-9
            both = (columns(seen.queries, _some_queries(seen)), seen.strangers)
            for kind, signs in enumerate(both):
                count = signs["lead"].shape[1]
                tables.append(beside(scale_free(seen.support), signs))
                kinds.append(torch.full((len(seen) * count,), float(kind)))
                weights.append(torch.full_like(kinds[-1], weight / max(count, 1)))
        strange = torch.cat(kinds)

        def loss(outputs: Tensor, rows: Tensor) -> Tensor:
            return functional.binary_cross_entropy_with_logits(outputs[..., 0], strange[rows])

        network = fit_network(
            as_rows(tables), loss, torch.cat(weights)[None], noise=0.1, steps=2000
        )
        ordinary = as_rows(tables[::2])
        log_odds, counts = network(ordinary)[:, 0], [len(kind) for kind in kinds[::2]]
        threshold = fit_network(
            {name: ordinary[name] for name in scale_free(observations[0].support)},
            lambda outputs, rows: pinball(outputs[..., 0], log_odds[rows], 1 - _FALSE_STRANGERS),
            row_weights(observations, counts),
            noise=0.2,
        )
        return cls(network, threshold)


def _sharpen(scores: Tensor, log_factor: Tensor) -> Tensor:
    return (scores * (log_factor + 2).clamp(-3, 8).exp()).clamp_min(-_MAX_LOGIT_GAP)


def _some_queries(seen: Observation) -> Tensor:
    """A few from all over the episode, so that large episodes do not drown out small ones."""
    count = len(seen.truth)
    return torch.linspace(0, count - 1, min(count, _QUERIES_AN_EPISODE)).round().long()
