"""Telling a real change in a task's accuracy from the luck of small episodes.

Each episode's accuracy is first converted to a typical one's ways and shots. Then every split into
earlier and later episodes gets a two-sample z score, and the largest counts if it passes a
threshold that allows for the search. The later part is searched again, to find the last change.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, NamedTuple

from hardshot_models.spec.estimates import Estimate, wilson_interval
from hardshot_models.spec.learning_curve import grown, growth

Direction = Literal["better", "worse", "steady"]

WINDOW = 40
"""The newest measured episodes that a trend goes by."""
RECENT = 10
"""The newest that an accuracy goes by."""
_FEWEST_BEFORE = 3
_FEWEST_AFTER = 3
_THRESHOLD = 2.85
_LEAST_CHANGE = 0.05
_SUPPORT_LUCK = 0.1  # The variance from the choice of support, times its size, over p (1 − p).
_PRIOR_EPISODES = 8
_CONVERSION_ERROR = 0.7  # As a share of what converting to another shape changes.
_LEAST_VARIANCE = 0.02


@dataclass(frozen=True)
class Score:
    """How one episode's labelled queries went."""

    accuracy: float
    queries: int
    ways: int
    shots: float

    @property
    def weight(self) -> float:
        """The number of independent images that would measure the task as well."""
        return 1 / (1 / self.queries + _SUPPORT_LUCK / (self.ways * self.shots))

    def at_shape_of(self, other: "Score") -> float:
        """Its accuracy with the other's shots, and with its number of rival classes."""
        accuracy = grown(self.accuracy, self.ways, growth(self.shots, other.shots / self.shots))
        errors = (1 - accuracy) * math.log(other.ways) / math.log(self.ways)
        return accuracy / (accuracy + errors)


@dataclass(frozen=True)
class Trend:
    direction: Direction | None
    """None with too few episodes to tell."""
    since: int = 0
    """The place of the first episode after the change."""
    before: float | None = None
    """The accuracy of the episodes that came last before it."""
    after: float | None = None
    """That of the newest episodes since."""


class _Split(NamedTuple):
    strength: float
    at: int
    before: float


def find_trend(scores: Sequence[Score]) -> Trend:
    """The last change among one or more episodes, given oldest first."""
    if len(scores) < _FEWEST_BEFORE + _FEWEST_AFTER:
        return Trend(None)
    trend = Trend("steady")
    while split := _clearest_split(scores[trend.since :]):
        since = trend.since + split.at
        after = pooled(scores[since:][-RECENT:]).value
        trend = Trend("worse" if after < split.before else "better", since, split.before, after)
    return trend


def pooled(scores: Sequence[Score], recurring: Sequence[int] = ()) -> Estimate:
    """The accuracy that these episodes measure together.

    Args:
        scores: One or more.
        recurring: For each image that is a query more than once, how many times. It tends to go
            the same way each time, so the interval counts it as one image of that weight.
    """
    queries = [each.queries for each in scores]
    value = fmean([each.accuracy for each in scores], queries)
    # Episodes that scatter more than luck explains are worth that much less.
    scatter = sum(each.weight * (each.accuracy - value) ** 2 for each in scores)
    expected = (len(scores) - 1) * value * (1 - value)
    dispersion = scatter / expected if scatter > expected > 0 else 1
    variance = dispersion * sum(each.queries**2 / each.weight for each in scores)
    variance += sum(n * (n - 1) for n in recurring)
    worth = max(1, round(sum(queries) ** 2 / variance))
    low, high = wilson_interval(value * worth, worth)
    return Estimate(
        value=value,
        interval=(min(low, value), max(high, value)),
        images=sum(queries) - sum(n - 1 for n in recurring),
    )


def _clearest_split(scores: Sequence[Score]) -> _Split | None:
    typical = sorted(scores, key=lambda each: (each.shots, each.ways))[len(scores) // 2]
    values, weights = [s.at_shape_of(typical) for s in scores], [s.weight for s in scores]
    converted = [value - score.accuracy for value, score in zip(values, scores, strict=True)]
    overall, splits = fmean(values, weights), []
    for at in range(_FEWEST_BEFORE, len(scores) - _FEWEST_AFTER + 1):
        sides = (slice(at), slice(at, None))
        before, after = (fmean(values[side], weights[side]) for side in sides)
        means = [before] * at + [after] * (len(scores) - at)
        scatter = sum(w * (v - m) ** 2 for w, v, m in zip(weights, values, means, strict=True))
        prior = _PRIOR_EPISODES * max(overall * (1 - overall), _LEAST_VARIANCE)
        variance = (scatter + prior) / (len(scores) - 2 + _PRIOR_EPISODES)
        early, late = (fmean(converted[side], weights[side]) for side in sides)
        error = math.sqrt(variance * sum(1 / sum(weights[side]) for side in sides))
        # A wrong conversion does not average out, so it comes off the difference.
        difference = abs(after - before) - _CONVERSION_ERROR * abs(late - early)
        if difference < max(_LEAST_CHANGE, _THRESHOLD * error):
            continue
        # The user must see it too: more shots that bring no gain are no fall.
        old, new = (pooled(scores[side][-RECENT:]).value for side in sides)
        if math.copysign(1, after - before) * (new - old) >= _LEAST_CHANGE:
            splits.append(_Split(difference / error, at, old))
    return max(splits, default=None)
