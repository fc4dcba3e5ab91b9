"""Telling a worker that a job is waiting: the one difference between the two ways to run.

A wake-up may be lost or repeated. The sweeper sends another, and a worker that finds nothing to
claim does nothing.
"""

import contextlib
import logging
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from celery import Celery

from hardshot.errors import SetupError
from hardshot.jobs.kinds import Queue
from hardshot.settings import Settings

log = logging.getLogger(__name__)

RUN_NEXT = "hardshot.run_next"
# A woken worker empties its queue, so more wake-ups than workers add nothing.
_MOST_UNSENT = 16
_MOST_UNREAD = 200


class Dispatcher(Protocol):
    def running(self) -> contextlib.AbstractContextManager[None]:
        """`wake` works for the length of this block."""

    def wake(self, queue: Queue) -> None:
        """Never blocks and never raises."""


class CeleryDispatcher:
    """Publishes from a thread of its own, so that a slow broker never holds up an upload."""

    def __init__(self, settings: Settings) -> None:
        self._app = celery_app(settings)
        self._publisher = ThreadPoolExecutor(max_workers=1)
        self._room = threading.Semaphore(_MOST_UNSENT)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._publisher.shutdown(cancel_futures=True)
            self._app.close()

    def wake(self, queue: Queue) -> None:
        if self._room.acquire(blocking=False):
            self._publisher.submit(self._publish, queue)

    def _publish(self, queue: Queue) -> None:
        try:
            with self._app.producer_or_acquire() as producer:
                producer.connection.ensure_connection(max_retries=0)
                if producer.channel.client.llen(queue.value) < _MOST_UNREAD:
                    self._app.send_task(
                        RUN_NEXT, [queue.value], queue=queue.value, producer=producer, retry=False
                    )
        except Exception as error:
            log.warning("The broker took no message (%s); the sweeper will try again", error)
        finally:
            self._room.release()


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
