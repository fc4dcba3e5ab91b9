"""A classifier of 120 labels on an easy task, and the cameras that send it frames."""

import contextlib
import functools
import io
import itertools
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, Self

import httpx
import numpy as np
import torch
from PIL import Image

from benchmarks.domains import open_field_domain
from benchmarks.service import packed, served
from hardshot_models.spec.card import DEFAULT_MODEL
from harness.images import encode
from harness.processes import Deployment, until

EASY_DOMAIN = "grocery-produce"
WAYS = 6
FEW_LABELS = 120
CAMERAS = 4
WAIT = {"Prefer": "wait=55"}
_MOST_CUT = 0.08
_LARGE_WAYS = 10


class CameraFrame(NamedTuple):
    content: bytes
    label: str


class EasyTask:
    """Each frame is another slight crop of an image that is not in the support, so no cache has
    it."""

    def __init__(self, data: Path, labels: int = FEW_LABELS) -> None:
        """No field domain has images enough for more labels, so those are of CIFAR-100."""
        if labels == FEW_LABELS:
            classes = list(open_field_domain(data, EASY_DOMAIN).part("test").items())[:WAYS]
        else:
            folders = sorted((data / "cifar-100").glob("*/"))[:_LARGE_WAYS]
            classes = [(each.name, tuple(sorted(each.iterdir()))) for each in folders]
        shots = labels // len(classes)
        self.support = {
            f"support/{name}/{file.name}": file.read_bytes()
            for name, files in classes
            for file in files[:shots]
        }
        others = [(file.read_bytes(), name) for name, files in classes for file in files[shots:]]
        self._rng = np.random.default_rng(0)
        self._others = itertools.cycle([others[n] for n in self._rng.permutation(len(others))])

    def frames(self, count: int) -> list[CameraFrame]:
        return [
            CameraFrame(self._cropped(content), label)
            for content, label in itertools.islice(self._others, count)
        ]

    def _cropped(self, content: bytes) -> bytes:
        image = Image.open(io.BytesIO(content)).convert("RGB")
        left, top, right, bottom = self._rng.uniform(0, _MOST_CUT, 4) * (image.size * 2)
        box = (left, top, image.width - right, image.height - bottom)
        return bytes(encode(image.resize(image.size, box=box), "JPEG", quality=90))


class Line:
    """A classifier of the default model, which is named after its effort."""

    def __init__(self, http: httpx.Client, effort: str) -> None:
        self.http, self.url = http, f"/v1/classifiers/{effort}"

    @classmethod
    def create(cls, http: httpx.Client, task: EasyTask, effort: str) -> Self:
        options = {"name": effort, "model": DEFAULT_MODEL, "effort": effort}
        post_zip(http, "/v1/classifiers", task.support, **options)
        (line := cls(http, effort)).settle()
        return line

    def settle(self) -> None:
        """Wait until its job has nothing left to do."""

        def has_ended() -> bool:
            state = self.http.get(self.url, headers=WAIT).json()
            assert state["status"] != "failed", state["error"]
            return bool(state["status"] == "succeeded")

        until(has_ended, seconds=3600)

    def predict(self, frame: CameraFrame) -> Any:
        answer = self.http.post(f"{self.url}/predict", content=frame.content)
        return answer.raise_for_status().json()

    def film(self, frames: Sequence[CameraFrame]) -> list[Any]:
        """Each camera sends its next frame once it has an answer. This returns when the frames have
        also been monitored."""
        with ThreadPoolExecutor(CAMERAS) as cameras:
            answers = list(cameras.map(self.predict, frames))
        self.settle()
        return answers


@contextlib.contextmanager
def served_line(
    data: Path, effort: str = "auto", labels: int = FEW_LABELS
) -> Iterator[tuple[Deployment, Line]]:
    """A new service that has such a classifier, and has loaded it."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(_data_folder(data, effort, labels).name, folder, dirs_exist_ok=True)
        with served(torch.get_num_threads(), data_dir=folder) as deployment:
            deployment.server.wait_for("computes on the")
            deployment.server.wait_for("The encoder runs on")
            yield deployment, Line(deployment.http(), effort)


@functools.cache
def _data_folder(data: Path, effort: str, labels: int) -> tempfile.TemporaryDirectory[str]:
    """Made once for all parts, since a classifier's first assessment takes longer than most."""
    folder = tempfile.TemporaryDirectory()
    with served(torch.get_num_threads(), data_dir=folder.name) as deployment:
        Line.create(deployment.http(), EasyTask(data, labels), effort)
        deployment.server.stop()
    return folder


def post_zip(
    http: httpx.Client, url: str, files: dict[str, bytes], **params: str
) -> httpx.Response:
    headers, content = {"Content-Type": "application/zip"}, io.BytesIO(packed(files))
    return http.post(url, params=params, headers=headers, content=content).raise_for_status()
