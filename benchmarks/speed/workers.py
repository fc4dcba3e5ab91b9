"""Two one-core workers against one, through Redis. The API, PostgreSQL, Redis and the clients
share the same two cores."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from benchmarks.service import Images, classify, packed
from benchmarks.speed.line import EasyTask, Line
from benchmarks.timing import seconds
from hardshot.storage.samples import WINDOW_SIZE
from hardshot_models.spec.card import LIGHTER_MODEL
from harness import servers
from harness.processes import Deployment, Process, free_port

EPISODES = 12
CLIENTS = 4
FRAMES = 2 * WINDOW_SIZE


@contextlib.contextmanager
def _scaled_out() -> Iterator[Deployment]:
    with contextlib.ExitStack() as stack:
        folder, port = Path(stack.enter_context(tempfile.TemporaryDirectory())), free_port()
        stack.enter_context(servers.redis(folder, port))
        urls: dict[str, Any] = {
            "database_url": stack.enter_context(servers.PostgreSQL()).new_database(),
            "broker_url": f"redis://127.0.0.1:{port}/0",
        }
        deployment = stack.enter_context(Deployment(folder, **urls))
        deployment.listen("api")
        yield deployment


def _workers(deployment: Deployment, queue: str) -> Iterator[Process]:
    """Start a worker on each of two cores in turn."""
    for core in sorted(os.sched_getaffinity(0))[:2]:
        worker = deployment.start("worker", "--queue", queue)
        os.sched_setaffinity(worker.popen.pid, {core})  # Its child, yet to start, inherits it.
        yield worker


def evaluating(data: Path) -> Iterator[str]:
    images, rates = Images(data), []
    with _scaled_out() as deployment, ThreadPoolExecutor(CLIENTS) as clients:
        http = deployment.http()

        def run(contents: list[bytes]) -> None:
            list(clients.map(lambda content: classify(http, content, LIGHTER_MODEL), contents))

        for _ in _workers(deployment, "evaluate"):
            warm_up, timed = (
                [packed(images.episode(2, 5, 5)) for _ in range(count)] for count in (8, EPISODES)
            )
            run(warm_up)
            rates.append(EPISODES / seconds(run, timed))
    one, two = rates
    yield f"Episodes of 20 images a second: {one:.2f}, with two workers {two:.2f}, {two / one:.2f}×"


def predicting(data: Path) -> Iterator[str]:
    """A lone worker leaves the other core to the rest, whose share of the work bounds the gain."""
    task, rates, workers = EasyTask(data), [], []
    with _scaled_out() as deployment:
        deployment.start("worker", "--queue", "evaluate")
        line = Line.create(deployment.http(), task, "standard")
        for worker in _workers(deployment, "predict"):
            workers.append(psutil.Process(worker.popen.pid))
            worker.wait_for("The encoder runs on")
            line.film(task.frames(WINDOW_SIZE))
            frames, before = task.frames(FRAMES), _cpu_seconds(workers)
            rates.append(FRAMES / seconds(line.film, frames))
            own, total = 1000 * (_cpu_seconds(workers) - before) / FRAMES
            yield (
                f"{len(workers)} predict workers: {rates[-1]:.1f} frames a second. A frame takes "
                f"{own:.0f} ms of their CPU time, of {total:.0f} in all"
            )
    yield f"Two predict workers against one: {rates[1] / rates[0]:.2f}×"


def _cpu_seconds(workers: Sequence[psutil.Process]) -> NDArray[np.float64]:
    """Of these processes, and of this one with all that it has started."""
    everyone = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return np.array([sum(sum(p.cpu_times()[:4]) for p in group) for group in (workers, everyone)])
