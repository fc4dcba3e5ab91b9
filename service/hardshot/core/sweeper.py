"""Recovering jobs and collecting abandoned files. Any number of sweepers may run at once."""

import logging
import threading
import time

from hardshot.core import holds, jobs
from hardshot.core.backend import Backend
from hardshot.core.dispatch import Dispatcher

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_COLLECTIONS = 3600


def sweep_until(backend: Backend, dispatcher: Dispatcher, stop: threading.Event) -> None:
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
