"""Requests that wait for a job, and waking them when a worker has finished an attempt at it."""

import asyncio
import contextlib
import threading
from collections.abc import Iterator


class Waiters:
    def __init__(self) -> None:
        self._events: dict[asyncio.Event, tuple[str, asyncio.AbstractEventLoop]] = {}
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def watching(self, job_id: str) -> Iterator[asyncio.Event]:
        """Enter it before reading the job's row, so that no ending falls between the two."""
        event = asyncio.Event()
        with self._lock:
            self._events[event] = (job_id, asyncio.get_running_loop())
        try:
            yield event
        finally:
            with self._lock:
                del self._events[event]

    def wake(self, job_id: str) -> None:
        """From any thread."""
        with self._lock:
            for event, (watched, loop) in self._events.items():
                if watched == job_id:
                    loop.call_soon_threadsafe(event.set)
