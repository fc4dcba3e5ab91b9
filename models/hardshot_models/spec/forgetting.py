"""Forgetting events of the tracked training episodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol, TypeVar

from hardshot_models.spec.history import Epoch

_EXTREMES = 15
_ROUNDING = 1e-4  # Accuracies are stored to four places.


@dataclass(frozen=True)
class Tracked:
    """One episode over the epochs."""

    hardness: float
    """Its last loss on other queries, so that luck with these cannot make it look forgotten."""
    loss: list[float]
    accuracy: list[float]
    local_events: list[int]
    """The epochs j at which acc(j) + α ≤ acc(j − 1)."""
    global_event: bool
    """Whether max acc ≥ final acc + α."""


class _Rated(Protocol):
    @property
    def hardness(self) -> float: ...


Rated = TypeVar("Rated", bound=_Rated)


def extremes(tracked: Sequence[Rated]) -> dict[str, list[Rated]]:
    """The two groups whose forgetting the paper compares."""
    ranked = sorted(tracked, key=lambda episode: episode.hardness)
    return {"hardest": ranked[-_EXTREMES:], "easiest": ranked[:_EXTREMES]}


def forgetting(epochs: Sequence[Epoch], alpha: float) -> list[Tracked]:
    if not epochs:
        return []
    tracked = []
    for episode, hardness in enumerate(epochs[-1].tracked_hardness):
        accuracy = [epoch.tracked_accuracy[episode] for epoch in epochs]
        drops = (before - after for before, after in pairwise(accuracy))
        tracked.append(
            Tracked(
                hardness=hardness,
                loss=[epoch.tracked_loss[episode] for epoch in epochs],
                accuracy=accuracy,
                local_events=[j for j, drop in enumerate(drops, 1) if drop >= alpha - _ROUNDING],
                global_event=max(accuracy) - accuracy[-1] >= alpha - _ROUNDING,
            )
        )
    return tracked
