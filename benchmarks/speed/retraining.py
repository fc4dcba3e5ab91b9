"""A retraining job on 240 new images, with its comparison, and where its time goes."""

import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.domains import open_field_domain
from benchmarks.service import served
from benchmarks.speed.line import post_zip
from hardshot_models.spec.card import DEFAULT_MODEL, LIGHTER_MODEL
from hardshot_models.spec.recipe import SIMULATED_EPISODES

DOMAIN = "sketches"
_SECONDS_BETWEEN_LOOKS = 0.25


def of_the_lighter_model(data: Path) -> Iterator[str]:
    yield _retrain(data, LIGHTER_MODEL)


def of_the_default_model(data: Path) -> Iterator[str]:
    yield _retrain(data, DEFAULT_MODEL)


def _retrain(data: Path, base: str) -> str:
    classes, spent = open_field_domain(data, DOMAIN).part("test"), defaultdict[str, float](float)
    files = {f"{name}/{f.name}": f.read_bytes() for name, each in classes.items() for f in each}
    with served(torch.get_num_threads(), simulated_episodes=SIMULATED_EPISODES) as deployment:
        http = deployment.http()
        post_zip(http, "/v1/admin/datasets", files, name="site", split="images")
        wanted = {"name": "timed", "dataset": "site", "base_model": base, "strategy": "act"}
        started = looked = time.perf_counter()
        job = http.post("/v1/admin/training-jobs", json=wanted).raise_for_status().json()
        while job["status"] in ("queued", "running"):
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            job = http.get(f"/v1/admin/training-jobs/{job['id']}").json()
            before, looked = looked, time.perf_counter()
            spent[job["progress"]["task"]] += looked - before
    assert job["status"] == "succeeded", job["error"]
    parts = ", ".join(f"{task} {taken:.0f}" for task, taken in spent.items() if taken >= 1)
    return f"Retraining {base} on {len(files)} images: {looked - started:.0f} s ({parts})"
