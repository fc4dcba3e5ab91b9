"""1,000 episodes from 8 clients through 2 APIs and 2 workers, with faults throughout.

    python -m benchmarks.soak [EPISODES]

It starts its own Redis and PostgreSQL on loopback, and exits with 1 unless every episode succeeded
exactly once with flat memory. The first API and worker are frozen but never killed, because a
restart would hide a leak.
"""

import contextlib
import itertools
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx
import psutil
from redis import Redis
from sqlalchemy import text

from hardshot.process.background import in_background
from harness import servers
from harness.images import tiny_episode
from harness.processes import Deployment, Process, free_port, until, upload

CLIENTS = 8
LEASE_SECONDS = 5
SECONDS_BETWEEN_FAULTS = 3
SECONDS_AT_MOST = 3600
FLAT = 1.05
"""The most that memory may grow from the second tenth of the run to the last."""

# The database's own record of each stored result, whatever the service believes.
AUDIT = """
CREATE TABLE audit (id text);
CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN INSERT INTO audit VALUES (NEW.id); RETURN NEW; END';
CREATE TRIGGER stored AFTER UPDATE OF result ON episodes FOR EACH ROW EXECUTE FUNCTION record();
"""


class Service:
    """The processes, and what can befall them."""

    def __init__(self, stack: contextlib.ExitStack, folder: Path) -> None:
        self._stack, self._folder, self._redis_port = stack, folder, free_port()
        self.database = stack.enter_context(servers.PostgreSQL())
        self._start_redis()
        self.deployment = Deployment(
            folder,
            database_url=self.database.new_database(),
            broker_url=f"redis://127.0.0.1:{self._redis_port}/0",
            lease_seconds=LEASE_SECONDS,
        )
        stack.enter_context(self.deployment)
        self.ports = [free_port(), free_port()]
        self.apis = [self.deployment.listen("api", port) for port in self.ports]
        self.workers = [self.deployment.start("worker") for _ in range(2)]

    def faults(self) -> list[Callable[[], None]]:
        return [
            self.kill_api,
            self.kill_worker,
            self.stop_worker,
            self.freeze_worker,
            self.wipe_redis,
            self.freeze_redis,
            self.kill_redis,
            self.crash_postgresql,
        ]

    def kill_api(self) -> None:
        self.apis[1].stop(signal.SIGKILL)
        self.apis[1] = self.deployment.listen("api", self.ports[1])

    def kill_worker(self) -> None:
        child_of(self.workers[1]).kill()

    def stop_worker(self) -> None:
        self.workers[1].stop()
        self.workers[1] = self.deployment.start("worker")

    def freeze_worker(self) -> None:
        freeze(child_of(self.workers[0]))

    def wipe_redis(self) -> None:
        with Redis(port=self._redis_port) as broker:
            broker.flushall()

    def freeze_redis(self) -> None:
        freeze(psutil.Process(self._redis.popen.pid))

    def kill_redis(self) -> None:
        self._redis.stop(signal.SIGKILL)
        time.sleep(2)
        self._start_redis()

    def crash_postgresql(self) -> None:
        self.database.stop()
        time.sleep(2)
        self.database.start()

    def megabytes(self) -> tuple[float, float]:
        api, worker = psutil.Process(self.apis[0].popen.pid), child_of(self.workers[0])
        return api.memory_info().rss / 1e6, worker.memory_info().rss / 1e6

    def _start_redis(self) -> None:
        self._redis = self._stack.enter_context(servers.redis(self._folder, self._redis_port))


def child_of(worker: Process) -> psutil.Process:
    return until(psutil.Process(worker.popen.pid).children)[-1]


def freeze(process: psutil.Process) -> None:
    process.suspend()
    time.sleep(1.5 * LEASE_SECONDS)
    process.resume()


def inject(service: Service, seen: Counter[str], stop: threading.Event) -> None:
    for fault in itertools.cycle(service.faults()):
        if stop.wait(SECONDS_BETWEEN_FAULTS):
            return
        fault()
        seen[fault.__name__] += 1


def run_episode(apis: list[httpx.Client], number: int, deadline: float) -> dict[str, Any]:
    """As a careful client does: the same request again, until it has its result. A third of the
    episodes share their images with others."""
    files = tiny_episode(number % 10 if number % 3 == 0 else number, shots=5, queries=15)
    rng, headers = random.Random(number), {"Idempotency-Key": str(number), "Prefer": "wait=10"}
    while time.monotonic() < deadline:
        with contextlib.suppress(httpx.TransportError):
            response = upload(rng.choice(apis), files, headers=headers)
            episode: dict[str, Any] = response.json()
            assert response.status_code in (201, 503), episode
            if episode["status"] in ("succeeded", "failed"):
                return episode
        time.sleep(0.3)
    raise TimeoutError(f"Episode {number} never ended.")


def soak(service: Service, count: int) -> tuple[bool, list[str]]:
    db, started = service.deployment.backend().db, time.monotonic()
    with db.write() as session:
        session.execute(text(AUDIT))
    users = []
    for number in range(CLIENTS):
        key = service.deployment.new_key(f"user-{number}")
        users.append([service.deployment.http(key) for _ in service.ports])
        for http, port in zip(users[-1], service.ports, strict=True):
            http.base_url = f"http://127.0.0.1:{port}"

    faults, episodes, memory = Counter[str](), [], []
    with (
        in_background(lambda stop: inject(service, faults, stop)),
        ThreadPoolExecutor(CLIENTS) as clients,
    ):
        deadline = started + SECONDS_AT_MOST
        for episode in clients.map(
            lambda n: run_episode(users[n % CLIENTS], n, deadline), range(count)
        ):
            episodes.append(episode)
            if len(episodes) % (count // 10) == 0:
                memory.append(service.megabytes())

    with db.read() as session:
        results = Counter(session.scalars(text("SELECT id FROM audit")))
        rows, repeated = session.execute(
            text("SELECT count(*), count(*) FILTER (WHERE attempt > 1) FROM jobs")
        ).one()
    once = [e for e in episodes if e["status"] == "succeeded" and results[e["id"]] == 1]
    whole = sum(len(episode["result"]["predictions"]) == 30 for episode in once)
    by_process = dict(zip(("API", "Worker"), zip(*memory, strict=True), strict=True))
    flat = all(sizes[-1] <= FLAT * sizes[1] for sizes in by_process.values())
    return whole == rows == len(results) == count and flat, [
        f"{whole} of {count} succeeded exactly once, in {time.monotonic() - started:.0f} s",
        f"{rows} episodes are stored; {repeated} took more than one attempt",
        f"{faults.total()} faults: {dict(faults)}",
        *(f"{name} MB by tenth: {[round(n) for n in mb]}" for name, mb in by_process.items()),
    ]


def main(count: int = 1000) -> bool:
    # The processes' logs go to standard error.
    with contextlib.redirect_stdout(sys.stderr), contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        passed, report = soak(Service(stack, folder), count)
    print(*report, "Passed" if passed else "FAILED", sep="\n")
    return passed


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
