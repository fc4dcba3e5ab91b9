"""Telling a worker that a job is waiting: the one difference between the two ways to run.

A wake-up may be lost or repeated. The sweeper sends another, and a worker that finds nothing to
claim does nothing.
"""

import contextlib
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from celery import Celery

from hardshot.core.background import in_background
from hardshot.core.errors import SetupError
from hardshot.core.queues import Queue
from hardshot.core.settings import Settings

log = logging.getLogger(__name__)

RUN_NEXT = "hardshot.run_next"
_SECONDS_TO_STOP = 10


class Dispatcher(Protocol):
    def running(self) -> contextlib.AbstractContextManager[None]:
        """`wake` works for the length of this block."""

    def wake(self, queue: Queue) -> None:
        """Never blocks and never raises."""


class EmbeddedDispatcher:
    """One supervised child process for each queue, woken through its standard input."""

    def __init__(self) -> None:
        self._children: dict[Queue, subprocess.Popen[bytes]] = {}
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._children = {queue: _spawn(queue) for queue in Queue}
        try:
            with in_background(self._supervise):
                yield
        finally:
            self._stop_children()

    def wake(self, queue: Queue) -> None:
        # A full pipe means the child is already due to look; a new child looks when it starts.
        with self._lock, contextlib.suppress(OSError, ValueError):
            if pipe := self._children[queue].stdin:
                pipe.write(b"\n")

    def _stop_children(self) -> None:
        for child in self._children.values():
            try:
                child.communicate(timeout=_SECONDS_TO_STOP)  # Closing its input asks it to stop.
            except subprocess.TimeoutExpired:
                child.kill()
                child.wait()

    def _supervise(self, stopping: threading.Event) -> None:
        while not stopping.wait(1):
            for queue, child in self._children.items():
                if (code := child.poll()) is not None:
                    log.warning("The %s worker ended with code %d; starting another", queue, code)
                    with self._lock:
                        child.communicate()
                        self._children[queue] = _spawn(queue)


def _spawn(queue: Queue) -> subprocess.Popen[bytes]:
    child = subprocess.Popen(
        [
            sys.executable,
            "-P",
            "-m",
            "hardshot_worker.embedded",
            queue,
            str(log.getEffectiveLevel()),
        ],
        stdin=subprocess.PIPE,
        bufsize=0,
        start_new_session=True,  # Ctrl-C is for the parent, which then stops the child in order.
    )
    assert child.stdin is not None
    os.set_blocking(child.stdin.fileno(), False)
    return child


class CeleryDispatcher:
    """Publishes from a thread of its own, so that a slow broker never holds up an upload."""

    def __init__(self, settings: Settings) -> None:
        self._app = celery_app(settings)
        self._publisher = ThreadPoolExecutor(max_workers=1)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._publisher.shutdown(cancel_futures=True)
            self._app.close()

    def wake(self, queue: Queue) -> None:
        self._publisher.submit(self._publish, queue)

    def _publish(self, queue: Queue) -> None:
        try:
            self._app.send_task(RUN_NEXT, args=[queue.value], queue=queue.value, retry=False)
        except Exception as error:
            log.warning("The broker took no message (%s); the sweeper will try again", error)


def celery_app(settings: Settings) -> Celery:
    if not (settings.broker_url or "").startswith(("redis://", "rediss://", "redis+socket://")):
        raise SetupError(
            "Set HARDSHOT_BROKER_URL to a Redis server, as in redis://localhost:6379/0, "
            "or use `hardshot serve`, which needs none."
        )
    app = Celery("hardshot", broker=settings.broker_url, set_as_current=False)
    app.conf.update(
        # Leases recover jobs, so messages are acknowledged early and results are not kept.
        task_ignore_result=True,
        worker_disable_prefetch=True,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        # Without timeouts a frozen Redis blocks its caller for good.
        broker_transport_options={"socket_timeout": 5, "socket_connect_timeout": 5},
    )
    return app
