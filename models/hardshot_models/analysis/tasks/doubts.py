"""Labels that a task's other images contradict.

A label is taken to be wrong with some probability ε, and then to be any other class. What an image
really is comes from its cross-validated logits, with a temperature. Bayes' rule gives each label's
probability of being wrong, over a grid of ε and temperatures. Wrong labels blur the classifier that
judges them, so this is done again without the suspects.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from hardshot_models.analysis.tasks.replay import Fit
from hardshot_models.copies.duplicates import duplicates_among
from hardshot_models.task import Example, Task, copy_groups

if TYPE_CHECKING:
    from hardshot_models.classifier import FittedClassifier

_ERROR_RATES = torch.tensor([0.002, 0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.3]).double()
_PRIOR_OF_A_RATE = -20.0  # Its logarithm falls by this times the rate, as most labels are right.
_SHARPNESSES = torch.logspace(-1, 1.2, 23).double()
_SET_ASIDE = 0.4
_DOUBTFUL = 0.3  # To look at a right label costs less than to keep a wrong one.
_FEWEST_LEFT = 3


@dataclass(frozen=True)
class Suspect:
    image: Example
    suggestion: str
    probability: float


def contradictory_copies(images: Sequence[Example]) -> dict[str, list[str]]:
    """By file, the labels of an image and its duplicates, where those differ."""
    same = duplicates_among([image.features.signature for image in images], copy_groups(images))
    found = {}
    for row in np.flatnonzero(same.sum(axis=1) > 1).tolist():
        labels = {str(images[other].label) for other in np.flatnonzero(same[row]).tolist()}
        if len(labels) > 1:
            found[images[row].file] = sorted(labels)
    return found


def find_suspects(fit: Fit, classifier: "FittedClassifier") -> list[Suspect]:
    """The support images whose labels may well be wrong, surest first."""
    task, held_out = classifier.task, classifier.held_out
    if not (images := [task.averaged[row] for row in held_out.rows]):
        return []
    first = _judge(images, task.ways, held_out.logits)
    sizes, aside = Counter(image.label for image in task.support), {}
    for each in first:
        if each.probability > _SET_ASIDE and sizes[each.image.label] > _FEWEST_LEFT:
            sizes[each.image.label] -= 1
            aside[each.image.file] = each.image
    if aside:
        first = _judge_without(fit, task, list(aside.values()))
    return [each for each in first if each.probability > _DOUBTFUL]


def _judge_without(fit: Fit, task: Task, aside: Sequence[Example]) -> list[Suspect]:
    files = {image.file for image in aside}
    cleaner = fit(Task(image for image in task.averaged if image.file not in files))
    kept = [cleaner.task.support[row] for row in cleaner.held_out.rows]
    logits = [cleaner.held_out.calibrated.logits, cleaner.calibrated(aside).logits]
    return _judge([*kept, *aside], cleaner.task.ways, torch.cat(logits))


def _judge(images: Sequence[Example], ways: Sequence[str], logits: Tensor) -> list[Suspect]:
    """Every image, from the likeliest to be mislabelled."""
    given = torch.tensor([ways.index(str(image.label)) for image in images])
    centred = logits - logits.mean(dim=1, keepdim=True)
    scaled = _SHARPNESSES[:, None, None] * centred / centred.std().clamp_min(1e-9)
    own = scaled.softmax(dim=-1)[:, torch.arange(len(images)), given]
    rates = _ERROR_RATES[:, None, None]
    wrong = rates * (1 - own) / (len(ways) - 1)
    either = wrong + (1 - rates) * own  # (rates, sharpnesses, images)
    evidence = either.log().sum(dim=-1) + _PRIOR_OF_A_RATE * rates[..., 0]
    chances = evidence.flatten().softmax(dim=0) @ (wrong / either).flatten(0, 1)
    others = logits.scatter(1, given[:, None], -torch.inf).argmax(dim=1).tolist()
    judged = map(Suspect, images, (ways[way] for way in others), chances.tolist())
    return sorted(judged, key=lambda each: -each.probability)
