"""Sampling over episode difficulty (Arnold et al., 2021), by importance weights on the loss."""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist

from torch import Tensor

from hardshot_models.spec.history import Difficulty

C = 2.58
WARM_UP_STEPS = 100
_MOMENTUM = 0.9
_LEAST_VARIANCE = 1e-12


def _cut_normal(z: float, centre: float) -> float:
    normal = NormalDist(centre)
    return normal.pdf(z) / (normal.cdf(C) - normal.cdf(-C))


TARGETS: dict[str, Callable[[float, float], float]] = {
    "uniform": lambda z, done: 1 / (2 * C),
    "easy": lambda z, done: (z <= 0) / C,
    "hard": lambda z, done: (z >= 0) / C,
    "curriculum": lambda z, done: _cut_normal(z, centre=C * (2 * done - 1)),
}
"""The density wanted on [−c, c], given the share of the training that is done."""


def weight(strategy: str, loss: float, difficulty: Difficulty, done: float) -> float:
    """w = p / q, for the target p and the proposal q that sampling gives; 1 outside [−c, c]."""
    z = (loss - difficulty.mean) / math.sqrt(difficulty.variance + _LEAST_VARIANCE)
    return TARGETS[strategy](z, done) / _cut_normal(z, 0) if abs(z) <= C else 1.0


def online_weights(
    strategy: str, losses: Sequence[float], difficulty: Difficulty, step: int, done: float
) -> list[float]:
    """Each episode's weight is taken, and then its loss moves the averages in `difficulty`."""
    weights = []
    for loss in losses:
        weights.append(1.0 if step < WARM_UP_STEPS else weight(strategy, loss, difficulty, done))
        difficulty.mean += (1 - _MOMENTUM) * (loss - difficulty.mean)
        difficulty.variance += (1 - _MOMENTUM) * (
            (loss - difficulty.mean) ** 2 - difficulty.variance
        )
    return weights


def weighted_loss(losses: Tensor, weights: Sequence[float]) -> Tensor:
    """Σ w · loss / ESS, where ESS = (Σw)² / Σw²."""
    effective_size = sum(weights) ** 2 / sum(w * w for w in weights) if any(weights) else 1
    return losses @ losses.new_tensor(weights) / effective_size
