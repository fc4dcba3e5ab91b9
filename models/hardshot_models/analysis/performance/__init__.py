"""How well a classifier does on fresh images: one estimate, from all the evidence.

Its accuracy, each class's precision and recall, and the precision at each threshold all come from
the same draws of one posterior, so they agree.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from numpy.typing import NDArray

from hardshot_models.analysis.performance.posterior import QUANTILES, UNLABELLED, Posterior, Rows
from hardshot_models.calibration.assessor import Assessment, Calibrated
from hardshot_models.calibration.logistic import Array
from hardshot_models.data.episodes import USUAL_QUERIES
from hardshot_models.spec.acceptance import Curve, Operating, Tradeoff
from hardshot_models.spec.estimates import Estimate
from hardshot_models.spec.results import ClassMetrics, Forecast
from hardshot_models.task import Example

if TYPE_CHECKING:
    from hardshot_models.classifier import FittedClassifier

# The weight of a label as evidence, by how its image came to be labelled.
_SCORED = 1.0
_REVIEWED = 0.7
_LEARNED = 0.3

_LEVELS = np.r_[np.arange(2, 90, 2), 90:100, 99.5, 99.8, 99.9, 99.99] / 100
"""Of confidence. None is zero, which is the score of a prediction that may not be accepted."""
_CAUTION = 0.1


class Performance:
    """Make one with `FittedClassifier.estimate`.

    Attributes:
        images: How many distinct images with unbiased labels bear on it.
        confusion: (ways, ways): the shares of fresh images by true and predicted class.
    """

    def __init__(
        self,
        ways: Sequence[str],
        posterior: Posterior,
        forecast: Forecast,
        images: int = 0,
        queries: int = 0,
    ) -> None:
        self._queries = queries
        self._ways, self._posterior, self._forecast = ways, posterior, forecast
        self.images, self.confusion = images, posterior.confusion

    @classmethod
    @torch.no_grad()
    def of(
        cls,
        classifier: "FittedClassifier",
        unlabelled: Sequence[Example],
        scored: Sequence[Example],
        reviewed: Sequence[Example],
    ) -> Self:
        """See `FittedClassifier.estimate`."""
        task, tested = classifier.task, classifier.held_out.rows
        places, fresh = _places(classifier, unlabelled, [*scored, *reviewed])
        row_of = {place: row for row, place in enumerate([*tested, *fresh])}
        streamed, weight = np.zeros(len(row_of), bool), np.zeros(len(row_of))
        streamed[[row_of[p] for each in unlabelled if (p := places[each.file]) in row_of]] = True
        truth = np.r_[classifier.held_out.truth.numpy(), np.full(len(fresh), UNLABELLED)]
        # The support's own labels count for little, and for nothing where they may be corrections.
        weight[: len(tested)] = _LEARNED * ~streamed[: len(tested)]
        for images, worth in ((reviewed, _REVIEWED), (scored, _SCORED)):
            for each in images:
                if (row := row_of.get(places[each.file])) is not None:
                    truth[row], weight[row] = task.ways.index(str(each.label)), worth

        examples, is_streamed = list(fresh.values()), streamed[len(tested) :].tolist()
        seen = classifier.calibrated(examples)
        stream = [each for each, kept in zip(examples, is_streamed, strict=True) if kept]
        in_stream = seen if len(stream) == len(examples) else classifier.calibrated(stream)
        forecast = classifier.assessor.assess(in_stream, range(len(stream))).forecast
        rows = _rows(classifier, seen, truth, streamed, weight)
        posterior = Posterior(rows, np.array(task.shots, float), forecast)
        return cls(task.ways, posterior, forecast, int((weight == _SCORED).sum()))

    @classmethod
    @torch.no_grad()
    def of_episode(cls, classifier: "FittedClassifier", seen: Assessment) -> Self:
        """For an episode's queries, without their labels. The accuracy is their forecast."""
        truth = np.r_[classifier.held_out.truth.numpy(), np.full(len(seen.logits), UNLABELLED)]
        streamed, learned = np.zeros(len(truth), bool), truth != UNLABELLED
        streamed[learned.sum() + seen.distinct.numpy()] = True
        rows = _rows(classifier, seen, truth, streamed, _LEARNED * learned)
        shots = np.array(classifier.task.shots, float)
        posterior = Posterior(rows, shots, seen.forecast, follow=True)
        queries = len(seen.distinct) or USUAL_QUERIES * len(shots)
        return cls(classifier.task.ways, posterior, seen.forecast, queries=queries)

    @cached_property
    def accuracy(self) -> Estimate:
        low, value, high = np.quantile(self._posterior.accuracy, QUANTILES).tolist()
        return Estimate(value=value, interval=(low, high), images=self.images)

    @cached_property
    def forecast(self) -> Forecast:
        """The accuracy, with the loss that hardness is ranked by."""
        loss, interval = self._forecast.loss, self._forecast.loss_interval
        if not self._posterior.follows:
            least, loss, most = np.quantile(self._posterior.loss, QUANTILES).tolist()
            interval = (least, most)
        return Forecast(
            accuracy=self.accuracy.value,
            accuracy_interval=self.accuracy.interval,
            loss=loss,
            loss_interval=interval,
        )

    @cached_property
    def by_class(self) -> dict[str, ClassMetrics]:
        precisions = self._shares(self._posterior.false_alarms, self.confusion.sum(axis=0))
        recalls = self._shares(self._posterior.misses, self.confusion.sum(axis=1))
        return {
            name: ClassMetrics(
                precision=precision[0],
                precision_interval=precision[1],
                recall=recall[0],
                recall_interval=recall[1],
                queries=None,
            )
            for name, precision, recall in zip(self._ways, precisions, recalls, strict=True)
        }

    @property
    def balanced_accuracy(self) -> float:
        return float(np.mean(self.confusion.diagonal() / self.confusion.sum(axis=1)))

    @cached_property
    def tradeoff(self) -> Tradeoff:
        predicted = self._posterior.rows.predicted
        return Tradeoff(
            overall=self._curve(np.ones_like(predicted, bool)),
            by_class={name: self._curve(predicted == way) for way, name in enumerate(self._ways)},
            scored=self.images,
        )

    def _shares(self, mistakes: Array, sizes: Array) -> list[tuple[float, tuple[float, float]]]:
        """Each class's share of right answers, and its interval. In an episode that reaches up to a
        whole number of queries, since a few of them are often all right."""
        hits, values = self._posterior.hits, self.confusion.diagonal() / sizes
        low, _, high = np.quantile(hits / (hits + mistakes), QUANTILES, axis=0)
        if self._queries:
            counts = np.ceil(sizes * self._queries)
            high = np.ceil(high * counts) / counts
        ends = zip(np.minimum(low, values).tolist(), np.maximum(high, values).tolist(), strict=True)
        return list(zip(values.tolist(), ends, strict=True))

    def _curve(self, among: NDArray[np.bool_]) -> Curve:
        drawn, scores = self._posterior, self._posterior.rows.acceptance_score[among]
        reaching = (scores[scores >= level] for level in _LEVELS)
        thresholds = np.unique([each.min() for each in reaching if len(each)])
        accepted, weights = 1.0 * (scores[:, None] >= thresholds), drawn.weights[:, among]
        precisions = (weights * drawn.right[:, among]) @ accepted / (weights @ accepted)
        cautious, expected = np.quantile(precisions, (_CAUTION, 0.5), axis=0)
        shares = drawn.shares[among] @ accepted / drawn.shares.sum()
        points = [
            Operating(threshold=threshold, share=share, cautious=low, expected=middle)
            for threshold, share, low, middle in np.c_[thresholds, shares, cautious, expected]
        ]
        return Curve(images=len(scores), points=points)


