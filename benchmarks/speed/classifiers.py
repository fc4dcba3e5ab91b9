"""A classifier in a real `hardshot serve` on loopback: how quickly it answers and learns."""

import itertools
import statistics
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np

from benchmarks.service import Images
from benchmarks.speed.bare import bare_seconds
from benchmarks.speed.line import (
    CAMERAS,
    WAIT,
    CameraFrame,
    EasyTask,
    Line,
    post_zip,
    served_line,
)
from benchmarks.speed.processes import cpu_seconds, spent_on_each
from benchmarks.timing import seconds
from hardshot.storage.samples import WINDOW_SIZE
from harness.images import class_files
from harness.processes import MODEL, until

FRAMES = 3 * WINDOW_SIZE
SINGLE_FRAMES = 30
LABELS = 8
MANY_LABELS = 1990  # Room is left for those that are timed.
SECONDS_UNTIL_ASSESSING = 2
RESTARTS = 2


def cameras(data: Path) -> Iterator[str]:
    """Stored predictions, with their monitoring. Each effort has its own service and the same
    frames. The first window is not timed, since the accuracy is estimated ten times in it."""
    for effort in ("auto", "standard"):
        task = EasyTask(data)
        with served_line(data, effort) as (_, line):
            line.film(task.frames(WINDOW_SIZE))
            yield f"{CAMERAS} cameras, effort {effort}: {_filmed(line, task.frames(FRAMES))}"
            alone = [seconds(line.predict, frame) for frame in task.frames(SINGLE_FRAMES)]
            yield f"One camera, effort {effort}: {_spread(alone)}"


def _filmed(line: Line, frames: list[CameraFrame]) -> str:
    answers = list[dict[str, str]]()
    bare_seconds()
    before = cpu_seconds()
    taken = seconds(lambda: answers.extend(line.film(frames)))
    spent, bare = spent_on_each(before, len(frames)), bare_seconds()
    assert len({answer["id"] for answer in answers}) == len(frames)
    right = statistics.mean(a["label"] == f.label for a, f in zip(answers, frames, strict=True))
    rate, stages = len(frames) / taken, dict(Counter(answer["stage"] for answer in answers))
    return (
        f"{rate:.1f} frames a second, bare {1 / bare:.1f}, {rate * bare:.2f}× as fast; "
        f"{right:.1%} right, stages {stages}; {spent}"
    )


def label(data: Path) -> Iterator[str]:
    """From sending a label until the version that has learned it has answered a new frame."""
    task = EasyTask(data)
    with served_line(data) as (_, line):
        yield f"From a label to the next answer: {_labelled(line, task, LABELS)}"


def label_of_many(data: Path) -> Iterator[str]:
    """The same near the limit. It takes minutes, since each version is assessed before the next
    label is sent. A last label does not wait for that."""
    task = EasyTask(data, MANY_LABELS)
    with served_line(data, "standard", MANY_LABELS) as (_, line):
        yield f"The same with {MANY_LABELS:,} labels: {_labelled(line, task, LABELS // 2)}"
        time.sleep(SECONDS_UNTIL_ASSESSING)
        taken = _label_to_answer(line, task, settled=False)
    yield f"The same while the last version is being assessed: {taken:.1f} s"


def _labelled(line: Line, task: EasyTask, count: int) -> str:
    _label_to_answer(line, task)  # The evaluate worker loads the model, and fits afresh.
    bare_seconds()
    times = [_label_to_answer(line, task) for _ in range(count)]
    line.settle()  # Or the last version's assessment would slow the peer.
    taken, bare = statistics.median(times), bare_seconds()
    return (
        f"{1000 * taken:,.0f} ms, or {taken / bare:.1f} bare images of {1000 * bare:.0f} ms; "
        f"the slowest of {count}, {1000 * max(times):,.0f} ms"
    )


def _label_to_answer(line: Line, task: EasyTask, *, settled: bool = True) -> float:
    labelled, following = task.frames(2)
    url = f"{line.url}/samples/{line.predict(labelled)['id']}/label"
    if settled:
        line.settle()
    started = time.perf_counter()
    stored = line.http.put(url, json={"label": labelled.label}, headers=WAIT).raise_for_status()
    assert line.predict(following)["version"] == stored.json()["learned_in"]
    return time.perf_counter() - started


def restart(data: Path) -> Iterator[str]:
    """From starting `hardshot serve` to the first answer for a camera that keeps asking."""
    task, times = EasyTask(data), []
    with served_line(data) as (deployment, line):
        for frame in task.frames(RESTARTS):
            deployment.server.stop()
            started = time.perf_counter()
            deployment.listen()
            line.http = deployment.http()
            line.predict(frame)
            times.append(time.perf_counter() - started)
    taken, bare = statistics.median(times), bare_seconds()
    yield f"From a restart to the first answer: {taken:.1f} s, or {taken / bare:.0f} bare images"


def export(data: Path) -> Iterator[str]:
    """Whether an export holds up learning."""
    task, times = EasyTask(data), []
    with served_line(data) as (deployment, line), ThreadPoolExecutor(1) as beside:
        _label_to_answer(line, task)
        started = time.perf_counter()
        exported = beside.submit(deployment.http().get, f"{line.url}/export")
        while not exported.done():
            time.sleep(1)
            times.append(_label_to_answer(line, task, settled=False))
        exported.result().raise_for_status()
        taken = time.perf_counter() - started
    yield f"From a label to the next answer, during an export of {taken:.0f} s: {_spread(times)}"


def busy(data: Path) -> Iterator[str]:
    """Whether jobs hold up predictions."""
    task = EasyTask(data)
    with served_line(data) as (_, line):
        http = line.http
        job, images = _start_training(http), Images(data).episode(20, 0, 50).values()
        loose = dict(zip(map("{}.jpg".format, itertools.count()), images, strict=False))
        batch = post_zip(http, f"{line.url}/samples", loose).headers["location"]
        until(lambda: http.get(batch).json()["progress"]["done"])
        times = [seconds(line.predict, frame) for frame in task.frames(SINGLE_FRAMES)]
        assert [http.get(url).json()["status"] for url in (batch, job)].count("succeeded") == 0
    yield f"One camera, while a batch of 1,000 and a training job run: {_spread(times)}"


def _start_training(http: httpx.Client) -> str:
    post_zip(http, "/v1/admin/datasets", class_files(20, 12), name="patterns")
    wanted = {"name": "busy", "dataset": "patterns", "base_model": MODEL, "epochs": 100}
    job = http.post("/v1/admin/training-jobs", json=wanted).raise_for_status().json()
    url = f"/v1/admin/training-jobs/{job['id']}"
    until(lambda: http.get(url).json()["progress"]["step"], seconds=600, pause=0.5)
    return url


def _spread(times: Iterable[float]) -> str:
    milliseconds = [1000 * each for each in times]
    median, most = statistics.median(milliseconds), np.percentile(milliseconds, 95)
    return f"median {median:,.0f} ms, 95th percentile {most:,.0f} ms"
