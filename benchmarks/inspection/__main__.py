"""Measure inspection on real products, beside anomalib's AnomalyDINO.

    python -m benchmarks.inspection DATA [accuracy] [peer] [speed] [scale]

DATA has a folder for each product, with `good` and a folder for each kind of defect. It may have
their outlines in `masks/PRODUCT/KIND`. `peer` and `speed` need `pip install anomalib`.
"""

import argparse
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from benchmarks.inspection import accuracy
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--effort", default="auto")
    parser.add_argument("--peer-size", type=int, default=252)
    for line in lines(parser.parse_args()):
        print(line, flush=True)


if __name__ == "__main__":
    main()
