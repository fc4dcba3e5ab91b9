"""Cross-validation: what a classifier would say of each support image, had it not learned it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from hardshot_models.calibration.assessor import Assessor
from hardshot_models.calibration.cascade import fit_head
from hardshot_models.heads.base import Head
from hardshot_models.task import Task

_FOLDS = 5
_UNTESTED = -1


@dataclass(frozen=True)
class Calibration:
    """One value for each tested image, as in `Calibrated`."""

    logits: Tensor
    unknown: Tensor
    acceptance_score: Tensor
    raw_logits: Tensor

    @property
    def confidence(self) -> Tensor:
        return self.logits.softmax(dim=-1).amax(dim=-1)


class HeldOut:
    """Each class's images take turns in five folds. A class that has only one image is not
    tested. Results are computed on first use.

    Attributes:
        tested: (support,), a mask. Every result has one entry for each of these images.
        truth: Their classes.
    """

    def __init__(
        self,
        task: Task,
        head: Head,
        assessor: Assessor,
        embeddings: Tensor,
        names: Tensor | None = None,
    ) -> None:
        """`embeddings` are the support's, and `names` the classes', as the head sees them."""
        self._head, self._assessor, self._names = head, assessor, names
        self._embeddings, self._labels = embeddings, task.labels
        self._folds = torch.cat(
            [torch.arange(n) % _FOLDS if n > 1 else torch.tensor([_UNTESTED]) for n in task.shots]
        )
        self.tested = self._folds != _UNTESTED
        self.truth = task.labels[self.tested].argmax(dim=1)
        self._calibration: Calibration | None = None

    @cached_property
    @torch.no_grad()
    def logits(self) -> Tensor:
        """(tested, ways), not calibrated."""
        if self._calibration:
            return self._calibration.raw_logits
        embeddings, logits = self._embeddings, torch.zeros_like(self._labels)
        for out in self._masks():
            fitted = self._head.fit(embeddings[None, ~out], self._labels[~out], self._names)
            logits[out] = fitted(embeddings[None, out])[0]
            del fitted
        return logits[self.tested]

    @property
    def calibrated(self) -> Calibration:
        return self.calibrate()

    @torch.no_grad()
    def calibrate(self, before_each_fold: Callable[[], None] = lambda: None) -> Calibration:
        """The calibrated results, which are kept. They cost several times as much as the logits,
        since they need each fold's geometry."""
        if self._calibration:
            return self._calibration
        embeddings, values = self._embeddings, self._labels.new_zeros(2, len(self._labels))
        logits, raw = torch.zeros_like(self._labels), torch.zeros_like(self._labels)
        for out in self._masks():
            before_each_fold()
            fitted = fit_head(self._head, embeddings[None, ~out], self._labels[~out], self._names)
            seen = self._assessor.predict(fitted, embeddings[out])
            logits[out], raw[out] = seen.logits, seen.output.logits[0]
            values[:, out] = torch.stack([seen.unknown, seen.acceptance_score])
            del fitted, seen  # Or two folds' would be held at once, of 300 MB each at the limits.
        unknown, score = values[:, self.tested]
        self._calibration = Calibration(
            logits[self.tested], unknown.bool(), score, raw[self.tested]
        )
        return self._calibration

    @property
    def rows(self) -> list[int]:
        """The tested images' places in the support."""
        return self.tested.nonzero().flatten().tolist()

    @property
    def predicted(self) -> Tensor:
        return self.logits.argmax(dim=1)

    @property
    def right(self) -> Tensor:
        return self.truth == self.predicted

    @property
    def balanced_accuracy(self) -> float | None:
        """The mean recall of the classes that were tested, if any was."""
        recalls = [self.right[self.truth == way].double().mean() for way in self.truth.unique()]
        return float(sum(recalls) / len(recalls)) if recalls else None

    def _masks(self) -> list[Tensor]:
        return [self._folds == fold for fold in self._folds[self.tested].unique()]
