"""From readings to verdicts: how far an image strays, and how like a labelled defect it does so."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from hardshot_models.encoders.backbones.patches import Grid
from hardshot_models.inspection.patches import Readings, trust_in
from hardshot_models.inspection.thresholds import fenced, spread, strays, threshold

PLAUSIBLE = 0.1
"""The least probability of a class in a label set."""

_NORMAL = 0
_PEAK_SHARE = 0.005
_HOTTEST_IN_A_KIND = 0.8
"""A kind shows more in the hottest patches than in the whole frame."""
_USUAL_BAR = 0.5
_DEFECTS_OF_THE_USUAL_BAR = 3
_HIGHEST_BAR = 0.6
_MOST_LOST_LIKENESS = 0.3
_KIND_TEMPERATURE = 0.1
_SPREADS_A_LOGIT = 0.5
_MOST_LOGIT = 30.0
_LEAST_MARGIN_OF_A_BLANK = math.log(10)
_NEVER = -1e3
_TINY = 1e-9


class Weights(NamedTuple):
    """Within a score, whose main term is the logarithm of its furthest patches' distance."""

    edge: float = 0.7
    """Of the distances at the frame's edge, where good parts stray more too."""
    whole: float = 0.2
    """Of the logarithm of the whole frame's distance."""
    likeness: float = 1.2
    """Of the squared cosines with the two nearest labelled defects. See `Judge._likeness`."""
    margin: float = 0.4
    """See `threshold`."""


USUAL_WEIGHTS = Weights()


def evidence(readings: Readings, grid: Grid, weights: Weights = USUAL_WEIGHTS) -> Tensor:
    """(images,): of a defect of any kind, as a logarithm."""
    rows, columns = grid
    places = functional.pad(torch.ones(rows - 2, columns - 2), [1] * 4, value=weights.edge)
    furthest = (readings.distances * places.flatten()).topk(math.ceil(_PEAK_SHARE * rows * columns))
    peak, shift = furthest.values.mean(dim=1), readings.whole.square().mean(dim=1)
    return (peak + _TINY**2).log() + weights.whole * (shift + _TINY**2).log()


@dataclass(frozen=True)
class Known:
    """The labelled images, as a judge needs them."""

    good: Readings
    """Each by Gaussians that were not fitted to it."""
    fitted: int
    """How many of those, from the first, the Gaussians that read all other images are fitted to."""
    scenes: Tensor
    """A number for each good image, which its near copies share."""
    reviewed: Tensor
    """A mask of the good images that were labelled for being doubtful. They are not typical, so
    they do not set the threshold."""
    checked: Tensor
    """A mask of those that a person has reviewed or confirmed, so that they are beyond doubt."""
    defects: Readings
    defect_scenes: Tensor
    kinds: Sequence[int]
    """The column of each defect's class. The first column is the normal class's, and the last is
    for defects of no known kind."""
    classes: int
    grid: Grid


class Verdicts(NamedTuple):
    margins: Tensor
    """(images,): the logarithm of the anomaly score. An image is flagged above 0."""
    logits: Tensor
    """(images, classes)."""

    @property
    def novelty(self) -> Tensor:
        """(images,): above a half if the likeliest class is the last."""
        return (self.logits[:, -1] - self.logits[:, :-1].amax(dim=1)).sigmoid()


