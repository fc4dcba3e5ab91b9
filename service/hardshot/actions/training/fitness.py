"""Whether a data set can be trained on, and what its size changes."""

from collections.abc import Sequence
from statistics import median

from hardshot.errors import InvalidError, listing
from hardshot.intake.dataset import describe_classes
from hardshot_models.spec.datasets import ImageDataset
from hardshot_models.spec.recipe import Recipe
from hardshot_models.spec.splits import FEWEST_IN_A_PART, PARTS

_TESTED_WAYS = 5
_FEW_TRAINING_CLASSES = 10
_PURPOSES = {"train": "training", "val": "validation", "test": "testing"}


def check_trainable(name: str, tasks: Sequence[ImageDataset]) -> list[str]:
    """Refuse a data set that no recipe could train on. Returns notes on its split."""
    if all(task.by_images for task in tasks):
        return _check_images(name, tasks)
    (dataset,) = tasks
    _check_classes(dataset, shots=1)
    if (count := len(dataset.split.train)) < _FEW_TRAINING_CLASSES:
        return [
            f"It is split by classes, so only {count} are trained on. If users will send these "
            "same classes, a split by images gains far more."
        ]
    return []


def check_fit(
    name: str, tasks: Sequence[ImageDataset], recipe: Recipe, images_per_class: int | None
) -> list[str]:
    """Refuse data that is too small for this recipe. Returns notes on what its size changes."""
    if all(task.by_images for task in tasks):
        notes = _check_images(name, tasks)
    else:
        _check_classes(tasks[0], max(recipe.shots))
        notes = _notes_on_classes(tasks[0], recipe)
    sizes = [len(files) for task in tasks for files in task.part("train").values()]
    if images_per_class and (larger := sum(size > images_per_class for size in sizes)):
        notes.append(
            f"{larger} classes have over {images_per_class} images, and only that many of each are "
            "trained on. To use more, raise the images a class."
        )
    return notes


def _check_images(name: str, tasks: Sequence[ImageDataset]) -> list[str]:
    sizes = {label: len(files) for task in tasks for label, files in task.files.items()}
    if short := [_PURPOSES[part] for part in PARTS if not any(task.part(part) for task in tasks)]:
        raise InvalidError(
            "too_few_images",
            f"{name} has too few images for {' and '.join(short)}. A split by images needs a task "
            f"with two classes that have {FEWEST_IN_A_PART} images in each of its three parts, not "
            f"counting near copies. It has {describe_classes(sizes)}.",
        )
    untested = [label for task in tasks for label in task.files.keys() - task.part("test").keys()]
    if untested:
        return [f"These classes have too few images to be tested: {listing(sorted(untested))}."]
    return []


def _check_classes(dataset: ImageDataset, shots: int) -> None:
    sizes = {label: len(files) for label, files in dataset.files.items()}
    for part in PARTS:
        classes, purpose = dataset.split.part(part), _PURPOSES[part]
        if len(classes) < 2:
            raise InvalidError(
                "too_few_classes",
                f"{dataset.name} has {describe_classes(sizes)}, and {len(classes)} of them for "
                f"{purpose}. A split by classes needs six or more: two each for training, "
                "validation and testing. Split it by images instead.",
            )
        if (usable := sum(sizes[each] > shots for each in classes)) < 2:
            raise InvalidError(
                "too_few_images",
                f"{shots}-shot episodes need classes of at least {shots + 1} images, and "
                f"{dataset.name} has {usable} such for {purpose}, not two: "
                f"{describe_classes({each: sizes[each] for each in classes})}. "
                f"Add images{', or ask for fewer shots' * (shots > 1)}.",
            )


def _notes_on_classes(dataset: ImageDataset, recipe: Recipe) -> list[str]:
    shots, notes = max(recipe.shots), []
    for part in PARTS:
        sizes, purpose = [len(files) for files in dataset.part(part).values()], _PURPOSES[part]
        usable = sum(size > shots for size in sizes)
        if usable < len(sizes):
            notes.append(
                f"{len(sizes) - usable} of the classes for {purpose} have under {shots + 1} "
                f"images, and sit out the {shots}-shot episodes."
            )
        if part != "val" and median(sizes) < shots + 2:
            notes.append(
                f"The classes for {purpose} can spare only one query, so the same queries both "
                "choose the hardest episodes and score them. That makes those look harder."
            )
        if usable < (ways := recipe.ways if part == "train" else _TESTED_WAYS):
            notes.append(
                f"The split is by class, with {usable} for {purpose}, so those episodes have "
                f"{usable} ways and not {ways}."
            )
    return notes
