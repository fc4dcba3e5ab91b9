"""The `quick` stage's rules: which tasks try it, and which of its answers `standard` replaces.

The thresholds were chosen in field domains that were left out of the model that solved them.
"""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from hardshot_models.calibration.assessor import Calibrated

_FEWEST_SHOTS = 3
_SURE = 0.9
_FAMILIAR = 0.3


def worth_trying(shots: Iterable[int]) -> bool:
    """Whether every class has enough images for the support to show that a task is easy."""
    return min(shots, default=0) >= _FEWEST_SHOTS


def doubts(logits: Tensor, novelty: Tensor) -> Tensor:
    """Whether each query goes on, from its calibrated logits (…, ways) and its novelty (…)."""
    return (logits.softmax(dim=-1).amax(dim=-1) < _SURE) | (novelty > _FAMILIAR)


def overruled(quick: Calibrated, rows: list[int], later: Calibrated, ways: list[int]) -> Calibrated:
    """`quick`, with the `later` answers in these rows. `ways` has the place of each of its classes
    among those of `later`. Every query keeps its place in the quick stage's geometry."""
    index = torch.tensor(rows)

    def merged(ours: Tensor, theirs: Tensor, dim: int = 0) -> Tensor:
        return ours.index_copy(dim, index, theirs[..., ways])

    output = replace(
        quick.output,
        logits=merged(quick.output.logits, later.output.logits, 1),
        scores=merged(quick.output.scores, later.output.scores, 1),
        went_on=quick.went_on.index_fill(0, index, True)[None],
    )
    return Calibrated(
        output,
        quick.features,
        merged(quick.logits, later.logits),
        merged(quick.label_sets, later.label_sets),
        quick.novelty.index_copy(0, index, later.novelty),
    )
