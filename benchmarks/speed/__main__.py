"""Speed, side by side with the peers.

    python -m benchmarks.speed DATA [MEASUREMENT ...]

DATA is the folder that scripts/ship.sh reads, with any phone photo as `photo.jpg`. It needs Linux,
the `bench` and `dev` extras, and `pip install --no-deps qpth`. The peer, the service and its client
are held to the same cores: one, or two, or each in turn.

To measure as on a CPU with only AVX2, set each of OV_CPU_MAX_ISA, ONEDNN_MAX_CPU_ISA and
MKL_ENABLE_INSTRUCTIONS to AVX2, and ATEN_CPU_CAPABILITY to avx2.
"""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import torch

from benchmarks.speed import fairness, fitting, photos, serving, svm, training, workers

# Each with the numbers of cores that it runs on.
MEASUREMENTS: dict[str, tuple[Callable[[Path], Iterable[str]], list[int]]] = {
    "svm": (svm.measure, [1]),
    "encoder": (serving.against_the_encoder, [1, 2]),
    "fairness": (fairness.measure, [1, 2]),
    "fitted": (fitting.fit_once, [1, 2]),
    "growth": (fitting.growth, [1, 2]),
    "photos": (photos.measure, [1, 2]),
    "percentile": (serving.first_percentile, [1, 2]),
    "training": (training.measure, [1, 2]),
    "workers": (workers.measure, [2]),
}


def main(data: str, *names: str) -> None:
    cores, results = sorted(os.sched_getaffinity(0)), sys.stdout
    cpu = torch.cpu.get_capabilities()
    extensions = [name for name in ("avx512_vnni", "avx_vnni", "avx512_bf16") if cpu.get(name)]
    print(cpu["cpu_name"], *extensions, f"used as {torch.backends.cpu.get_cpu_capability()}")
    for name in names or MEASUREMENTS:
        measure, counts = MEASUREMENTS[name]
        for count in (count for count in counts if count <= len(cores)):
            os.sched_setaffinity(0, cores[-count:])
            torch.set_num_threads(count)
            with contextlib.redirect_stdout(sys.stderr):  # The processes' logs.
                for line in measure(Path(data)):
                    print(f"{count}-core: {line}", file=results, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
