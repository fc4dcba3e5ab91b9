"""Speed, side by side with the peers.

    python -m benchmarks.speed DATA [PART...]

The parts are those of `MEASUREMENTS`, and the default is all of them. DATA is the folder that
scripts/ship.sh reads. It needs Linux, and the `bench` and `dev` extras. The peer, the service and
its client are held to the same two cores.

To measure as on a CPU with only AVX2, set each of OV_CPU_MAX_ISA, ONEDNN_MAX_CPU_ISA and
MKL_ENABLE_INSTRUCTIONS to AVX2, and ATEN_CPU_CAPABILITY to avx2.
"""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import torch

from benchmarks.speed import classifiers, effort, photos, retraining, serving, training, workers

CORES = 2
MEASUREMENTS: dict[str, Callable[[Path], Iterable[str]]] = {
    "cameras": classifiers.cameras,
    "label": classifiers.label,
    "label-2000": classifiers.label_of_many,
    "restart": classifiers.restart,
    "export": classifiers.export,
    "busy": classifiers.busy,
    "episodes": serving.easy_episodes,
    "encoder": serving.against_the_encoder,
    "effort": effort.measure,
    "photos": photos.measure,
    "retraining": retraining.of_the_lighter_model,
    "retraining-default": retraining.of_the_default_model,
    "training": training.measure,
    "evaluate-workers": workers.evaluating,
    "predict-workers": workers.predicting,
}


def main(data: str, *names: str) -> None:
    if unknown := set(names) - MEASUREMENTS.keys():
        sys.exit(f"There is no part '{unknown.pop()}'. Choose from: {', '.join(MEASUREMENTS)}.")
    cores, results = sorted(os.sched_getaffinity(0))[-CORES:], sys.stdout
    os.sched_setaffinity(0, cores)
    torch.set_num_threads(len(cores))
    cpu = torch.cpu.get_capabilities()
    extensions = [name for name in ("avx512_vnni", "avx_vnni", "avx512_bf16") if cpu.get(name)]
    used_as = torch.backends.cpu.get_cpu_capability()
    print(f"{len(cores)} cores of", cpu["cpu_name"], *extensions, f"used as {used_as}")
    with contextlib.redirect_stdout(sys.stderr):  # The processes' logs.
        for name in names or MEASUREMENTS:
            for line in MEASUREMENTS[name](Path(data)):
                print(line, file=results, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
