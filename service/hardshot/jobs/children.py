"""Workers as child processes, which are replaced when they end or freeze.

They are started afresh and not forked, so they work alike on every system.
"""

import contextlib
import io
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import cast

from hardshot.jobs.kinds import Queue
from hardshot.jobs.predictions import PredictRequest, no_worker
from hardshot.jobs.waiters import Waiters
from hardshot.process.background import in_background
from hardshot.settings import Settings

log = logging.getLogger(__name__)

IDLE = "idle"
"""What a child says when it has looked, and found no more jobs."""
SECONDS_TO_START = 15
_SECONDS_TO_STOP = 10
_SECONDS_TO_SEND = 2
_ENVIRONMENT = {
    # NumPy's threads would otherwise spin for a tenth of a second after each product of matrices.
    "OPENBLAS_THREAD_TIMEOUT": "4",
    # glibc would otherwise put the largest supports' kernels on its heap, which they fragment.
    "MALLOC_MMAP_THRESHOLD_": "25000000",
    "MALLOC_TRIM_THRESHOLD_": "64000000",
}

Hear = Callable[[str], None]


class Children:
    """A worker process for each queue. `hear` is called with each line that they announce."""

    def __init__(self, settings: Settings, queues: Iterable[Queue], hear: Hear) -> None:
        self._patience = max(settings.lease_seconds, SECONDS_TO_START)
        self._queues, self._hear = list(queues), hear
        self._children: dict[Queue, Child] = {}

    def __getitem__(self, queue: Queue) -> "Child":
        return self._children[queue]

    @contextlib.contextmanager
    def running(self, *, eager: bool) -> Iterator[None]:
        """An eager child looks for jobs as it starts, without being woken."""

        def start(queue: Queue) -> None:
            self._children[queue] = Child(queue, self._hear)
            if eager and queue != Queue.PREDICT:
                self._children[queue].wake()

        def supervise(stopping: threading.Event) -> None:
            while not stopping.wait(1):
                for queue, child in self._children.items():
                    if fault := child.check(self._patience):
                        log.warning("The %s worker %s; starting another", queue, fault)
                        child.stop(0)
                        start(queue)

        for queue in self._queues:
            start(queue)
        try:
            with in_background(supervise):
                yield
        finally:
            for child in self._children.values():
                child.stop(_SECONDS_TO_STOP)


class Child:
    """A worker process. Its input carries wake-ups and requests. Each line of its output is a
    heartbeat, and may also be an announcement."""

    def __init__(self, work: str, hear: Hear) -> None:
        """`work` is the name of a queue, or `EXPORT`."""
        level = str(log.getEffectiveLevel())
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "hardshot_worker.runtime.child", work, level],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=_ENVIRONMENT | dict(os.environ),
            start_new_session=True,  # Ctrl-C is for the parent, which then stops it in order.
        )
        assert self._process.stdin is not None
        self._input = self._process.stdin
        if os.name == "posix":
            os.set_blocking(self._input.fileno(), work == Queue.PREDICT)
        self._sending, self.idle = threading.Lock(), threading.Event()
        self._silent_checks = 0  # Not a time, which would also pass while a laptop sleeps.
        threading.Thread(target=self._listen, args=(hear,), daemon=True).start()

    def wake(self) -> None:
        self.idle.clear()
        # A full pipe means the child is already due to look.
        with self._sending, contextlib.suppress(OSError, ValueError):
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
        """What is wrong with the process, or None. Call once a second, since it counts the
        calls."""
        self._silent_checks += 1
        if (code := self._process.poll()) is None:
            return "is frozen" if self._silent_checks > patience else None
        # A service manager signals every process at once, so the parent may be about to stop too.
        if code in (0, -signal.SIGTERM) and self._silent_checks <= SECONDS_TO_START:
            return None
        return f"ended with code {code}"

    def stop(self, seconds: float) -> None:
        self._input.close()  # That asks it to.
        try:
            self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _listen(self, hear: Hear) -> None:
        assert self._process.stdout is not None
        with io.BufferedReader(cast(io.RawIOBase, self._process.stdout)) as lines:
            for line in lines:
                self._silent_checks = 0
                if (said := line.decode(errors="replace").strip()) == IDLE:
                    self.idle.set()
                elif said:
                    hear(said)


class EmbeddedDispatcher:
    """The dispatcher of `hardshot serve`, with one child process for each queue."""

    def __init__(self, settings: Settings) -> None:
        self.waiters = Waiters()
        self.seconds_to_start_worker: float = SECONDS_TO_START
        self._children = Children(settings, Queue, self.waiters.wake)

    def running(self) -> contextlib.AbstractContextManager[None]:
        return self._children.running(eager=True)

    def wake(self, queue: Queue) -> None:
        self._children[queue].wake()

    def check(self) -> None:
        """There is no broker."""

    def ask(self, request: PredictRequest) -> Callable[[], bool]:
        child = self._children[Queue.PREDICT]
        child.send(request.model_dump_json().encode())
        return child.is_alive
