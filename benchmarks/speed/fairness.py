"""A 12-image episode while a 1,000-image one runs, against the same alone, with one worker."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.service import Images, classify, packed, served
from benchmarks.timing import seconds
from hardshot_models.spec.card import DEFAULT_MODEL
from harness.processes import upload

ROUNDS = 7


def measure(data: Path) -> Iterator[str]:
    images, rng = Images(data), np.random.default_rng(0)
    with served(torch.get_num_threads()) as deployment:
        owner, other = deployment.http(), deployment.http(deployment.new_key("other"))

        def small_episodes(as_owner: bool, count: int = ROUNDS) -> list[float]:
            times = []
            for _ in range(count):
                content = packed(images.episode(2, 3, 3))
                time.sleep(rng.uniform(0.5, 1))  # So that it arrives at any point of a batch.
                times.append(
                    seconds(classify, owner if as_owner else other, content, DEFAULT_MODEL)
                )
            return times

        large = packed(images.episode(20, 5, 45))
        small_episodes(False, 1)
        alone = statistics.median(small_episodes(False))
        url = upload(owner, large, wait=False, model=DEFAULT_MODEL).headers["location"]
        for whose, as_owner in (("another user's", False), ("its user's own", True)):
            times = small_episodes(as_owner)
            progress = owner.get(url).json()["progress"]
            assert 0 < progress["done"] < progress["total"] == 1000
            yield (
                f"12 images: {alone:.2f} s alone; beside {whose} 1,000, "
                f"{statistics.median(times) / alone:.2f}× that, "
                f"and at most {max(times) / alone:.2f}×"
            )
