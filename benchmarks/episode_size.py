"""How time and memory grow with an episode's size, and how quickly a limit refuses.

    python -m benchmarks.episode_size [MODEL]

Each size gets a new `hardshot serve` on loopback, one thread, and a tiny episode that warms it up.
Then it gets two episodes, of which the first also pays for its shape's reference. The images
are made-up JPEGs of 640 by 480 pixels, in five classes.
"""

import contextlib
import io
import sys

import numpy as np
from PIL import Image

from benchmarks.service import classify, packed, peak_memory, served
from benchmarks.timing import seconds
from harness.images import encode, pattern, tiny_episode, zipped
from harness.processes import ADMIN_KEY, MODEL, upload

WAYS = 5


def photos(shots: int, queries: int, seed: int) -> bytes:
    rng, files = np.random.default_rng(seed), {}
    for way in range(WAYS):
        for n in range(shots + queries):
            small = Image.fromarray(rng.integers(256, size=(48, 64, 3), dtype=np.uint8))
            role = "support" if n < shots else "query"
            files[f"{role}/{way}/{n}.jpg"] = encode(small.resize((640, 480)), "JPEG")
    return packed(files)


def cost(model: str, shots: int, queries: int) -> str:
    contents = [photos(shots, queries, seed) for seed in (1, 2)]
    with served() as deployment:
        http = deployment.http()
        classify(http, photos(1, 1, seed=0), model)
        first, then = (seconds(classify, http, content, model) for content in contents)
        memory = peak_memory(deployment)
    return f"{WAYS * (shots + queries):5} images: {first:.2f} s, then {then:.2f} s; {memory}"


def at_the_limits(model: str) -> list[str]:
    files = {
        f"{'support' if n < 20 else 'query'}/{way}/{n}.png": pattern(way, n)
        for way in range(100)
        for n in range(70)
    }
    with served() as deployment:
        http = deployment.http()
        episode = f"/episodes/{classify(http, packed(files), model)['id']}"
        http.get("/sign-in", params={"key": ADMIN_KEY})
        urls = {"page": episode, "JSON": f"/v1{episode}", "CSV": f"/v1{episode}/predictions.csv"}
        lines = []
        for name, url in urls.items():
            last = [http.get(url).raise_for_status() for _ in range(3)][-1]
            took, size = last.elapsed.total_seconds(), len(last.content) / 1e6
            lines.append(f"At the limits, the {name}: {took:.2f} s, {size:.1f} MB")
        return [*lines, f"Peak memory: {peak_memory(deployment)}"]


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
    with served() as deployment:
        answers = {name: upload(deployment.http(), body) for name, body in bodies.items()}
    return [
        f"{n}: {r.json()['code']} in {r.elapsed.total_seconds():.2f} s" for n, r in answers.items()
    ]


def main(model: str = MODEL) -> None:
    with contextlib.redirect_stdout(io.StringIO()):  # The processes' logs.
        lines = [cost(model, shots, queries) for shots, queries in ((5, 15), (50, 150))]
        lines += [*at_the_limits(model), *refusals()]
    print(*lines, sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
