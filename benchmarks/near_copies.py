"""How well near and augmented copies are found, and whether they count once.

    python -m benchmarks.near_copies DATA [--model NAME] [--last-fold] [--draws N]

Each domain gives up to five classes. A burst is eight frames made from one photo, and a still scene
is twenty without any jitter. An augmented support has three photos a class, each with two copies.
Without `--last-fold`, the domains are those on which the constants were chosen: the other folds,
and the production lines under DATA/inspection.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from unittest import mock

import numpy as np
from PIL import Image

from benchmarks.augmentations import AUGMENTATIONS, augmented
from benchmarks.bursts import burst
from benchmarks.domains import FOLDS, open_field_domain
from hardshot_models import Predictor
from hardshot_models.analysis.hardness import reference
from hardshot_models.analysis.monitoring import assess_window
from hardshot_models.analysis.tasks.replay import mark
from hardshot_models.copies.splits import SplitImage, split_images
from hardshot_models.spec.card import DEFAULT_MODEL
from hardshot_models.task import Example, Task, copy_groups, with_augmented

WAYS = 5
PHOTOS = 20
FRAMES = 8
STILL_FRAMES = 20
AUGMENTED_PHOTOS = 3
COPIES = 2
SPLIT_PHOTOS = 8
SIDE = 448
LINES = ("bottle", "circuit-board", "commutator", "cookie", "magnetic-tile")


def opened(photo: Example) -> Image.Image:
    with Image.open(photo.file) as image:
        image.thumbnail((SIDE, SIDE))
        return image.convert("RGB")


def leak(images: list[Example]) -> float:
    """The percentage of the photos with copies whose images a split puts in several parts. Copies
    have the `file` of their photo."""
    unsplit, parts = [], defaultdict(list)
    for each in (shuffled := sorted(images, key=lambda each: each.content)):
        unsplit.append(SplitImage(each.label, each.features.signature._replace(vector=None)))
    for each, part in zip(shuffled, split_images(unsplit), strict=True):
        parts[each.file].append(part)
    return 100 * fmean(len(set(each)) > 1 for each in parts.values() if len(each) > 1)


def measure_augmented(
    predictor: Predictor, classes: list[list[Example]], rng: np.random.Generator
) -> Iterator[tuple[str, float]]:
    """The rises are over the originals alone, on fresh photos."""
    originals = [photo for each in classes for photo in each[:AUGMENTED_PHOTOS]]
    others = [photo for each in classes for photo in each[AUGMENTED_PHOTOS:SPLIT_PHOTOS]]
    fresh = [photo for each in classes for photo in each[AUGMENTED_PHOTOS:]]

    def figures(support: list[Example]) -> np.ndarray:
        classifier = predictor.fit(Task(support))
        forecast = classifier.assessment([]).forecast.accuracy
        return np.array([forecast, fmean(mark(classifier, fresh).values())])

    usual = figures(originals)
    for change in AUGMENTATIONS:
        support = originals + predictor.examples(
            (augmented(opened(photo), change, rng), photo.file, photo.label)
            for photo in originals * COPIES
        )
        forecast, accuracy = 100 * (figures(support) - usual)
        yield f"{change.__name__}: the forecast rises by", forecast
        yield f"{change.__name__}: the accuracy rises by", accuracy
        yield f"{change.__name__}: photos in several parts of a split", leak(support + others)


def measure(
    predictor: Predictor, files: dict[str, list[Path]], draws: int
) -> Iterator[tuple[str, float]]:
    """Named figures, in percent or points."""
    rng = np.random.default_rng(0)

    def frames(photo: Example, count: int, shake: float) -> list[Example]:
        made = burst(opened(photo), count, rng, shake)
        return predictor.examples((file, photo.file, photo.label) for file in made)

    classes = [
        predictor.examples((path, "", name) for path in paths[:PHOTOS])
        for name, paths in list(files.items())[-WAYS:]
    ]
    photos = [photo for each in classes for photo in each]
    groups = with_augmented(photos, copy_groups(photos))
    yield "photos taken for copies", 100 * (1 - len(set(groups)) / len(photos))
    others = (photos[first].label != each.label for first, each in zip(groups, photos, strict=True))
    yield "photos taken for copies of another class's", 100 * fmean(others)

    fresh = [photo for each in classes for photo in each[PHOTOS // 2 :]]
    unsplit = [photo for each in classes for photo in each[draws:SPLIT_PHOTOS]]
    for draw in range(draws):
        bursts = [frames(each[draw], FRAMES, 1) for each in classes]
        unsplit += [frame for each in bursts for frame in each]
        whole = predictor.fit(Task(frame for each in bursts for frame in each))
        single = predictor.fit(Task(each[0] for each in bursts))
        yield "bursts left in several groups", 100 * fmean(n > 1 for n in whole.task.shots)
        for name, queries in (("without queries", []), ("with queries", fresh)):
            one, other = (each.assessment(queries).forecast.accuracy for each in (whole, single))
            yield f"a burst's forecast from one frame's, {name}", 100 * abs(one - other)

        scenes = [frames(each[-1 - draw], STILL_FRAMES, 0) for each in classes]
        for shots in (1, 3, PHOTOS // 2):
            classifier = predictor.fit(Task(photo for each in classes for photo in each[:shots]))
            usual = [classifier.assessment(fresh).forecast.accuracy]
            windows = (assess_window(classifier, scene, "cifar-fs", usual) for scene in scenes)
            yield (
                f"still scenes alerted at {shots} shots",
                100 * fmean(bool(w.alerts) for w in windows),
            )

    yield "bursts in several parts of a split", leak(unsplit)
    yield from measure_augmented(predictor, classes, rng)


def domains(data: Path, *, last_fold: bool) -> Iterator[tuple[str, dict[str, list[Path]]]]:
    for name in FOLDS[-1] if last_fold else (name for fold in FOLDS[:-1] for name in fold):
        files = open_field_domain(data, name).part("test")
        yield name, {label: [Path(str(file)) for file in each] for label, each in files.items()}
    for name in () if last_fold else LINES:
        folders = sorted((data / "inspection" / name).iterdir())
        yield name, {folder.name: sorted(folder.iterdir()) for folder in folders}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--last-fold", action="store_true")
    parser.add_argument("--draws", type=int, default=3, help="Bursts and scenes of each class.")
    given, table = parser.parse_args(), dict[str, dict[str, list[float]]]()
    predictor = Predictor.load(given.model, "cpu")
    for domain, files in domains(given.data, last_fold=given.last_fold):
        for name, value in measure(predictor, files, given.draws):
            table.setdefault(name, {}).setdefault(domain, []).append(value)
    for name, trials in table.items():
        values = {domain: fmean(each) for domain, each in trials.items()}
        worst = sorted(values, key=values.__getitem__, reverse=True)[:4]
        listed = ", ".join(f"{domain} {values[domain]:.0f}" for domain in worst)
        print(f"{name}: {fmean(values.values()):.1f}; most in {listed}")


if __name__ == "__main__":
    with mock.patch.object(reference, "REFERENCE_EPISODES", 1):  # Nothing reads a percentile.
        main()
