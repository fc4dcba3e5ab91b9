"""The two ways to run, and what can befall them."""

import contextlib
import random
import signal
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
from redis import Redis
from sqlalchemy import text

from harness import servers
from harness.processes import Deployment, Process, free_port, hardshot, until

LEASE_SECONDS = 8
DISK_MEGABYTES = 400
FILES_HARMED_AT_ONCE = 40
SECONDS_DAMAGED = 20
Fault = Callable[[], None]

# The database's own record of each stored result, whatever the service believes.
AUDIT = """
CREATE TABLE audit.results (id text);
CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN INSERT INTO audit.results VALUES (NEW.id); RETURN NEW; END';
CREATE TRIGGER stored AFTER UPDATE OF result ON episodes FOR EACH ROW EXECUTE FUNCTION record();
"""


class Service(ABC):
    ports: list[int]

    def __init__(self, stack: contextlib.ExitStack, folder: Path, **settings: object) -> None:
        self._disk = stack.enter_context(servers.small_disk(folder / "data", DISK_MEGABYTES))
        self._backup, self._rng, self._harmed = folder / "backup", random.Random(0), 0
        settings |= {"lease_seconds": LEASE_SECONDS, "allow_private_webhooks": True}
        self.deployment = stack.enter_context(Deployment(folder, threads=1, **settings))

    @abstractmethod
    def megabytes(self) -> dict[str, int]: ...

    def faults(self) -> list[Fault]:
        return [self.damage_files, self.fill_disk]

    def back_up(self) -> None:
        done = hardshot("backup", self._backup, **self.deployment.settings)
        assert done.returncode == 0, done.stderr

    def fill_disk(self) -> None:
        servers.fill_disk(self._disk / "filler")
        time.sleep(LEASE_SECONDS)
        (self._disk / "filler").unlink()

    def damage_files(self) -> None:
        """Only those that the backup has, from which they are repaired while the users work."""
        saved = sorted(path.relative_to(self._backup) for path in self._backup.glob("blobs/*/*"))
        for path in (self._disk / each for each in self._rng.sample(saved, FILES_HARMED_AT_ONCE)):
            with contextlib.suppress(FileNotFoundError):
                content, harm = path.read_bytes(), self._rng.choice(["lose", "cut", "flip"])
                if harm == "lose":
                    path.unlink()
                elif harm == "cut" or path.suffix:
                    path.write_bytes(content[: self._rng.randrange(len(content) or 1)])
                else:
                    path.write_bytes(content[:-30] + bytes([content[-30] ^ 1]) + content[-29:])
                self._harmed += 1
        time.sleep(SECONDS_DAMAGED)
        done = hardshot("check", "--backup", self._backup, **self.deployment.settings)
        assert done.returncode == 0, done.stdout + done.stderr

    def audit(self) -> Iterator[tuple[bool, str]]:
        done = hardshot("check", **self.deployment.settings)
        said = (done.stdout + done.stderr).strip()
        yield done.returncode == 0, f"{self._harmed} files were harmed. `hardshot check`: {said}"


class Embedded(Service):
    def __init__(self, stack: contextlib.ExitStack, folder: Path) -> None:
        super().__init__(stack, folder)
        self.ports = [free_port()]
        self._server = self.deployment.listen("serve", *self.ports)

    def faults(self) -> list[Fault]:
        own = [self.kill_workers, self.freeze_worker, self.kill_server, self.stop_every_process]
        return [*super().faults(), *own]

    def megabytes(self) -> dict[str, int]:
        return {"API": _megabytes(psutil.Process(self._server.popen.pid))}

    def kill_workers(self) -> None:
        for child in _children(self._server):
            child.kill()

    def freeze_worker(self) -> None:
        _freeze(_children(self._server)[0])

    def kill_server(self) -> None:
        self._server.stop(signal.SIGKILL)
        self._server = self.deployment.listen("serve", *self.ports)

    def stop_every_process(self) -> None:
        for child in _children(self._server):
            child.terminate()
        assert self._server.stop() == 0
        self._server = self.deployment.listen("serve", *self.ports)


class ScaledOut(Service):
    """The first API and worker are never killed, because a restart would hide a leak."""

    def __init__(self, stack: contextlib.ExitStack, folder: Path) -> None:
        self._stack, self._folder, self._redis_port = stack, folder, free_port()
        self._database = stack.enter_context(servers.PostgreSQL())
        self._start_redis()
        broker_url = f"redis://127.0.0.1:{self._redis_port}/0"
        super().__init__(
            stack, folder, database_url=self._database.new_database(), broker_url=broker_url
        )
        self.ports = [free_port(), free_port()]
        self._apis = [self.deployment.listen("api", port) for port in self.ports]
        self._workers = [self.deployment.start("worker") for _ in range(2)]
        self._trainer = self.deployment.start("worker", "--queue", "train")
        self._predictor = self.deployment.start("worker", "--queue", "predict")
        with self.deployment.backend().db.write() as session:
            session.execute(text(f"CREATE SCHEMA audit; {AUDIT}"))

    def faults(self) -> list[Fault]:
        return [
            *super().faults(),
            self.kill_api,
            self.kill_workers,
            self.freeze_worker,
            self.stop_worker,
            self.wipe_redis,
            self.freeze_redis,
            self.kill_redis,
            self.crash_postgresql,
        ]

    def megabytes(self) -> dict[str, int]:
        api, worker = psutil.Process(self._apis[0].popen.pid), _children(self._workers[0])[0]
        return {"API": _megabytes(api), "worker": _megabytes(worker)}

    def audit(self) -> Iterator[tuple[bool, str]]:
        with self.deployment.backend().db.read() as session:
            results = Counter(session.scalars(text("SELECT id FROM audit.results")))
        twice = sum(count > 1 for count in results.values())
        yield not twice, f"{twice} of {len(results)} results were stored twice"
        yield from super().audit()

    def kill_api(self) -> None:
        self._apis[1].stop(signal.SIGKILL)
        self._apis[1] = self.deployment.listen("api", self.ports[1])

    def kill_workers(self) -> None:
        for worker in (self._workers[1], self._trainer):
            _children(worker)[0].kill()
        self._predictor.kill()
        self._predictor = self.deployment.start("worker", "--queue", "predict")

    def stop_worker(self) -> None:
        self._workers[1].stop()
        self._workers[1] = self.deployment.start("worker")

    def freeze_worker(self) -> None:
        _freeze(_children(self._workers[0])[0])

    def wipe_redis(self) -> None:
        with Redis(port=self._redis_port) as broker:
            broker.flushall()

    def freeze_redis(self) -> None:
        _freeze(psutil.Process(self._redis.popen.pid))

    def kill_redis(self) -> None:
        self._redis.stop(signal.SIGKILL)
        time.sleep(2)
        self._start_redis()

    def crash_postgresql(self) -> None:
        self._database.stop()
        time.sleep(2)
        self._database.start()

    def _start_redis(self) -> None:
        self._redis = self._stack.enter_context(servers.redis(self._folder, self._redis_port))


def _children(parent: Process) -> list[psutil.Process]:
    def living() -> list[psutil.Process]:
        children = psutil.Process(parent.popen.pid).children()
        return [child for child in children if child.status() != psutil.STATUS_ZOMBIE]

    return until(living)


def _megabytes(process: psutil.Process) -> int:
    return round(int(process.memory_info().rss) / 1e6)


def _freeze(process: psutil.Process) -> None:
    process.suspend()
    time.sleep(1.5 * LEASE_SECONDS)
    with contextlib.suppress(psutil.NoSuchProcess):
        process.resume()
