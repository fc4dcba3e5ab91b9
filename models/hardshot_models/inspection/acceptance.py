"""Which of an inspector's answers are sure enough to need no review."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import beta

from hardshot_models.spec.acceptance import Curve, Operating, Tradeoff
from hardshot_models.spec.inspection import ANOMALY, is_right
from hardshot_models.spec.results import Prediction

_CAUTIOUS_AND_EXPECTED = (0.9, 0.5)
_JEFFREYS = 0.5
_MOST_THRESHOLDS = 50
_LEAST_FLAGGED = 0.05


class _Accepted(NamedTuple):
    """What one class's answers amount to at each threshold, as shares of all images."""

    share: NDArray[np.float64]
    """(thresholds,)."""
    wrong: NDArray[np.float64]
    """(thresholds, 2): at most, with 90% confidence, and as is likeliest."""


def tradeoff_of(
    normal: str, labelled: Sequence[Prediction], stream: Sequence[Prediction], scored: int
) -> Tradeoff | None:
    """The precision at each threshold, for a `stream` of recent images. None unless a defect is
    among the `labelled` predictions, since nothing else shows how often one passes.

    Labelled images seldom have the stream's share of defects. So they give only the odds that a
    defect passes, and the stream gives the number that were caught.
    """
    defects = [each for each in labelled if each.true_label != normal]
    stream = stream or labelled
    levels = np.unique([each.acceptance_score for each in stream if each.acceptance_score])
    if not (defects and len(levels)):
        return None
    levels = levels[:: 1 + len(levels) // _MOST_THRESHOLDS]

    def count(predictions: Sequence[Prediction], label: str) -> NDArray[np.float64]:
        scores = [each.acceptance_score for each in predictions if each.label == label]
        counts: NDArray[np.float64] = (np.array(scores) >= levels[:, None]).sum(axis=1, dtype=float)
        return counts

    def accepted(label: str) -> _Accepted:
        share = count(stream, label) / len(stream)
        if label == normal:
            flagged = max(sum(p.label != normal for p in stream) / len(stream), _LEAST_FLAGGED)
            passing = _share_of(count(defects, normal), sum(p.label != normal for p in defects))
            return _Accepted(share, np.minimum(flagged * passing / (1 - passing), share[:, None]))
        right = [p for p in labelled if is_right(p.label, str(p.true_label), normal)]
        mistakes = count(labelled, label) - count(right, label)
        return _Accepted(share, share[:, None] * _share_of(mistakes, count(right, label)))

    def curve(found: _Accepted, images: int) -> Curve:
        rows = zip(levels.tolist(), found.share.tolist(), found.wrong.tolist(), strict=True)
        points = [
            Operating(
                threshold=level, share=share, cautious=1 - most / share, expected=1 - likely / share
            )
            for level, share, (most, likely) in rows
            if share
        ]
        return Curve(images=images, points=points)

    by_class = {name: accepted(name) for name in stream[0].probabilities if name != ANOMALY}
    overall = _Accepted(*(np.sum(each, axis=0) for each in zip(*by_class.values(), strict=True)))
    return Tradeoff(
        overall=curve(overall, len(labelled)),
        by_class={
            name: curve(each, sum(p.label == name for p in labelled))
            for name, each in by_class.items()
        },
        scored=scored,
    )


def _share_of(these: NDArray[np.float64], others: NDArray[np.float64] | int) -> NDArray[np.float64]:
    """(thresholds, 2): the share of these among both, at most and as is likeliest."""
    counts = (np.reshape(each, (-1, 1)) + _JEFFREYS for each in (these, others))
    return np.asarray(beta.ppf(_CAUTIOUS_AND_EXPECTED, *counts))
