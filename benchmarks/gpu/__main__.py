"""All that needs a real GPU, in parts. Each has a process of its own, so none can stop another.

    python -m benchmarks.gpu [PART ...] [--data DATA] [--runs RUNS] [--seconds 480] [--rehearse]

Without a PART it runs the first four, which need no network, weights, images or service:

    tests     The CUDA tests.
    heads     Each shipped model's head and assessor, against the CPU.
    encoders  The encoders' speed, with random weights of the real shapes.
    training  Short runs of conv4 and resnet12 under baseline, at and act.
    serving   Episodes over HTTP, against the bare encoder. It needs all of Hardshot, DINOv2's
              weights, and `mini-imagenet-subset` in DATA.
    paper     ResNet-12 with MetaOptNet under the recipe `lee2019`, from `cifar-100` in DATA. It
              stops after so many seconds, and goes on from RUNS at the next call.
"""

import argparse
import contextlib
import multiprocessing
import pkgutil
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.gpu.parts import BARE_PARTS, PARTS, PRETEND, Setup, print_part

SECONDS = 480


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.gpu",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", metavar="PART", default=BARE_PARTS)
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--runs", type=Path, default=Path("runs"))
    parser.add_argument("--seconds", type=float, default=SECONDS, help="Of `paper` in one call.")
    parser.add_argument(
        "--rehearse", action="store_true", help="On the tests' pretend device, in tiny sizes."
    )
    given = parser.parse_args()
    if unknown := [name for name in given.parts if name not in PARTS]:
        parser.error(f"There is no part '{unknown[0]}'. Choose from: {', '.join(PARTS)}.")
    device = PRETEND if given.rehearse else "cuda"
    setup = Setup(device, given.rehearse, given.data, given.runs, given.seconds)
    if failed := [name for name in given.parts if not _passes(name, setup)]:
        sys.exit(f"Failed: {', '.join(failed)}.")


def _passes(name: str, setup: Setup) -> bool:
    print(f"== {name}", flush=True)
    started = time.monotonic()
    try:
        with _process(setup.device) as run:
            run(print_part, name, setup)
    except Exception as error:  # Its cause has the traceback of the part's own process.
        print(error.__cause__ or traceback.format_exc(), file=sys.stderr)
        return False
    print(f"That took {time.monotonic() - started:.0f} s.", flush=True)
    return True


@contextlib.contextmanager
def _process(device: str) -> Iterator[Callable[..., object]]:
    """Gives `run(function, *arguments)`, which calls the function in a new process."""
    if device == PRETEND:
        with pkgutil.resolve_name("tests.models.pretend_device:pretend_process")() as run:
            yield run
    else:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            yield lambda *call: pool.submit(*call).result()


if __name__ == "__main__":
    main()
