"""What a classifier would say of its own labelled images, had it been fitted without them."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from hardshot_models.assessment.features import FittedHead
from hardshot_models.inference.classifier import FittedClassifier

_FOLDS = 5
_ENOUGH_TESTED = 200
"""Further folds are left out once so many images have been tested."""


@dataclass(frozen=True)
class HeldOut:
    """One entry for each tested image. A class's only image is never tested."""

    truth: Tensor
    predicted: Tensor
    confidence: Tensor
    unknown: Tensor

    @property
    def right(self) -> Tensor:
        return self.truth == self.predicted

    @classmethod
    @torch.no_grad()
    def of(cls, classifier: FittedClassifier) -> Self:
        embeddings, labels = classifier._embeddings, classifier._head.geometry.labels
        truth, places = labels.argmax(dim=1), (labels.cumsum(dim=0) * labels).sum(dim=1).long() - 1
        folds = (places % _FOLDS).masked_fill(~classifier._head.geometry.multi_shot, -1)
        parts = [(truth[:0], truth[:0], labels[:0, 0], labels[:0, 0] > 0)]
        for fold in range(int(folds.max()) + 1):
            if sum(len(part[0]) for part in parts) >= _ENOUGH_TESTED:
                break
            out = folds == fold
            head = FittedHead.of(classifier._version.head, embeddings[None, ~out], labels[~out])
            seen = classifier._assessor.predict(head, embeddings[out])
            confidence, predicted = seen.logits.softmax(dim=-1).max(dim=-1)
            parts.append((truth[out], predicted, confidence, seen.unknown))
        return cls(*map(torch.cat, zip(*parts, strict=True)))
