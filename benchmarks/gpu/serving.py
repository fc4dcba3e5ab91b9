"""Episodes through a whole service whose workers have the device, against the bare encoder."""

import contextlib
import sys
from collections.abc import Iterator

from benchmarks.gpu.parts import PRETEND, Setup
from benchmarks.speed.serving import against_the_encoder


def run(setup: Setup) -> Iterator[str]:
    device = "cpu" if setup.device == PRETEND else setup.device  # No other process has that one.
    with contextlib.redirect_stdout(sys.stderr):  # The processes' logs.
        lines = list(against_the_encoder(setup.data, device))
    yield from lines
