"""Whether a task's queries have changed from some episode on."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hardshot_models.analysis.findings.appearance import describe
from hardshot_models.analysis.findings.mismatch import plain_differences
from hardshot_models.analysis.tasks.replay import PastEpisode, predicted
from hardshot_models.task import Example, copy_groups

if TYPE_CHECKING:
    from hardshot_models.classifier import FittedClassifier

_FEWEST = 10
_TIMES_CHANCE = 4.0
_LEAST_SHIFT = 0.08  # Squared, as a share of the variance within classes.


@dataclass(frozen=True)
class Drift:
    episodes: int
    """How many of the newest have changed."""
    earlier: list[Example]
    later: list[Example]
    fall: float
    """In the episodes' accuracy."""
    words: list[str]
    """What the later images are, such as "darker", where that is plain."""


def find_drift(classifier: "FittedClassifier", episodes: Sequence[PastEpisode]) -> Drift | None:
    """The split of the episodes at which the mean query moves most, in its embedding or its plain
    appearance, if chance cannot explain that. Each scene counts once, from the mean of its class,
    so other shares of classes move nothing."""
    first: dict[str, tuple[int, Example]] = {}
    for number, episode in enumerate(episodes):
        for query in episode.queries:
            first.setdefault(query.file, (number, query))
    seen = list(first.values())
    groups = copy_groups([image for _, image in seen])
    if len(seen := [each for row, each in enumerate(seen) if groups[row] == row]) < 2 * _FEWEST:
        return None
    times, images = torch.tensor([number for number, _ in seen]), [image for _, image in seen]
    guesses = iter(predicted(classifier, [image for image in images if not image.label]))
    _, ways = np.unique([image.label or next(guesses) for image in images], return_inverse=True)
    members = functional.one_hot(torch.from_numpy(ways)).float()
    features = [image.features for image in images]
    vectors = torch.from_numpy(np.array([each.vector for each in features], np.float32))
    appearance = describe(features).float()
    # What was not kept of an image counts as usual, or one such would hide every other's.
    appearance = appearance.where(~appearance.isnan(), appearance.nanmean(dim=0))
    residuals, looks = (
        each - members @ ((members / members.sum(dim=0)).T @ each) for each in (vectors, appearance)
    )
    residuals /= residuals.std(dim=0).clamp_min(1e-6)

    splits = []
    for at in times.unique().tolist():
        early, late = times < at, times >= at
        if min(early.sum(), late.sum()) < _FEWEST:
            continue
        shift = (residuals[late].mean(dim=0) - residuals[early].mean(dim=0)).square().mean()
        chance = 1 / early.sum() + 1 / late.sum()
        words = _plain_differences(looks[early], looks[late])
        if words or shift >= _TIMES_CHANCE * chance + _LEAST_SHIFT:
            splits.append((float(shift / chance), at, words))
    if not splits:
        return None
    _, at, words = max(splits)
    earlier, later = [i for n, i in seen if n < at], [i for n, i in seen if n >= at]
    before, after = (fmean(e.accuracy or 0 for e in s) for s in (episodes[:at], episodes[at:]))
    return Drift(len(episodes) - at, earlier, later, before - after, words)


def _plain_differences(earlier: Tensor, later: Tensor) -> list[str]:
    error = (earlier.var(dim=0) / len(earlier) + later.var(dim=0) / len(later)).sqrt()
    return list(plain_differences(later.mean(dim=0) - earlier.mean(dim=0), error))
