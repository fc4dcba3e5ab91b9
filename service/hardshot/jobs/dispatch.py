"""Waking a worker for a job, and a request for its result: all that differs between the two ways
to run.

A wake-up may be lost or repeated. The sweeper sends another, a worker that finds nothing to claim
does nothing, and a waiting request reads its job's row now and then.
"""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

from celery import Celery

from hardshot.errors import SetupError
from hardshot.jobs.kinds import Queue
from hardshot.jobs.waiters import Waiters
from hardshot.process.background import in_background
from hardshot.settings import Settings

log = logging.getLogger(__name__)

RUN_NEXT = "hardshot.run_next"
_ENDED_CHANNEL = "hardshot.ended"
_SECONDS_BETWEEN_LISTENS = 0.2
_SECONDS_TO_RECONNECT = 2
# A woken worker empties its queue, so more wake-ups than workers add nothing.
_MOST_UNSENT = 16
_MOST_UNREAD = 200


class Dispatcher(Protocol):
    waiters: Waiters
    seconds_to_start_worker: float
    """How long a worker of its own may take to report in. Zero if it starts none."""

    def running(self) -> contextlib.AbstractContextManager[None]:
        """`wake` works, and `waiters` are woken, for the length of this block."""

    def wake(self, queue: Queue) -> None:
        """Never blocks and never raises."""


class CeleryDispatcher:
    """Publishes from a thread of its own, so that a slow broker never holds up an upload."""

    def __init__(self, settings: Settings) -> None:
        self._app = celery_app(settings)
        self._publisher = ThreadPoolExecutor(max_workers=1)
        self._room = threading.Semaphore(_MOST_UNSENT)
        self.waiters, self.seconds_to_start_worker = Waiters(), 0.0

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        try:
            with in_background(self._listen):
                yield
        finally:
            self._publisher.shutdown(cancel_futures=True)
            self._app.close()

    def wake(self, queue: Queue) -> None:
        def send(producer: Any) -> None:
            if producer.channel.client.llen(queue.value) < _MOST_UNREAD:
                self._app.send_task(
                    RUN_NEXT, [queue.value], queue=queue.value, producer=producer, retry=False
                )

        self._publish_soon(send)

    def announce(self, job_id: str) -> None:
        """From a worker: tell every API process that an attempt at this job has ended."""
        self._publish_soon(lambda producer: producer.channel.client.publish(_ENDED_CHANNEL, job_id))

    def _publish_soon(self, send: Callable[[Any], None]) -> None:
        if self._room.acquire(blocking=False):
            self._publisher.submit(self._publish, send)

    def _publish(self, send: Callable[[Any], None]) -> None:
        try:
            with self._app.producer_or_acquire() as producer:
                producer.connection.ensure_connection(max_retries=0)
                send(producer)
        except Exception as error:
            log.warning("The broker took no message (%s); the job is only delayed", error)
        finally:
            self._room.release()

    def _listen(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            try:
                with self._app.connection_for_read() as connection:
                    client = connection.ensure_connection(max_retries=0).default_channel.client
                    with client.pubsub(ignore_subscribe_messages=True) as messages:
                        messages.subscribe(_ENDED_CHANNEL)
                        while not stopping.is_set():
                            if message := messages.get_message(timeout=_SECONDS_BETWEEN_LISTENS):
                                self.waiters.wake(message["data"].decode())
            except Exception as error:
                log.debug("The broker cannot be listened to: %s", error)
                stopping.wait(_SECONDS_TO_RECONNECT)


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
