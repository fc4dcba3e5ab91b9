"""What a study tests on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hardshot_models.data.folders import Dataset
from hardshot_models.data.loading import check_names
from hardshot_models.errors import DataError
from hardshot_models.studies.episode_lists import HeldOut, Twins, read_episodes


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

    @property
    def name(self) -> str:
        return self.dataset.name

    def shapes(self) -> list[str]:
        return [
            f"{len(each)} of {each.shape.ways} ways, {shots} shots, {each.shape.queries[0]} queries"
            for shots, twins in self.by_shots.items()
            for each in [twins.episodes]
        ]


def draw_domains(
    datasets: Sequence[Dataset], trial: Trial, seed: int, replay: Path | None = None
) -> list[Domain]:
    """A list to `replay` gives the first data set's episodes, and the shots of all."""
    check_names(datasets)
    domains: list[Domain] = []
    shots = trial.shots
    for dataset in datasets:
        if len(dataset.split.part("test")) < 2:
            raise DataError(f"{dataset.name} has fewer than two test classes. Give it a split.")
        images = HeldOut.of(dataset, trial.images_per_class)
        if replay and not domains:
            by_shots = read_episodes(replay, images)
            shots = tuple(by_shots)
        else:
            by_shots = {n: Twins.draw(images.pool, n, trial.episodes, seed) for n in shots}
        domains.append(Domain(dataset, images, by_shots))
    return domains
