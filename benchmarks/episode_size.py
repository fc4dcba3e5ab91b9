"""How time and memory grow with an episode's size, and how quickly a limit refuses.

    python -m benchmarks.episode_size [MODEL]

Each size gets a new `hardshot serve` on loopback, one thread, and a tiny episode that warms it up.
Then it gets two episodes, of which the first also pays for its shape's reference. The images
are made-up JPEGs of 640 by 480 pixels, in five classes.
"""

import contextlib
import io
import sys
import tempfile
import threading
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from PIL import Image

from hardshot.core.background import in_background
from tests.pictures import encode, pattern, tiny_episode, zipped
from tests.service.processes import ADMIN_KEY, MODEL, Deployment, finished, upload

WAYS = 5


def photos(shots: int, queries: int, seed: int) -> bytes:
    rng, files = np.random.default_rng(seed), {}
    for way in range(WAYS):
        for n in range(shots + queries):
            small = Image.fromarray(rng.integers(256, size=(48, 64, 3), dtype=np.uint8))
            role = "support" if n < shots else "query"
            files[f"{role}/{way}/{n}.jpg"] = encode(small.resize((640, 480)), "JPEG")
    content: bytes = zipped(files, zipfile.ZIP_STORED)
    return content


@contextlib.contextmanager
def service() -> Iterator[Any]:
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stdout(io.StringIO()),
        Deployment(Path(folder)) as deployment,
    ):
        deployment.listen()
        yield deployment


def cost(model: str, shots: int, queries: int) -> str:
    contents = [photos(shots, queries, seed) for seed in (1, 2)]
    peaks, seconds = {"API": 0, "worker": 0}, []
    with service() as deployment:
        http, api = deployment.http(), psutil.Process(deployment.server.popen.pid)
        finished(http, upload(http, photos(1, 1, seed=0), model=model).json()["id"])
        worker = next(child for child in api.children() if "evaluate" in child.cmdline())

        def watch(stop: threading.Event) -> None:
            while not stop.wait(0.02):
                for name, process in (("API", api), ("worker", worker)):
                    peaks[name] = max(peaks[name], process.memory_info().rss)

        with in_background(watch):
            for content in contents:
                started = time.monotonic()
                episode = upload(http, content, model=model).json()
                while episode["status"] in ("queued", "running"):
                    url = f"/v1/episodes/{episode['id']}"
                    episode = http.get(url, headers={"Prefer": "wait=60"}).json()
                seconds.append(time.monotonic() - started)
                assert episode["status"] == "succeeded", episode["error"]
    memory = ", ".join(f"{name} {size / 1e6:.0f} MB" for name, size in peaks.items())
    first, then = seconds
    return f"{WAYS * (shots + queries):5} images: {first:.2f} s, then {then:.2f} s; {memory}"


def largest_page() -> str:
    files = {
        f"{'support' if n < 20 else 'query'}/{way}/{n}.png": pattern(way, n)
        for way in range(100)
        for n in range(70)
    }
    with service() as deployment:
        http = deployment.http()
        episode = finished(http, upload(http, files).json()["id"])
        http.get("/sign-in", params={"key": ADMIN_KEY})
        page = [http.get(f"/episodes/{episode['id']}").raise_for_status() for _ in range(3)][-1]
        held = psutil.Process(deployment.server.popen.pid).memory_info().rss / 1e6
    seconds, size = page.elapsed.total_seconds(), len(page.content) / 1e3
    return f"A page at the limits: {seconds:.2f} s, {size:.0f} kB; API {held:.0f} MB"


def refusals() -> list[str]:
    bomb = {f"support/{n % 2}/{n}.png": bytes(60 * 10**6) for n in range(36)}
    bodies = {
        "2.2 GB in a small zip": zipped(bomb),
        "200,000 files": zipped({f"query/{n}.png": b"" for n in range(200_000)}),
        "5,001 queries": zipped(
            tiny_episode(queries=0) | {f"query/{n}.png": b"" for n in range(5001)}
        ),
        "A PNG of 100 megapixels": zipped(
            tiny_episode() | {"query/a.png": encode(Image.new("1", (10**4, 10**4)))}
        ),
    }
    with service() as deployment:
        answers = {name: upload(deployment.http(), body) for name, body in bodies.items()}
    return [
        f"{n}: {r.json()['code']} in {r.elapsed.total_seconds():.2f} s" for n, r in answers.items()
    ]


def main(model: str = MODEL) -> None:
    for shots, queries in ((5, 15), (50, 150)):
        print(cost(model, shots, queries), flush=True)
    if model == MODEL:
        print(largest_page(), *refusals(), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
