"""All that needs a real GPU, in parts of under ten minutes. Run it again until it says "Done".

    python -m benchmarks.gpu DATA RUNS [--seconds 480]

The parts are the CUDA tests, serving against the bare encoder, and then ResNet-12 with MetaOptNet
on CIFAR-FS under the recipe `lee2019`, for one shot and for five. DATA needs `cifar-100` and
`mini-imagenet-subset`. RUNS keeps the results and the checkpoints between calls.
"""

import argparse
import contextlib
import functools
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from benchmarks.speed.serving import against_the_encoder
from hardshot_models import ModelsError, get_recipe, open_dataset, train
from hardshot_models.devices import choose_device
from hardshot_models.evaluation.accuracy import SHOTS
from hardshot_models.spec.files import write_atomically

ROOT = Path(__file__).parent.parent
SECONDS = 480


class _OutOfTimeError(Exception):
    """Training goes on from its last checkpoint at the next call."""


def run_tests() -> str:
    files = ["tests/models/test_cuda.py", "tests/models/test_devices.py"]
    command = [sys.executable, "-m", "pytest", "-q", "-n", "4", *files, "-k", "cuda"]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    summary = output.stdout.strip().splitlines()[-1]
    if output.returncode or "passed" not in summary:
        sys.exit(output.stdout)
    return summary


def serve(data: Path) -> str:
    with contextlib.redirect_stdout(sys.stderr):  # The processes' logs.
        return "\n".join(against_the_encoder(data, "cuda"))


def train_resnet(
    data: Path,
    out: Path,
    shots: int,
    seconds: float,
    recipe: Mapping[str, Any] = {},
    **options: Any,
) -> str:
    """`recipe` changes the recipe, and `options` are those of `train`."""
    deadline = time.monotonic() + seconds

    def progress(task: str, done: int, total: int) -> None:
        if task == "Training" and done < total and time.monotonic() > deadline:
            raise _OutOfTimeError(f"at step {done:,} of {total:,}")

    card = train(
        [open_dataset(data / "cifar-100")],
        out,
        get_recipe("lee2019", shots=[shots], **recipe),
        backbone="resnet12",
        learner="metaoptnet",
        progress=progress,
        **options,
    )
    (metrics,) = (each for each in card.report[card.default_benchmark] if each.shots == shots)
    return (
        f"{metrics.accuracy:.1%} ± {metrics.interval:.1%}, and {metrics.hardest_30:.1%} on the "
        f"hardest 30, after {card.training[-1].images_seen:,} images on {card.training[-1].device}"
    )


def run_next_part(parts: Mapping[str, Callable[[], str]], runs: Path) -> str:
    """Run the first part that has no result in `runs`. Returns the results so far."""
    results, state = {name: runs / f"{name}.txt" for name in parts}, "Done."
    if left := [name for name in parts if not results[name].exists()]:
        try:
            write_atomically(results[left[0]], parts[left[0]]().encode())
            state = "Run it again." if left[1:] else state
        except _OutOfTimeError as error:
            state = f"Stopped {left[0]} {error}. Run it again."
    done = (f"{name}: {path.read_text()}" for name, path in results.items() if path.exists())
    return "\n".join([*done, state])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--seconds", type=float, default=SECONDS, help="Of training in one call.")
    given = parser.parse_args()
    try:
        print(torch.cuda.get_device_name(choose_device("cuda")))
    except ModelsError as error:
        sys.exit(str(error))
    parts: dict[str, Callable[[], str]] = {"tests": run_tests, "serving": lambda: serve(given.data)}
    for shots in SHOTS:
        name = f"resnet12-{shots}-shot"
        parts[name] = functools.partial(
            train_resnet, given.data, given.runs / name, shots, given.seconds, device="cuda"
        )
    print(run_next_part(parts, given.runs))


if __name__ == "__main__":
    main()
