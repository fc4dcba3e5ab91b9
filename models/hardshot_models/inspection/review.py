"""The order in which a person should label an inspector's images."""

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hardshot_models.analysis.review import Suggestion
from hardshot_models.spec.results import Prediction
from hardshot_models.task import Example

if TYPE_CHECKING:
    from hardshot_models.inspector import Inspector

_FLAGGED_A_PASSED_ONE = 2


def worth_reviewing(inspector: "Inspector", pool: Sequence[Example]) -> list[int]:
    """The place of the first image of each scene. A small defect hardly shows in the test of near
    copies, so images with different answers are different scenes. Near copies of a labelled image
    are left out if they are predicted as its class."""
    support, first = inspector.task.support, dict[tuple[int, str], int]()
    pairs = zip(inspector.task.copy_groups(pool), inspector.predict(pool), strict=True)
    for place, (group, prediction) in enumerate(pairs):
        if group >= len(support) or prediction.label != support[group].label:
            first.setdefault((group, prediction.label), place)
    return list(first.values())


def review_order(inspector: "Inspector", pool: Sequence[Example], count: int) -> list[Suggestion]:
    """Up to `count` images of the pool. Flagged ones of no known kind come first, since they teach
    it most. Every third is the good part that came nearest to being flagged."""
    predictions, normal = inspector.predict(pool), inspector.normal
    margins = [math.log(each.anomaly_score or 1) for each in predictions]

    def worth(at: int) -> tuple[bool, float]:
        unknown = predictions[at].unknown
        return not unknown, -margins[at] if unknown else abs(margins[at])

    places = sorted(range(len(pool)), key=worth)
    flagged = iter([at for at in places if predictions[at].label != normal])
    passed = iter([at for at in places if predictions[at].label == normal])
    turns = itertools.zip_longest(*[flagged] * _FLAGGED_A_PASSED_ONE, passed)
    order = [at for turn in turns for at in turn if at is not None]
    return [Suggestion(at, _reason(predictions[at], normal)) for at in order[:count]]


def _reason(prediction: Prediction, normal: str) -> str:
    if prediction.unknown:
        return "Flagged, and like no labelled defect"
    if prediction.label == normal:
        return "Passed, but among the nearest to being flagged"
    return f"Flagged, and most like '{prediction.label}'"
