"""Measure inspection on real products, beside anomalib's AnomalyDINO.

    python -m benchmarks.inspection DATA [accuracy] [peer] [speed] [scale]

DATA has a folder for each product, with `good` and a folder for each kind of defect. It may have
their outlines in `masks/PRODUCT/KIND`. `peer` and `speed` need `pip install anomalib`.
"""

import argparse
import contextlib
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from benchmarks.inspection import accuracy, service
from benchmarks.inspection.products import products_in
from hardshot_models import Predictor
from hardshot_models.spec.card import DEFAULT_MODEL

PARTS = ("accuracy", "peer", "speed", "scale")


def lines(options: argparse.Namespace) -> Iterator[str]:
    products, parts = list(products_in(options.data)), options.parts or PARTS
    yield f"| | {' | '.join(each.name for each in products)} | Mean |"
    if "accuracy" in parts:
        predictor = Predictor.load(options.model)
        yield from accuracy.measure(predictor, products, options.draws, options.effort)
    if "peer" in parts:
        peer = import_module("benchmarks.inspection.peer")
        yield from peer.accuracy(products, options.draws, options.peer_size)
    timed = next((each for each in products if each.name == options.timed), products[0])
    if "speed" in parts:
        peer = import_module("benchmarks.inspection.peer")
        theirs = peer.speed(timed, options.peer_size, frames=24)
        yield f"AnomalyDINO on {timed.name}, in process: {theirs}"
        for effort, ours in service.speeds(timed, ("auto", "quick")):
            yield f"Hardshot over HTTP, at the effort {effort}: {ours}"
    if "scale" in parts:
        yield from service.scale(timed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--effort", default="auto")
    parser.add_argument("--peer-size", type=int, default=252)
    parser.add_argument(
        "--timed", help="The product for speed and scale. The default is the first."
    )
    options, results = parser.parse_args(), sys.stdout
    with contextlib.redirect_stdout(sys.stderr):  # The processes' logs.
        for line in lines(options):
            print(line, file=results, flush=True)


if __name__ == "__main__":
    main()
