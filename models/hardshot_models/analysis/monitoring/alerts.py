"""What has gone wrong in a window of recent images. A change in the mix of classes has not."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor

from hardshot_models.analysis.findings.appearance import Property, describe
from hardshot_models.analysis.monitoring.new_class import new_cluster
from hardshot_models.calibration.assessor import Assessment, Calibrated
from hardshot_models.task import Example, fingerprints

if TYPE_CHECKING:
    from hardshot_models.classifier import FittedClassifier

Kind = Literal["accuracy_falling", "darker", "blurrier", "new_class", "unfamiliar", "many_flagged"]

_FEWEST_IMAGES = 20
_FEWEST_SCENES = 10
"""Fewer distinct images than this may all be hard or unusual by chance."""
_EXAMPLES = 8
_EARLIER_WINDOWS = 20
_LEAST_FALL = 0.08
_STANDARD_ERRORS = 2
# These were chosen in field domains.
_MANY_UNKNOWN = 0.25
_FEWEST_UNKNOWN = 5
_SPOILT_STANDARD_ERRORS = 3
_LEAST_SPREAD = 0.15
# The least loss of each property that is worth an alert, and what to check.
_SPOILT: dict[Kind, tuple[Property, float, str]] = {
    "darker": (Property.BRIGHTNESS, 0.3, "the lighting and the exposure"),
    "blurrier": (Property.SHARPNESS, 0.4, "the focus and the lens"),
}


@dataclass(frozen=True)
class Alert:
    kind: Kind
    message: str
    indices: list[int]
    """Images of the window that show it, best first. For `new_class`, the whole cluster."""


def find_alerts(
    classifier: "FittedClassifier",
    images: Sequence[Example],
    seen: Assessment,
    earlier: Sequence[float],
) -> list[Alert]:
    """The alerts for a window, in which near copies count once. Only the most precise cause is
    named: dark or blurred images form a cluster too, and a cluster is unfamiliar too."""
    if len(images) < _FEWEST_IMAGES:
        return []
    rows = seen.distinct.tolist()
    scenes = [images[row] for row in rows]
    once = seen if len(rows) == len(images) else classifier.calibrated(scenes)
    alerts = list(_spoilt(classifier, scenes, once))
    if len(scenes) >= _FEWEST_SCENES:
        alerts = alerts or list(_new_class(once)) or list(_unfamiliar(classifier, once))
        alerts += _accuracy_falling(classifier, once, seen.forecast.accuracy, earlier)
    found = [replace(alert, indices=[rows[at] for at in alert.indices]) for alert in alerts]
    return found or list(_blank(classifier, images))


def _spoilt(
    classifier: "FittedClassifier", images: Sequence[Example], seen: Calibrated
) -> Iterator[Alert]:
    """Alerts for images that are darker or blurrier than the labelled ones of their predicted
    class, and by more than so few images may be by chance."""
    g = seen.output.geometry
    support, recent = (describe([i.features for i in x]) for x in (classifier.task.support, images))
    return spoilt(recent - ((g.labels / g.shots).T @ support)[seen.predicted], support)


def spoilt(shifts: Tensor, support: Tensor) -> Iterator[Alert]:
    """Alerts for darker or blurrier images, from the support's appearance and how far each recent
    image's is from the usual."""
    spread = support.std(dim=0, correction=min(1, len(support) - 1)).clamp_min(_LEAST_SPREAD)
    chance = _SPOILT_STANDARD_ERRORS * spread / math.sqrt(len(shifts))
    for kind, (of, least, cause) in _SPOILT.items():
        if shifts[:, of].median() <= -chance[of].clamp_min(least):
            message = f"Recent images are {kind} than the labelled ones. Check {cause}."
            yield Alert(kind, message, shifts[:, of].argsort(stable=True)[:_EXAMPLES].tolist())


def _new_class(seen: Calibrated) -> Iterator[Alert]:
    if cluster := new_cluster(seen):
        message = (
            f"{len(cluster)} recent images look like each other, and unlike the labelled ones. "
            "They may be a new class."
        )
        yield Alert("new_class", message, cluster)


def _unfamiliar(classifier: "FittedClassifier", seen: Calibrated) -> Iterator[Alert]:
    """An alert if many images are `unknown`: the forecast is too hopeful about such images."""
    share = float(seen.unknown.double().mean())
    many = share >= _MANY_UNKNOWN and seen.unknown.sum() >= _FEWEST_UNKNOWN
    if many and share > 2 * classifier.held_out.calibrated.unknown.double().mean():
        message = (
            f"{share:.0%} of recent images are unlike the labelled ones, so the accuracy may be "
            "below its forecast. Label some recent images."
        )
        yield Alert("unfamiliar", message, _highest(seen.novelty))


def _blank(classifier: "FittedClassifier", images: Sequence[Example]) -> Iterator[Alert]:
    """An alert for many blank frames, each of which counts: they are no scene, but a fault."""
    detector, seen = classifier.blank_detector, fingerprints(images)
    if detector and seen.numel() and (blank := detector(seen)).double().mean() >= _MANY_UNKNOWN:
        message = f"{blank.double().mean():.0%} of recent images are blank. Check the camera."
        yield Alert("unfamiliar", message, blank.nonzero()[:_EXAMPLES, 0].tolist())


def _accuracy_falling(
    classifier: "FittedClassifier", seen: Calibrated, now: float, earlier: Sequence[float]
) -> Iterator[Alert]:
    usual = statistics.median(earlier[-_EARLIER_WINDOWS:] or [now])
    if usual - now >= _LEAST_FALL and _less_sure(classifier, seen):
        message = (
            f"The model is less sure of recent images, so its forecast has fallen from {usual:.0%} "
            f"to {now:.0%}. Label some of them, to see whether its accuracy has fallen too."
        )
        yield Alert("accuracy_falling", message, _highest(-seen.confidence))


def _highest(values: Tensor) -> list[int]:
    return values.argsort(descending=True, stable=True)[:_EXAMPLES].tolist()


def _less_sure(classifier: "FittedClassifier", seen: Calibrated) -> bool:
    """Whether confidence is lower than in cross-validation, class by class. More images of a hard
    class lower the forecast too, but not this."""
    tested, ways = classifier.held_out, len(classifier.classes)
    confidence, predicted = seen.confidence, seen.predicted
    before, after = (each.bincount(minlength=ways) for each in (tested.predicted, predicted))
    if not (rows := before[predicted] > 0).any():
        return False
    usual = tested.predicted.bincount(tested.calibrated.confidence, ways) / before.clamp_min(1)
    shortfalls, both = (usual[predicted] - confidence)[rows], (before > 0) & (after > 0)
    variance = torch.cat([tested.calibrated.confidence, confidence]).var()
    chance = (after**2 / before + after)[both].sum() / len(shortfalls) ** 2
    return bool(shortfalls.mean() > _STANDARD_ERRORS * (variance * chance).sqrt())
