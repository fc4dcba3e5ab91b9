"""What the default model's episodes cost, beside those of its `standard` stage alone."""

import itertools
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import torch

from benchmarks.domains import open_field_domain
from benchmarks.service import Images, classify, packed, peak_memory, served
from hardshot_models.spec.card import DEFAULT_MODEL, LIGHTER_MODEL

DOMAINS = (
    "grocery-produce", "grocery-packages", "sketches", "flowers", "logos", "gemstones", "textures",
    "seedlings",
)  # fmt: skip
EPISODES = 2
WAYS = 5
SHOTS = 5
QUERIES = 10
EASY_FORECAST = 0.95


def _episode(data: Path, domain: str, number: int) -> bytes:
    """A domain's episodes share no image."""
    classes = list(open_field_domain(data, domain).part("test").items())
    chosen, size = np.random.default_rng(number).permutation(len(classes))[:WAYS], SHOTS + QUERIES
    return packed(
        {
            f"{'support' if n < SHOTS else 'query'}/{name}/{file.name}": file.read_bytes()
            for name, files in (classes[way] for way in chosen)
            for n, file in enumerate(files[number * size :][:size])
        }
    )


def _timed(http: httpx.Client, content: bytes, model: str) -> tuple[float, dict[str, Any]]:
    started = time.perf_counter()
    result = classify(http, content, model)["result"]
    return time.perf_counter() - started, result


def measure(data: Path) -> Iterator[str]:
    """Each model has its own service, so that neither finds the other's embeddings."""
    threads, easy = torch.get_num_threads(), []
    with served(threads) as one, served(threads) as other:
        light, fused = one.http(), other.http()
        warm_up = packed(Images(data).episode(WAYS, SHOTS, QUERIES))
        classify(light, warm_up, LIGHTER_MODEL)
        for effort in ("quick", "thorough"):
            classify(fused, packed(Images(data).episode(2, 1, 1)), DEFAULT_MODEL, effort=effort)
        yield f"A first episode of this shape: {_timed(fused, warm_up, DEFAULT_MODEL)[0]:.1f} s"
        for domain, number in itertools.product(DOMAINS, range(EPISODES)):
            content = _episode(data, domain, number)
            before, plain = _timed(light, content, LIGHTER_MODEL)
            after, result = _timed(fused, content, DEFAULT_MODEL)
            forecast, stages = plain["forecast"]["accuracy"], result["stages"]
            easy += [after / before] if forecast >= EASY_FORECAST else []
            yield f"{domain}, forecast {forecast:.0%}: {before:.2f} s, and {after:.2f} s {stages}"
        yield f"The {len(easy)} easy ones take {statistics.mean(easy):.2f}× as long"
        yield peak_memory(other)
