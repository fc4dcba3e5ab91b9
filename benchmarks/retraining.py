"""How long a default retraining job takes once its embeddings are kept, and what it gains.

    python -m benchmarks.retraining DATASET

DATASET is one that the service of `hardshot admin` has, and has trained on once before. The job
starts from the default model, as the dashboard's form would, and leaves a version of `timed`.
"""

import sys
import time

from hardshot.cli.training_report import print_job
from hardshot.client import Client
from hardshot_models.spec.card import DEFAULT_MODEL


def main(dataset: str) -> None:
    began: dict[str, float] = {}

    def note(task: str, done: int, total: int) -> None:
        began.setdefault(task, time.monotonic() - started)

    with Client() as client:
        started = time.monotonic()
        job = client.start_training("timed", dataset, base_model=DEFAULT_MODEL, strategy="act")
        job = client.wait_training(job.id, progress=note)
        note("The end", 0, 0)
    print_job(job)
    for task, seconds in began.items():
        print(f"{seconds:5.0f} s  {task}")


if __name__ == "__main__":
    main(sys.argv[1])
