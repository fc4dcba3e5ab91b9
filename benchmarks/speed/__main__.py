"""Speed, side by side with the peers.

    python -m benchmarks.speed DATA [svm encoder photos percentile training workers]

DATA is the folder that training/ship.sh reads, with any phone photo as `photo.jpg`. It needs Linux,
the `bench` and `dev` extras, and `pip install --no-deps qpth`. All but `workers` are held
to one core, together with the service and its client.
"""

import contextlib
import os
import sys
from pathlib import Path

import torch

from . import photos, serving, svm, training, workers

MEASUREMENTS = {
    "svm": svm.measure,
    "encoder": serving.against_the_encoder,
    "photos": photos.measure,
    "percentile": serving.first_percentile,
    "training": training.measure,
    "workers": workers.measure,
}


def main(data: str, *names: str) -> None:
    cores, results = os.sched_getaffinity(0), sys.stdout
    torch.set_num_threads(1)
    for name in names or MEASUREMENTS:
        os.sched_setaffinity(0, cores if name == "workers" else {max(cores)})
        with contextlib.redirect_stdout(sys.stderr):  # The processes' logs.
            for line in MEASUREMENTS[name](Path(data)):
                print(line, file=results, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
