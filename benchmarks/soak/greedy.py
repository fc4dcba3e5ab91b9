"""Another user's small episode, while one user sends huge bodies, many revisions and stalls."""

import contextlib
import itertools
import socket
import statistics
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import httpx

from benchmarks.service import classify, packed, peak_memory, served
from benchmarks.timing import seconds
from hardshot_models.spec.card import DEFAULT_MODEL
from harness.images import tiny_episode
from harness.processes import ADMIN_KEY, MODEL, upload

REVISIONS = 60
STALLED = 360
ROUNDS = 9
HUGE = b'{"drop": [' + b"1, " * 10**6 + b"1]}"


def measure() -> Iterator[tuple[bool, str]]:
    seeds, answers, stop = itertools.count(1), Counter[int](), threading.Event()
    with served() as deployment, contextlib.ExitStack() as stack:
        greedy, other = deployment.http(), deployment.http(deployment.new_key("other"))
        greedy.timeout = httpx.Timeout(900)

        def small(model: str) -> list[float]:
            times = []
            for seed in itertools.islice(seeds, ROUNDS):
                time.sleep(0.5)  # So that it arrives at any point of the other's work.
                times.append(seconds(classify, other, packed(tiny_episode(seed, 3, 3)), model))
            return times

        large = classify(greedy, packed(tiny_episode(0, 100, 2500)), MODEL)
        url, as_json = f"/v1/episodes/{large['id']}/revisions", {"Content-Type": "application/json"}
        long_names = packed(tiny_episode() | {f"{n}{'x' * 30_000}": b"a" for n in range(100)})

        def revise(_: int) -> None:
            answers[greedy.post(url, json={}).status_code] += 1

        def pester() -> None:
            while not stop.wait(0.5):
                with contextlib.suppress(httpx.TransportError):  # Refused before it was all sent.
                    answers[greedy.post(url, content=HUGE, headers=as_json).status_code] += 1
                    answers[upload(greedy, long_names, wait=False).status_code] += 1
                    answers[greedy.get("/v1/episodes").status_code] += 1

        models = (DEFAULT_MODEL, MODEL)
        quiet = {model: statistics.median(small(model)[1:]) for model in models}
        pool = stack.enter_context(ThreadPoolExecutor(REVISIONS + 1))
        stack.callback(stop.set)
        sent = [pool.submit(pester), *(pool.submit(revise, n) for n in range(REVISIONS))]
        time.sleep(
            2
        )  # So that those are under way before the stalled ones use up their user's share.
        for _ in range(STALLED):
            stack.enter_context(_stalled(httpx.URL(deployment.url).port))
        for model in models:
            times = small(model)
            assert greedy.get("/healthz").is_success
            median, most = (each(times) / quiet[model] for each in (statistics.median, max))
            beside = f"beside the greedy user {median:.1f}× that, and at most {most:.1f}×"
            yield True, f"12 images with {model}: {quiet[model]:.2f} s when quiet; {beside}"
        stop.set()
        for each in sent:
            each.result()
        waiting = greedy.get("/v1/episodes", params={"status": "queued"}).json()["items"]
        assert waiting, "The greedy user's work ended too soon to be in anyone's way."
        yield 500 not in answers, f"Its answers: {dict(answers)}. Peak: {peak_memory(deployment)}"


def _stalled(port: int | None) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", port))
    connection.sendall(
        f"POST /v1/episodes HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {ADMIN_KEY}\r\n"
        "Content-Type: application/zip\r\nContent-Length: 1000\r\n\r\nPK".encode()
    )
    return connection
