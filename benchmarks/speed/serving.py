"""What the service adds to the encoder's own time, and what its caches save."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
import torch
import transformers

from benchmarks.domains import open_field_domain
from benchmarks.service import Images, classify, packed, peak_memory, served, succeeded
from benchmarks.speed.bare import beside_bare
from benchmarks.speed.line import EASY_DOMAIN
from benchmarks.timing import in_turn, seconds
from hardshot_models.encoders.backbones.pretrained import DEFAULT_SOURCE
from hardshot_models.spec.card import DEFAULT_MODEL, LIGHTER_MODEL, find_model, read_card

ROUNDS = 3
WAYS = 5
SHOTS = 10
QUERIES = 10
BATCHES = (1, 4, 10, 20)
GPU_BATCHES = (20, 50, 100)


def against_the_encoder(data: Path, device: str = "cpu") -> Iterator[str]:
    """The peer is transformers' float32 forward pass alone, in its quickest size of batch."""
    pretrained = read_card(find_model(LIGHTER_MODEL)).architecture.pretrained
    assert pretrained is not None
    encoder = transformers.AutoModel.from_pretrained(DEFAULT_SOURCE, revision=pretrained.revision)
    encoder, pixels = encoder.to(device), torch.randn(100, 3, 224, 224)

    @torch.inference_mode()
    def forward(count: int, batch: int) -> None:
        torch.cat(
            [encoder(part.to(device)).pooler_output for part in pixels[:count].split(batch)]
        ).cpu()

    batches = BATCHES if device == "cpu" else GPU_BATCHES
    forward(1, 1)
    quickest = min(batches, key=lambda batch: seconds(forward, max(batches), batch))
    images = Images(data)
    warm_up, *episodes = (images.episode(5, 5, 15) for _ in range(ROUNDS + 1))
    contents, made = [packed(files) for files in episodes], list[dict[str, Any]]()
    with served(torch.get_num_threads(), device=device) as deployment:
        http = deployment.http()
        runtime = classify(http, packed(warm_up), LIGHTER_MODEL)["result"]["runtime"]

        def revise(number: int) -> None:
            first, second = [file for file in episodes[number] if file.startswith("support")][::20]
            swap = {first: second.split("/")[1], second: first.split("/")[1]}
            url, wait = f"/v1/episodes/{made[number]['id']}/revisions", {"Prefer": "wait=55"}
            succeeded(http, http.post(url, json={"labels": swap}, headers=wait))

        bare, new, revision, cached = in_turn(
            ROUNDS,
            lambda _: forward(100, quickest),
            lambda n: made.append(classify(http, contents[n], LIGHTER_MODEL)),
            revise,
            lambda n: classify(http, contents[n], LIGHTER_MODEL),
        )
        peak = peak_memory(deployment)
    yield f"The bare encoder, 100 images in batches of {quickest}: {bare:.2f} s"
    yield f"100 new images in {runtime}: {new:.2f} s, {bare / new:.2f}× as fast; {peak}"
    yield f"A revision: {revision:.3f} s; the same images again: {cached:.3f} s"


def easy_episodes(data: Path) -> Iterator[str]:
    """New episodes of 100 images for the default model, each of other classes of one easy domain.
    One of other images comes first, since a new shape waits for its benchmark."""
    classes, images = list(open_field_domain(data, EASY_DOMAIN).part("test").items()), Images(data)
    with served(torch.get_num_threads()) as deployment:
        http = deployment.http()
        classify(http, packed(images.episode(WAYS, SHOTS, QUERIES)), DEFAULT_MODEL)
        for start in range(0, ROUNDS * WAYS, WAYS):
            files = {
                f"{'support' if n < SHOTS else 'query'}/{name}/{file.name}": file.read_bytes()
                for name, theirs in classes[start : start + WAYS]
                for n, file in enumerate(theirs[: SHOTS + QUERIES])
            }
            yield _beside_bare(http, files)


def _beside_bare(http: httpx.Client, files: dict[str, bytes]) -> str:
    content, made = packed(files), dict[str, Any]()
    taken, bare = beside_bare(
        lambda: seconds(lambda: made.update(classify(http, content, DEFAULT_MODEL)))
    )
    result, theirs = made["result"], bare * len(files)
    return (
        f"An episode of {len(files)} new images: {taken:.2f} s, bare {theirs:.2f} s, "
        f"{theirs / taken:.2f}× as fast; {result['measured']['accuracy']:.0%} right, "
        f"stages {result['stages']}"
    )
