"""Inspection in a real `hardshot serve` on loopback: its speed, and its cost with many images."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import psutil
import torch
from PIL import Image, ImageChops

from benchmarks.inspection.products import Product, Speed
from benchmarks.service import peak_megabytes, served
from benchmarks.speed.line import CameraFrame, Line, post_zip
from benchmarks.timing import seconds
from harness.images import encode
from harness.processes import Deployment

FRAMES = 100
_WARM_UP = 8
_MOST_SHIFT = 0.08


def speeds(product: Product, efforts: Sequence[str]) -> Iterator[tuple[str, Speed]]:
    """Four cameras send frames, which are stored and monitored within the time."""
    good, rest = product.draw(0, 10)
    frames = _shifted(rest)
    with served(torch.get_num_threads()) as deployment:
        for effort in efforts:
            line = _create(deployment, effort, [file.read_bytes() for file in good], effort)
            yield effort, _film(deployment, line, frames)


def scale(product: Product, counts: Sequence[int] = (10, 1000)) -> Iterator[str]:
    """No product has a thousand good images, so each is shifted by many amounts."""
    good, frames = _shifted(product.good), _shifted(product.good + product.defects)
    with served(torch.get_num_threads()) as deployment:
        for count in counts:
            line = _create(deployment, f"of-{count}", list(itertools.islice(good, count)), "auto")
            first = seconds(line.predict, CameraFrame(next(frames), ""))
            speed = _film(deployment, line, frames)
            used = line.http.get(line.url).json()["result"]["inspection"]["good_images"]
            children = psutil.Process(deployment.server.popen.pid).children()
            worker = next(child for child in children if "predict" in child.cmdline())
            yield (
                f"{count:,} good images, of which {used} set the threshold: {first:.1f} s for the "
                f"first answer, then {speed}. The predict worker's peak is "
                f"{peak_megabytes(worker):,} MB."
            )


def _create(deployment: Deployment, name: str, good: Sequence[bytes], effort: str) -> Line:
    files = {f"good/{number}.jpg": content for number, content in enumerate(good)}
    post_zip(http := deployment.http(), "/v1/classifiers", files, name=name, effort=effort)
    (line := Line(http, name)).settle()
    return line


def _film(deployment: Deployment, line: Line, frames: Iterator[bytes]) -> Speed:
    new = [CameraFrame(content, "") for content in itertools.islice(frames, _WARM_UP + FRAMES)]
    line.film(new[:_WARM_UP])
    api = psutil.Process(deployment.server.popen.pid)
    return Speed.of(lambda: line.film(new[_WARM_UP:]), FRAMES, [api, *api.children()])


def _shifted(files: Sequence[Path]) -> Iterator[bytes]:
    """Endless JPEGs of these images at their own size. No two are alike, so no cache has one."""
    random = np.random.default_rng(len(files))
    for file in itertools.cycle(files):
        with Image.open(file) as image:
            across, down = random.uniform(-_MOST_SHIFT, _MOST_SHIFT, 2) * image.size
            yield encode(ImageChops.offset(image, round(across), round(down)), "JPEG", quality=90)
