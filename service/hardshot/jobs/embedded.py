"""The embedded way to dispatch: one supervised child process for each queue."""

import contextlib
import io
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from typing import cast

from hardshot.jobs.kinds import Queue
from hardshot.jobs.predictions import Question, no_worker
from hardshot.jobs.waiters import Waiters
from hardshot.process.background import in_background
from hardshot.settings import Settings

log = logging.getLogger(__name__)

_SECONDS_TO_STOP = 10
_SECONDS_TO_SEND = 2
_LEAST_PATIENCE_SECONDS = 15


class EmbeddedDispatcher:
    def __init__(self, settings: Settings) -> None:
        self._patience = max(settings.lease_seconds, _LEAST_PATIENCE_SECONDS)
        self.seconds_to_start_worker: float = _LEAST_PATIENCE_SECONDS
        self._children: dict[Queue, _Child] = {}
        self._lock, self.waiters = threading.Lock(), Waiters()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._children = {queue: _Child(queue, self.waiters) for queue in Queue}
        try:
            with in_background(self._supervise):
                yield
        finally:
            for child in self._children.values():
                child.stop(_SECONDS_TO_STOP)

    def wake(self, queue: Queue) -> None:
        with self._lock:
            self._children[queue].wake()

    def check(self) -> None:
        """There is no broker."""

    def ask(self, question: Question) -> Callable[[], bool]:
        child = self._children[Queue.PREDICT]
        child.send(question.model_dump_json().encode())
        return child.is_alive

    def _supervise(self, stopping: threading.Event) -> None:
        while not stopping.wait(1):
            for queue, child in self._children.items():
                if fault := child.check(self._patience):
                    log.warning("The %s worker %s; starting another", queue, fault)
                    with self._lock:
                        child.stop(0)
                        self._children[queue] = _Child(queue, self.waiters)


class _Child:
    """Its input wakes it, or asks it. Each line of its output shows that it lives, and may be an
    announcement."""

    def __init__(self, queue: Queue, waiters: Waiters) -> None:
        level = str(log.getEffectiveLevel())
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "hardshot_worker.runtime.embedded", queue, level],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,  # Ctrl-C is for the parent, which then stops it in order.
        )
        assert self._process.stdin is not None
        self._input = self._process.stdin
        os.set_blocking(self._input.fileno(), queue == Queue.PREDICT)
        self._sending = threading.Lock()
        self._silent_checks = 0  # Not a time, which would also pass while a laptop sleeps.
        threading.Thread(target=self._listen, args=(waiters,), daemon=True).start()

    def wake(self) -> None:
        # A full pipe means the child is already due to look; a new child looks when it starts.
        with contextlib.suppress(OSError, ValueError):
            self._input.write(b"\n")

    def send(self, line: bytes) -> None:
        """The child reads at once. One that is frozen does not, until it is replaced."""
        if not self._sending.acquire(timeout=_SECONDS_TO_SEND):
            raise no_worker()
        try:
            left = memoryview(line + b"\n")
            while left:
                left = left[self._input.write(left) :]
        except (OSError, ValueError):
            raise no_worker() from None
        finally:
            self._sending.release()

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def check(self, patience: float) -> str | None:
        """Call once a second. Returns what is wrong with it, if anything is."""
        self._silent_checks += 1
        if (code := self._process.poll()) is not None:
            return f"ended with code {code}"
        return "is frozen" if self._silent_checks > patience else None

    def stop(self, seconds: float) -> None:
        self._input.close()  # That asks it to.
        try:
            self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _listen(self, waiters: Waiters) -> None:
        assert self._process.stdout is not None
        with io.BufferedReader(cast(io.RawIOBase, self._process.stdout)) as lines:
            for line in lines:
                self._silent_checks = 0
                waiters.wake(line.decode(errors="replace").strip())
