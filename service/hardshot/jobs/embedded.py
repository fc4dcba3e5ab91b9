"""The embedded way to dispatch: one supervised child process for each queue."""

import contextlib
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterator

from hardshot.jobs.kinds import Queue
from hardshot.process.background import in_background
from hardshot.settings import Settings

log = logging.getLogger(__name__)

_SECONDS_TO_STOP = 10
_LEAST_PATIENCE_SECONDS = 15


class EmbeddedDispatcher:
    def __init__(self, settings: Settings) -> None:
        self._patience = max(settings.lease_seconds, _LEAST_PATIENCE_SECONDS)
        self._children: dict[Queue, _Child] = {}
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._children = {queue: _Child(queue) for queue in Queue}
        try:
            with in_background(self._supervise):
                yield
        finally:
            for child in self._children.values():
                child.stop(_SECONDS_TO_STOP)

    def wake(self, queue: Queue) -> None:
        with self._lock:
            self._children[queue].wake()

    def _supervise(self, stopping: threading.Event) -> None:
        while not stopping.wait(1):
            for queue, child in self._children.items():
                if fault := child.check(self._patience):
                    log.warning("The %s worker %s; starting another", queue, fault)
                    with self._lock:
                        child.stop(0)
                        self._children[queue] = _Child(queue)


class _Child:
    """Its input wakes it, and its output shows that it lives."""

    def __init__(self, queue: Queue) -> None:
        level = str(log.getEffectiveLevel())
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "hardshot_worker.runtime.embedded", queue, level],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,  # Ctrl-C is for the parent, which then stops it in order.
        )
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._input, self._output = self._process.stdin, self._process.stdout
        for pipe in (self._input, self._output):
            os.set_blocking(pipe.fileno(), False)
        self._silent_checks = 0  # Not a time, which would also pass while a laptop sleeps.

    def wake(self) -> None:
        # A full pipe means the child is already due to look; a new child looks when it starts.
        with contextlib.suppress(OSError, ValueError):
            self._input.write(b"\n")

    def check(self, patience: float) -> str | None:
        """Call once a second. Returns what is wrong with it, if anything is."""
        self._silent_checks = 0 if self._output.read(2**16) else self._silent_checks + 1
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
        self._output.close()
