"""The background thread that recovers jobs and collects abandoned files. Any number may run."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator

from hardshot.core import holds, jobs
from hardshot.core.backend import Backend
from hardshot.core.dispatch import Dispatcher

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_COLLECTIONS = 3600


@contextlib.contextmanager
def sweeping(backend: Backend, dispatcher: Dispatcher) -> Iterator[None]:
    stop = threading.Event()
    thread = threading.Thread(target=_run, args=(backend, dispatcher, stop), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _run(backend: Backend, dispatcher: Dispatcher, stop: threading.Event) -> None:
    lease = backend.settings.lease_seconds
    next_collection = time.monotonic()
    while not stop.wait(lease / 6):
        try:
            with backend.db.write() as session:
                queues = jobs.sweep(session, lease)
            for queue in queues:
                dispatcher.wake(queue)
            if time.monotonic() >= next_collection:
                next_collection = time.monotonic() + _SECONDS_BETWEEN_COLLECTIONS
                holds.collect_abandoned(backend)
        except Exception:
            log.exception("A sweep failed; the next one will try again")
