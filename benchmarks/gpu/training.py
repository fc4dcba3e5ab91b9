"""Short runs of the recipe `lee2019` on made-up images, which show the time of a step."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.gpu.parts import Setup
from hardshot_models import get_recipe, open_dataset
from hardshot_models.spec.datasets import ImageDataset
from hardshot_models.training.run import RunOptions, fit, prepare
from harness.images import write_classes

RECIPE = "lee2019"
LEARNER = "metaoptnet"
TINY_RECIPE: dict[str, Any] = {
    "epochs": 1, "steps_per_epoch": 2, "episodes_per_step": 1, "ways": 3, "queries": 2,
    "validation_episodes": 2,
}  # fmt: skip
TINY_IMAGE_SIZE = 16
_SHORT_RECIPE = {"epochs": 1, "steps_per_epoch": 100, "validation_episodes": 200}
_BACKBONES = ("conv4", "resnet12")
_STRATEGIES = ("baseline", "at", "act")
_CLASSES_AND_IMAGES = (100, 30)
_TINY_CLASSES_AND_IMAGES = (20, 4)
_SECONDS_AN_HOUR = 3600


def run(setup: Setup) -> Iterator[str]:
    sizes = _TINY_CLASSES_AND_IMAGES if setup.tiny else _CLASSES_AND_IMAGES
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        dataset = open_dataset(write_classes(folder / "patterns", *sizes))
        for backbone in _BACKBONES:
            for strategy in _STRATEGIES:
                out = folder / f"{backbone}-{strategy}"
                yield f"{backbone}, {strategy}: {_train(dataset, out, backbone, strategy, setup)}"


def _train(dataset: ImageDataset, out: Path, backbone: str, strategy: str, setup: Setup) -> str:
    changes = TINY_RECIPE | {"shots": [1]} if setup.tiny else _SHORT_RECIPE
    size, reached = TINY_IMAGE_SIZE if setup.tiny else None, dict[int, float]()

    def progress(task: str, step: int, _: int) -> None:
        if task == "Training":  # Each step waits for its loss, so the device is never behind.
            reached.setdefault(step, time.perf_counter())

    options = RunOptions(backbone, LEARNER, image_size=size, device=setup.device)
    recipe = get_recipe(RECIPE, strategy=strategy, **changes)
    first, *_, last = fit(prepare([dataset], options, progress), out, recipe).history.epochs
    step = statistics.median(np.diff(list(reached.values())))
    hours = step * get_recipe(RECIPE).steps / _SECONDS_AN_HOUR
    return (
        f"{1000 * step:.0f} ms a step, or {hours:.1f} h for the whole recipe; validation accuracy "
        f"went from {first.validation_accuracy:.0%} to {last.validation_accuracy:.0%} in "
        f"{recipe.steps} steps"
    )
