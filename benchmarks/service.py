"""A service on loopback, and episodes of real images for it."""

import contextlib
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
import psutil

from hardshot_models import open_dataset
from harness.images import zipped
from harness.processes import Deployment, upload


@contextlib.contextmanager
def served(threads: int = 1, **settings: Any) -> Iterator[Deployment]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Deployment(Path(folder), threads=threads, **settings) as deployment,
    ):
        deployment.listen()
        yield deployment


def peak_megabytes(process: psutil.Process) -> int:
    """Since it started. Needs Linux."""
    kibibytes = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
    return round(int(kibibytes) * 1024 / 1e6)


def peak_memory(deployment: Deployment) -> str:
    """Of the API and the evaluating worker."""
    api = psutil.Process(deployment.server.popen.pid)
    worker = next(child for child in api.children() if "evaluate" in child.cmdline())
    return f"API {peak_megabytes(api)} MB, worker {peak_megabytes(worker)} MB"


class Images:
    """Hands out mini-ImageNet's images, each only once, so that none is in a cache."""

    def __init__(self, data: Path) -> None:
        self._classes = iter(open_dataset(data / "mini-imagenet-subset").files.items())

    def episode(self, ways: int, shots: int, queries: int) -> dict[str, bytes]:
        return {
            f"{'support' if n < shots else 'query'}/{name}/{file.name}": file.read_bytes()
            for name, files in (next(self._classes) for _ in range(ways))
            for n, file in enumerate(files[: shots + queries])
        }


def packed(files: dict[str, bytes]) -> bytes:
    return zipped(files, zipfile.ZIP_STORED)


def classify(http: httpx.Client, content: bytes, model: str, **options: Any) -> dict[str, Any]:
    return succeeded(http, upload(http, content, model=model, **options))


def succeeded(http: httpx.Client, response: httpx.Response) -> dict[str, Any]:
    episode: dict[str, Any] = response.raise_for_status().json()
    while episode["status"] in ("queued", "running"):
        episode = http.get(f"/v1/episodes/{episode['id']}", headers={"Prefer": "wait=55"}).json()
    assert episode["status"] == "succeeded", episode["error"]
    return episode
