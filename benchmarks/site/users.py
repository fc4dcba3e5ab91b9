"""Tasks from the field domains, and the episodes that their users send."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.domains import FOLDS, open_field_domain
from benchmarks.planted_faults import Images
from hardshot_models import Predictor
from hardshot_models.analysis.tasks.diagnosis import History
from hardshot_models.analysis.tasks.replay import PastEpisode, mark
from hardshot_models.encoders.encoder import Encoder
from hardshot_models.encoders.features import Features
from hardshot_models.spec.datasets import shuffle_key
from hardshot_models.task import Example, Source, Task

WAYS = 5
IMAGES = 30
QUERIES = 10
EPISODES = 8
WRONG_SHARE = 0.1
CHANGED_EPISODES = 3
_SLIPS = 0.15
_FAULTS = ("blurrier", "darker")


@dataclass(frozen=True)
class Domain:
    name: str
    predictor: Predictor
    images: Images
    second: Encoder
    """One for all domains, so that it is started once."""
    files: Mapping[str, Sequence[object]]
    """Of up to five classes."""


def open_domains(data: Path, model: str, names: Sequence[str]) -> list[Domain]:
    """`model` may have `{fold}` in it, for the number of the fold that a domain is in. The folds'
    models must have the same encoders."""
    load = functools.cache(lambda name: Predictor.load(name, "cpu"))
    folds = {name: number for number, fold in enumerate(FOLDS) for name in fold}
    predictors = [load(model.format(fold=folds[name])) for name in names]
    images, second = Images(predictors[0].encoder), predictors[0].stages[-1].encoders[-1]
    return [
        Domain(name, predictor, images, second, _some_classes(open_field_domain(data, name).files))
        for name, predictor in zip(names, predictors, strict=True)
    ]


def _some_classes(files: Mapping[str, Sequence[object]]) -> dict[str, Sequence[object]]:
    return {name: files[name][:IMAGES] for name in sorted(files, key=shuffle_key)[:WAYS]}


class User:
    """The owner of one task. As in the service, an episode gets whatever second looks it needs, and
    a diagnosis or a finding has only those that the episodes have left in the cache."""

    def __init__(self, domain: Domain) -> None:
        self.domain, self.fit = domain, domain.predictor.fit
        self._sources: dict[str, Source | None] = {}
        self._looked_at: dict[str, Features] = {}
        self._is_running = False
        self.classes = [[self.image(str(f), c) for f in each] for c, each in domain.files.items()]

    def image(self, file: str, label: str | None, fault: str | None = None) -> Example:
        image = self.domain.images(file, label, fault)
        self._sources[image.file] = image.source
        return replace(image, source=Source(image.file, self._second_look))

    def run(self, episode: PastEpisode) -> float:
        """Returns its accuracy."""
        return fmean(self.marks(episode))

    def marks(self, episode: PastEpisode) -> list[float]:
        """Run it, and return whether each query was classified rightly."""
        self._is_running = True
        marks = mark(self.fit(Task(episode.support)), episode.queries)
        self._is_running = False
        return list(marks.values())

    def _second_look(self, encoder: Encoder, keys: Sequence[str]) -> dict[str, Features]:
        if encoder.stage != "thorough":
            return {}
        for key in keys if self._is_running else ():
            if source := self._sources[key]:
                self._looked_at |= source.embed(self.domain.second, [source.key])
        return {key: self._looked_at[key] for key in keys if key in self._looked_at}


def draw(classes: Sequence[Sequence[Example]], shots: int, rng: np.random.Generator) -> PastEpisode:
    shuffled = [[each[n] for n in rng.permutation(len(each))] for each in classes]
    support = [image for each in shuffled for image in each[:shots]]
    return PastEpisode(support, [i for each in shuffled for i in each[shots : shots + QUERIES]])


def mislabel(
    images: Sequence[Example], share: float, rng: np.random.Generator
) -> dict[str, str | None]:
    """Another class for this share of the images, by file."""
    names = sorted({str(image.label) for image in images})
    chosen = [images[n] for n in rng.permutation(len(images))[: round(share * len(images))]]
    return {i.file: str(rng.choice([name for name in names if name != i.label])) for i in chosen}


def troubled(user: User, trouble: str, rng: np.random.Generator) -> list[PastEpisode]:
    """A task's episodes, with the cause of this kind planted in them."""
    classes = [user.classes[n] for n in rng.permutation(len(user.classes))]
    if trouble == "confusable_classes":  # One class goes by two names.
        twin = [replace(image, label=f"{image.label} 2") for image in classes[0][1::2]]
        classes = [classes[0][::2], twin, *classes[1 : WAYS - 1]]
    episodes = [draw(classes, 1 if trouble == "more_shots" else 5, rng) for _ in range(EPISODES)]
    earlier, later = episodes[:-CHANGED_EPISODES], episodes[-CHANGED_EPISODES:]
    if trouble == "mislabelled_support":
        wrong = mislabel([image for each in classes for image in each], WRONG_SHARE, rng)
        episodes = [each.relabelled(wrong) for each in episodes]
    elif trouble == "label_conflicts":  # The user begins to slip, also on images that they know.
        slips = (mislabel([*each.support, *each.queries], _SLIPS, rng) for each in later)
        episodes = [*earlier, *map(PastEpisode.relabelled, later, slips)]
    elif trouble == "support_query_mismatch":
        fault = _FAULTS[len(user.domain.name) % len(_FAULTS)]
        episodes = list(_with_new_queries(user, classes, fault, rng))
    elif trouble == "new_images":  # Which is no trouble.
        episodes = list(_with_new_queries(user, classes, None, rng))
    return [replace(each, accuracy=user.run(each)) for each in episodes]


def _with_new_queries(
    user: User, classes: Sequence[Sequence[Example]], fault: str | None, rng: np.random.Generator
) -> Iterator[PastEpisode]:
    """The last episodes have new queries, from a camera with this fault. The support has none."""
    changed = [user.image(i.file, i.label, fault) for each in classes for i in each[:QUERIES]]
    for number in range(EPISODES):
        episode = draw([each[QUERIES:] for each in classes], 5, rng)
        yield (
            replace(episode, queries=changed) if number >= EPISODES - CHANGED_EPISODES else episode
        )


def history_of(episodes: Sequence[PastEpisode]) -> History:
    """As the service gathers separate uploads."""
    images: dict[str, Example] = {}
    labels: dict[str, set[str]] = {}
    for episode in reversed(episodes):
        for image in (*episode.support, *episode.queries):
            images.setdefault(image.file, image)
            labels.setdefault(image.file, set()).add(str(image.label))
    conflicts = [(images[file], sorted(each)) for file, each in labels.items() if len(each) > 1]
    return History([i for file, i in images.items() if len(labels[file]) == 1], episodes, conflicts)