def _places(
    classifier: "FittedClassifier", unlabelled: Sequence[Example], labelled: Sequence[Example]
) -> tuple[dict[str, int], dict[int, Example]]:
    """By file, a number that an image shares with its near copies: its place in the support, if it
    was learned. And by those numbers, one image of each group that was not. Near copies with
    different labels, such as a good part and one with a small defect, are different images."""
    task = classifier.task
    places = {file: n for n, each in enumerate(task.support) for file in task.copies[each.file]}
    others = {each.file: each for each in (*unlabelled, *labelled) if each.file not in places}
    given = {each.file: each.label for each in labelled}
    label_of = {place: each.label for place, each in enumerate(task.support)}
    apart: dict[tuple[int, str], int] = {}
    ordered, fresh = sorted(others.values(), key=lambda each: each.content), dict[int, Example]()
    groups = task.copy_groups([replace(i, label=given.get(i.file)) for i in ordered], by_label=True)
    for image, group in zip(ordered, groups, strict=True):
        place = group
        if (label := given.get(image.file)) and label_of.setdefault(group, label) != label:
            place = apart.setdefault((group, label), len(task.support) + len(ordered) + len(apart))
        places[image.file] = place
        if place >= len(task.support):
            fresh.setdefault(place, image)
    return places, fresh


def _rows(
    classifier: "FittedClassifier",
    seen: Calibrated,
    truth: NDArray[np.int64],
    streamed: NDArray[np.bool_],
    weight: Array,
) -> Rows:
    """The held-out support, and then the images that were not learned."""
    held_out = classifier.held_out.calibrated
    return Rows(
        logits=torch.cat([held_out.logits, seen.logits]).numpy(),
        acceptance_score=torch.cat([held_out.acceptance_score, seen.acceptance_score]).numpy(),
        truth=truth,
        learned=np.arange(len(truth)) < len(held_out.logits),
        streamed=streamed,
        scored=weight >= _REVIEWED,
        weight=weight,
    )
