"""The score above which a part is flagged, and the good images that may be defective."""

import math
from statistics import linear_regression

import torch
from scipy.special import stdtrit
from torch import Tensor

MOST_GOOD = 400
"""The most good images that a threshold is set from."""

_FEWEST_TO_RANK = 19
_LEAST_SPREAD = 0.05
_DEVIATIONS_A_MEAN_DEVIATION = 1.25
_FEWEST_DEGREES_OF_FREEDOM = 2
_MOST_SPREADS_OF_MARGIN = 2
_ROUNDING = 1e-9

_FEWEST_TO_COMPARE = 5
_IMAGES_A_HIDDEN_DEFECT = 10
_MOST_HIDDEN = 4
_TAILS_TO_THE_FENCE = 1.5
"""So far that from 20 images, even log-normal scores get 7% of false alarms for a wanted 5%."""

_FEWEST_TO_SUSPECT = 10
_MOST_STRAYS = 0.2
_SUSPECTS_BY_CHANCE = 0.4
"""How many of a normal sample would be suspected."""
_LEAST_EXCESS = math.log(1.2)
_LEAST_EXCESS_AMONG_FEW = math.log(2)


def fewest_good(false_alarms: float) -> int:
    """How many good images it takes to promise this share of false alarms."""
    return max(_FEWEST_TO_RANK, math.ceil(1 / false_alarms - 1 - _ROUNDING))


def threshold(
    good: Tensor, distinct: int, defects: Tensor, false_alarms: float, margin: float
) -> float:
    """From the held-out scores of good parts, of which so many are `distinct`, and of defects.

    It is the conformal quantile: a fresh good part scores above the k-th lowest of n with a chance
    of 1 - k / (n + 1), whatever the scores' distribution.

    The highest of a few scores is mostly luck, so those give Student's prediction bound instead,
    which promises nothing. That is raised by the share `margin` of any gap to the labelled defects.
    """
    count = len(good)
    if distinct >= _FEWEST_TO_RANK:
        rank = math.ceil((count + 1) * (1 - false_alarms) - _ROUNDING)
        return float(good.kthvalue(min(rank, count)).values)
    spreads = -stdtrit(max(count - 1, _FEWEST_DEGREES_OF_FREEDOM), false_alarms)
    bound = float(good.quantile(0.5) + spreads * math.sqrt(1 + 1 / count) * spread(good))
    gap = max(float(defects.min()) - bound, 0) if len(defects) else 0
    return bound + min(margin * gap, _MOST_SPREADS_OF_MARGIN * spread(good))


def fenced(good: Tensor, checked: Tensor) -> Tensor:
    """Good parts' scores, with those beyond a fence lowered to it unless they are `checked`.

    One defect among 20 good parts would be their quantile. So a tenth of them, and four at most,
    play no part in placing the fence. It lies beyond the highest of the rest, by a multiple of the
    scale of an exponential tail that is fitted above the median. The more skewed the scores are,
    the further out it is, and whatever their distribution, it lowers no more than those few.
    """
    if (count := len(good)) < _FEWEST_TO_COMPARE:
        return good
    hidden = min(int(count / _IMAGES_A_HIDDEN_DEFECT + 0.5), _MOST_HIDDEN)
    falling, half = good.sort(descending=True).values, count // 2
    tail = (falling[:half].clamp_max(falling[hidden]) - falling[half]).sum() / (half - hidden)
    fence = falling[hidden] + _TAILS_TO_THE_FENCE * tail.clamp_min(_LEAST_SPREAD)
    return torch.where(checked, good, good.clamp_max(fence))


def spread(scores: Tensor) -> float:
    """An estimate of their standard deviation, which one odd score sways little."""
    deviation = float((scores - scores.quantile(0.5)).abs().mean())
    return max(_DEVIATIONS_A_MEAN_DEVIATION * deviation, _LEAST_SPREAD)


def strays(evidence: Tensor, reviewed: Tensor, checked: Tensor, distinct: int) -> Tensor:
    """A mask of the good images that may be defective, which none that is `checked` is.

    All but the `reviewed` ones show how good parts vary. Without the odd parts that were confirmed,
    the next oddest would be doubted in their place. If few images are `distinct`, they say too
    little to suspect any but those that are far out.
    """
    if (count := int((~reviewed).sum())) < _FEWEST_TO_COMPARE:
        return torch.zeros_like(checked)
    mean, deviation = _bulk(evidence[~reviewed])
    above = (evidence - mean).masked_fill(checked, 0)
    place = above.argsort(descending=True).argsort()
    deviations = -stdtrit(count - 1, _SUSPECTS_BY_CHANCE / max(count, _FEWEST_TO_RANK))
    least = _LEAST_EXCESS if distinct >= _FEWEST_TO_SUSPECT else _LEAST_EXCESS_AMONG_FEW
    return (place < int(_MOST_STRAYS * count)) & (above > max(deviations * deviation, least))


def _bulk(scores: Tensor) -> tuple[float, float]:
    """The mean and standard deviation of a normal distribution that is fitted to all but the
    highest scores, as the line of a quantile plot. Defects among them do not sway it."""
    lowest = scores.sort().values[: len(scores) - int(_MOST_STRAYS * len(scores))]
    expected = torch.special.ndtri((torch.arange(len(lowest)) + 0.5) / len(scores))
    deviation, mean = linear_regression(expected.tolist(), lowest.tolist())
    return mean, max(deviation, _LEAST_SPREAD)
