"""A forecast of the precision and the share of predictions that each threshold would accept.

Calibration is right on average over domains, and off in any one. So the true log-odds of being
right are taken to be a line in the calibrated ones, whose offset and slope are uncertain. The
labelled images narrow that down in cross-validation, and the precision is a low quantile.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from hardshot_models.inference.classifier import FittedClassifier
from hardshot_models.inference.examples import Example
from hardshot_models.inference.held_out import HeldOut
from hardshot_models.spec.acceptance import THRESHOLDS, Operating

_OFFSET = (0.0, 0.6)
_SLOPE = (0.9, 0.2)
"""The mean and standard deviation of each, over domains."""
_DEVIATIONS = torch.linspace(-4, 4, 33, dtype=torch.float64)
_QUANTILE = 0.15
_LEAST_DOUBT = 1e-4
_ENOUGH_IN_THE_POOL = 100


@torch.no_grad()
def acceptance_curve(classifier: FittedClassifier, pool: Sequence[Example]) -> list[Operating]:
    """For images like the unlabelled ones of the pool. Thresholds that accept nothing are left
    out. With one image a class and no pool there is nothing to go by, and it is empty."""
    tested = HeldOut.of(classifier)
    seen = classifier._assessor.predict(classifier._head, classifier._version.adapt(pool))
    confidence, unknown = seen.logits.softmax(dim=-1).amax(dim=-1), seen.unknown
    if len(pool) < _ENOUGH_IN_THE_POOL:
        confidence = torch.cat([confidence, tested.confidence])
        unknown = torch.cat([unknown, tested.unknown])
    lines = torch.cartesian_prod(_DEVIATIONS, _DEVIATIONS)
    signed = _log_odds(lines, tested.confidence) * (2 * tested.right - 1)
    posterior = (functional.logsigmoid(signed).sum(dim=1) - lines.square().sum(dim=1) / 2).softmax(
        0
    )

    accepted = ((confidence >= confidence.new_tensor(THRESHOLDS)[:, None]) & ~unknown).double()
    counts = accepted.sum(dim=1)
    precisions, order = (accepted @ _log_odds(lines, confidence).sigmoid().T).sort(dim=1)
    cautious = precisions.gather(1, (posterior[order].cumsum(dim=1) < _QUANTILE).sum(1, True))
    rows = zip(THRESHOLDS, cautious.flatten().tolist(), counts.tolist(), strict=True)
    return [Operating(least, right / n, n / len(confidence)) for least, right, n in rows if n]


def _log_odds(lines: Tensor, confidence: Tensor) -> Tensor:
    """(lines, images), from each line's offset and slope in standard deviations."""
    offset, slope = (
        mean + deviation * lines[:, [n]] for n, (mean, deviation) in enumerate((_OFFSET, _SLOPE))
    )
    log_odds: Tensor = offset + slope * confidence.logit(_LEAST_DOUBT)
    return log_odds
