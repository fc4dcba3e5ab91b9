"""ResNet-12 with MetaOptNet on CIFAR-FS under the whole recipe `lee2019`, at one shot and five."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.gpu.parts import Setup
from benchmarks.gpu.training import LEARNER, RECIPE, TINY_IMAGE_SIZE, TINY_RECIPE
from hardshot_models import get_recipe, open_dataset, train
from hardshot_models.evaluation.accuracy import SHOTS
from hardshot_models.spec.card import CARD_FILE, read_card

_TINY_OPTIONS: dict[str, Any] = {
    "image_size": TINY_IMAGE_SIZE, "images_per_class": 8, "simulated_episodes": 1,
}  # fmt: skip


class _OutOfTimeError(Exception):
    """Training goes on from its last checkpoint at the next call."""


def run(setup: Setup) -> Iterator[str]:
    deadline = time.monotonic() + setup.seconds
    for shots in SHOTS:
        out = setup.runs / f"resnet12-{shots}-shot"
        try:
            if not (out / CARD_FILE).exists():
                _train(setup, out, shots, deadline)
        except _OutOfTimeError as error:
            yield f"{out.name}: stopped {error}. Run it again."
            return
        card = read_card(out)
        (metrics,) = (each for each in card.report[card.default_benchmark] if each.shots == shots)
        yield (
            f"{out.name}: {metrics.accuracy:.1%} ± {metrics.interval:.1%}, and "
            f"{metrics.hardest_30:.1%} on the hardest 30, after "
            f"{card.training[-1].images_seen:,} images on {card.training[-1].device}"
        )


def _train(setup: Setup, out: Path, shots: int, deadline: float) -> None:
    def progress(task: str, done: int, total: int) -> None:
        if task == "Training" and done < total and time.monotonic() > deadline:
            raise _OutOfTimeError(f"at step {done:,} of {total:,}")

    train(
        [open_dataset(setup.data / "cifar-100")],
        out,
        get_recipe(RECIPE, shots=[shots], **TINY_RECIPE if setup.tiny else {}),
        backbone="resnet12",
        learner=LEARNER,
        device=setup.device,
        progress=progress,
        **_TINY_OPTIONS if setup.tiny else {},
    )
