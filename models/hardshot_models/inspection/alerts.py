"""What has gone wrong in a window of an inspector's recent images."""

import statistics
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from scipy.stats import binom

from hardshot_models.analysis.findings.appearance import describe
from hardshot_models.analysis.monitoring.alerts import Alert, spoilt
from hardshot_models.task import Example

if TYPE_CHECKING:
    from hardshot_models.inspector import Inspector

_EARLIER_WINDOWS = 20
_LEAST_RISE = 0.15
_BY_CHANCE = 0.001
_EXAMPLES = 8


def find_alerts(
    inspector: "Inspector",
    good: Sequence[Example],
    images: Sequence[Example],
    scores: Sequence[float],
    earlier: Sequence[float],
) -> list[Alert]:
    """The `good` and the recent images have the features of one encoder. `scores` are the recent
    ones' anomaly scores, and `earlier` has the shares that earlier windows flagged, in order."""
    usual, recent = (describe([i.features for i in each]) for each in (good, images))
    return [*spoilt(recent - usual.mean(dim=0), usual), *_many_flagged(inspector, scores, earlier)]


def _many_flagged(
    inspector: "Inspector", scores: Sequence[float], earlier: Sequence[float]
) -> Iterator[Alert]:
    flagged, count = sum(score > 1 for score in scores), len(scores)
    by_chance = max(inspector.false_alarms, 1 / (inspector.judge.good_images + 1))
    usual = max(by_chance, statistics.median(earlier[-_EARLIER_WINDOWS:] or [0]))
    if flagged / count >= usual + _LEAST_RISE and binom.sf(flagged - 1, count, usual) < _BY_CHANCE:
        message = (
            f"{flagged / count:.0%} of recent parts were flagged, where about {usual:.0%} were "
            "expected. Check the line and the camera, and review some of them."
        )
        highest = sorted(range(count), key=lambda at: -scores[at])[:_EXAMPLES]
        yield Alert("many_flagged", message, highest)