class Judge:
    """Scores readings, and flags those above the threshold for a share of false alarms.

    Attributes:
        typical: A mask of the good images that set the threshold.
        discounted: A mask of those of them that would raise it, if they counted in full.
        suspect: A mask of the good images that may be defective, which includes those.
    """

    def __init__(self, known: Known, false_alarms: float, weights: Weights = USUAL_WEIGHTS) -> None:
        self.known, self._false_alarms, self._weights = known, false_alarms, weights
        good, defects, fitted = known.good, known.defects, known.fitted
        # The errors of a few images' means make any two images seem alike.
        self._trust = trust_in(len(known.scenes[:fitted].unique()))
        self.typical = ~known.reviewed | known.reviewed.all()
        self._of_kind = torch.arange(known.classes)[:, None] == torch.tensor(known.kinds).long()
        self._directions = [
            functional.normalize(x, dim=1).T for x in (defects.hottest, defects.whole)
        ]

        self._good_likeness = self._likeness(good)
        self._good_likeness[1, :fitted] += _lost_likeness(known)
        self._other_defects = known.defect_scenes[:, None] != known.defect_scenes
        self._defect_likeness = self._likeness(defects) * self._other_defects
        self._bars = self._bars_of_kinds()
        self._good_scores = self._scores(good, self._good_likeness)
        self._defect_scores = self._scores(defects, self._defect_likeness)

        typical = self._good_scores[self.typical]
        counted = fenced(typical, known.checked[self.typical])
        self._counted = self._good_scores.masked_scatter(self.typical, counted)
        self._threshold = self._threshold_of(counted, self._defect_scores)
        is_lowered = self._threshold < self._threshold_of(typical, self._defect_scores)
        self.discounted = (self._counted < self._good_scores) & is_lowered
        of_any_kind = evidence(good, known.grid, weights)
        odd = strays(of_any_kind, known.reviewed, known.checked, len(known.scenes.unique()))
        self.suspect = odd | self.discounted
        self._unit = _SPREADS_A_LOGIT * spread(counted)
        self._usual_peak = self._relief(good)[self.typical].amax(dim=1).median()

    @property
    def good_images(self) -> int:
        """How many distinct ones set its threshold."""
        return len(self.known.scenes[self.typical].unique())

    def __call__(self, readings: Readings, blank: Tensor) -> Verdicts:
        """No verdict depends on another image. Those under the mask `blank` are anomalies."""
        likeness = self._likeness(readings)
        margins = self._scores(readings, likeness) - self._threshold
        margins = torch.where(blank, margins.clamp_min(_LEAST_MARGIN_OF_A_BLANK), margins)
        return self._verdicts(margins, likeness * ~blank[:, None])

    def held_out(self) -> Verdicts:
        """For the good images and then the defects, each as if it had not been learned."""
        good, defects = self._good_scores, self._defect_scores
        typical = self._counted[self.typical]
        other_scenes = (self.typical & (self.known.scenes != own) for own in self.known.scenes)
        thresholds = [
            self._threshold_of(self._counted[others], defects) if others.any() else self._threshold
            for others in other_scenes
        ] + [self._threshold_of(typical, defects[others]) for others in self._other_defects]
        scores = torch.cat([good, defects])
        likeness = torch.cat([self._good_likeness, self._defect_likeness], dim=1)
        return self._verdicts(scores - torch.tensor(thresholds, dtype=scores.dtype), likeness)

    def maps(self, readings: Readings) -> Tensor:
        """(images, patches): from 0 for an image's usual patch to 1 for its furthest, or to less
        if that stands out less than good parts' patches do."""
        above = self._relief(readings)
        peak = torch.maximum(above.amax(dim=1, keepdim=True), self._usual_peak)
        return (above / (peak + _TINY)).clamp_min(0).square()

    def _relief(self, readings: Readings) -> Tensor:
        """How far each patch and its neighbours stray beyond the image's mean. A defect that spans
        several patches thus outweighs a speck of dirt, or the frame's edge."""
        cells = readings.distances.float().unflatten(1, (1, *self.known.grid))
        smooth = (
            functional.avg_pool2d(cells, kernel_size=3, stride=1, padding=1).flatten(1).double()
        )
        return smooth - smooth.mean(dim=1, keepdim=True)

    def _threshold_of(self, good: Tensor, defects: Tensor) -> float:
        """From the scores of some good images, and of defects. All of its good images decide the
        rule and the fence, so that holding one out measures the rule that it answers by."""
        return threshold(good, self.good_images, defects, self._false_alarms, self._weights.margin)

    def _likeness(self, readings: Readings) -> Tensor:
        """(2, images, defects): the cosines of their hottest patches, and of their whole frames."""
        if not self.known.kinds:  # ONNX cannot multiply empty matrices.
            return readings.whole.new_zeros(2, len(readings.whole), 0)
        pairs = zip((readings.hottest, readings.whole), self._directions, strict=True)
        return torch.stack([functional.normalize(own, dim=1) @ theirs for own, theirs in pairs])

    def _scores(self, readings: Readings, likeness: Tensor) -> Tensor:
        of_any_kind = evidence(readings, self.known.grid, self._weights)
        if not self.known.kinds:
            return of_any_kind
        first, nearest = likeness.max(dim=2)
        second = (likeness * self._other_defects[nearest]).amax(dim=2)
        best = self._trust * (first.clamp_min(0).square() + second.square())
        return of_any_kind + self._weights.likeness * best.sum(dim=0)

    def _bars_of_kinds(self) -> Tensor:
        """(classes,): how like one of its defects an image must be, to be given a kind's name.

        Some kinds are far more uniform than others. So as a kind gains defects, its bar moves from
        the usual one to their median likeness to the nearest other.
        """
        bars = torch.full((self.known.classes,), _USUAL_BAR, dtype=torch.float64)
        likeness = _in_kind(self._defect_likeness)
        for kind, members in enumerate(self._of_kind):
            if (others := len(self.known.defect_scenes[members].unique()) - 1) > 0:
                own = likeness[members][:, members].amax(dim=1).quantile(0.5)
                bars[kind] = bars[kind].lerp(own, others / (others + _DEFECTS_OF_THE_USUAL_BAR))
        return bars.clamp_max(_HIGHEST_BAR)

    def _verdicts(self, margins: Tensor, likeness: Tensor) -> Verdicts:
        """A flagged image is named after a kind only if that is likelier than all other kinds and
        an unknown one together. Otherwise it is an anomaly."""
        columns = torch.arange(self.known.classes)
        kinds = _NEVER * (columns != columns[-1]).double()
        kinds = kinds.expand(len(margins), -1)
        if self.known.kinds:
            nearest = torch.where(self._of_kind, _in_kind(likeness)[:, None], _NEVER).amax(dim=2)
            own = torch.maximum(kinds, (nearest - self._bars) / _KIND_TEMPERATURE)
            odds = own.exp()
            rivals = (odds.sum(dim=1, keepdim=True) - odds + _TINY).log()
            kinds = torch.where(columns == columns[-1], kinds, own - rivals)
        kinds = kinds - kinds.amax(dim=1, keepdim=True)
        logits = torch.where(columns == _NORMAL, -margins[:, None] / self._unit, kinds)
        return Verdicts(margins, logits.clamp(-_MOST_LOGIT, _MOST_LOGIT))


def _in_kind(likeness: Tensor) -> Tensor:
    """(images, defects): one likeness from the two, by which kinds are told apart."""
    return _HOTTEST_IN_A_KIND * likeness[0] + (1 - _HOTTEST_IN_A_KIND) * likeness[1]


def _lost_likeness(known: Known) -> Tensor:
    """(fitted, defects): how much less like a defect a good image's whole frame seems, because it
    has drawn the mean that the defect is read by towards itself, by one part in n - 1."""
    own, theirs = known.good.whole[: known.fitted].norm(dim=1), known.defects.whole.norm(dim=1)
    lost: Tensor = own[:, None] / (theirs + _TINY) / max(known.fitted - 1, 1)
    return lost.clamp_max(_MOST_LOST_LIKENESS)
