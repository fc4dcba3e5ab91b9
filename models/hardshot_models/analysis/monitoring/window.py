"""What a window of recent images says of a classifier."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch

from hardshot_models.analysis.hardness.reference import percentile
from hardshot_models.analysis.monitoring.alerts import Alert, find_alerts
from hardshot_models.data.episodes import USUAL_QUERIES, Shape
from hardshot_models.spec.results import Forecast
from hardshot_models.task import Example

if TYPE_CHECKING:
    from hardshot_models.classifier import FittedClassifier


@dataclass(frozen=True)
class Window:
    accuracy: float
    """The forecast for these images."""
    low: float
    high: float
    """The ends of its 90% interval."""
    percentile: float
    """Of hardness, from 0 to 100, among the benchmark's episodes of the classifier's shape."""
    class_mix: dict[str, int]
    """How many images were predicted as each class."""
    alerts: list[Alert]


@torch.no_grad()
def assess_window(
    classifier: "FittedClassifier",
    images: Sequence[Example],
    benchmark: str,
    earlier: Sequence[float],
    forecast: Forecast | None = None,
) -> Window:
    """Forecast and check about 100 images, without their labels. `earlier` holds the forecast
    accuracies of earlier windows, oldest first. Fewer than 20 images raise no alert. `forecast` is
    from `classifier.estimate` for these images, with whatever labels bear on it."""
    classifier.model.check_benchmark(benchmark)
    model, ways = classifier.model, len(classifier.classes)
    forecast = forecast or classifier.estimate(images).forecast
    seen = replace(classifier.assessment(images), forecast=forecast)
    shape = Shape(classifier.task.shots, (USUAL_QUERIES,) * ways)
    reference = model.reference(shape, benchmark, classifier.task.effort)
    counts = seen.logits.argmax(dim=1).bincount(minlength=ways)[classifier.task.columns]
    return Window(
        seen.forecast.accuracy,
        *seen.forecast.accuracy_interval,
        percentile(seen.forecast.loss, ways, reference),
        dict(zip(classifier.classes, counts.tolist(), strict=True)),
        find_alerts(classifier, images, seen, earlier),
    )
