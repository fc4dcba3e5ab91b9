"""What a study tests on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from hardshot_models.data.folders import Dataset
from hardshot_models.errors import DataError
from hardshot_models.studies.episode_lists import HeldOut, Twins


@dataclass(frozen=True)
class Trial:
    shots: tuple[int, ...]
    episodes: int
    images_per_class: int


@dataclass(frozen=True)
class Domain:
    """One data set's test images, and its episodes by their shots."""

    dataset: Dataset
    images: HeldOut
    by_shots: Mapping[int, Twins]

    @classmethod
    def drawn(cls, dataset: Dataset, trial: Trial, seed: int) -> Self:
        if len(dataset.split.part("test")) < 2:
            raise DataError(f"{dataset.name} has fewer than two test classes. Give it a split.")
        images = HeldOut.of(dataset, trial.images_per_class)
        by_shots = {n: Twins.draw(images.pool, n, trial.episodes, seed) for n in trial.shots}
        return cls(dataset, images, by_shots)

    @property
    def name(self) -> str:
        return self.dataset.name

    def shapes(self) -> list[str]:
        return [
            f"{len(each)} of {each.shape.ways} ways, {shots} shots, {each.shape.queries[0]} queries"
            for shots, twins in self.by_shots.items()
            for each in [twins.episodes]
        ]
