"""How a classifier's accuracy has risen with its labels, and how it will go on."""

from dataclasses import dataclass

import torch

from hardshot_models.inference.classifier import FittedClassifier
from hardshot_models.spec.learning_curve import Point

_AHEAD = [2 ** (halves / 2) for halves in range(1, 11)]
"""Times today's labels: up to 32."""
_WORTH_DOUBLING = 0.01


@dataclass(frozen=True)
class LearningCurve:
    points: list[Point]
    levelled_off: bool
    """Whether twice the labels are forecast to gain less than a point."""


@torch.no_grad()
def learning_curve(classifier: FittedClassifier) -> LearningCurve:
    count = len(classifier._support)
    now = classifier._assessor.assess(classifier._head, classifier._embeddings[:0]).forecast
    low, high = now.accuracy_interval
    points = [Point(count, now.accuracy, low, high, "forecast", current=True)]
    for times in _AHEAD:
        middle, worst, best = (1 - (1 - a) * times**-0.3 for a in (now.accuracy, low, high))
        points.append(Point(round(count * times), middle, worst, best, "forecast"))
    return LearningCurve(points, points[2].accuracy - now.accuracy < _WORTH_DOUBLING)
