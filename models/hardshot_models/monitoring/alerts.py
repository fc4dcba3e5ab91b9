"""What has gone wrong in a window of recent images. A change in the mix of classes has not."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from hardshot_models.assessment.assessor import Assessment
from hardshot_models.findings.appearance import Property, describe
from hardshot_models.inference.classifier import FittedClassifier
from hardshot_models.inference.examples import Example
from hardshot_models.monitoring.new_class import new_cluster

Kind = Literal["accuracy_falling", "darker", "blurrier", "new_class"]

_FEWEST_IMAGES = 20
_EXAMPLES = 8
_EARLIER_WINDOWS = 20
_LEAST_FALL = 0.1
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
    classifier: FittedClassifier,
    images: Sequence[Example],
    seen: Assessment,
    earlier: Sequence[float],
) -> list[Alert]:
    """Spoilt images cluster apart from the labelled ones too, so they are no new class."""
    if len(images) < _FEWEST_IMAGES:
        return []
    causes = list(_spoilt(classifier, images, seen)) or list(_new_class(seen))
    return [*causes, *_accuracy_falling(seen, earlier)]


def _spoilt(
    classifier: FittedClassifier, images: Sequence[Example], seen: Assessment
) -> Iterator[Alert]:
    """Each image is set against the labelled ones of its predicted class."""
    g = seen.output.geometry
    support, recent = (describe([i.embedded for i in x]) for x in (classifier._support, images))
    shifts = recent - ((g.labels / g.shots).T @ support)[seen.logits.argmax(dim=1)]
    for kind, (of, least, cause) in _SPOILT.items():
        if shifts[:, of].median() <= -least:
            message = f"Recent images are {kind} than the labelled ones. Check {cause}."
            yield Alert(kind, message, shifts[:, of].argsort(stable=True)[:_EXAMPLES].tolist())


def _new_class(seen: Assessment) -> Iterator[Alert]:
    if cluster := new_cluster(seen):
        message = (
            f"{len(cluster)} recent images look like each other, and unlike the labelled ones. "
            "They may be a new class."
        )
        yield Alert("new_class", message, cluster)


def _accuracy_falling(seen: Assessment, earlier: Sequence[float]) -> Iterator[Alert]:
    usual = statistics.median(earlier[-_EARLIER_WINDOWS:]) if earlier else 0
    if usual - (now := seen.forecast.accuracy) >= _LEAST_FALL:
        message = (
            f"The forecast accuracy has fallen from {usual:.0%} to {now:.0%}. "
            "Label some recent images."
        )
        doubtful = seen.logits.softmax(dim=1).amax(dim=1).argsort(stable=True)
        yield Alert("accuracy_falling", message, doubtful[:_EXAMPLES].tolist())
