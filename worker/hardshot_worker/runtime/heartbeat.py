"""A worker's heartbeat, which lists it for admins and health checks."""

import contextlib
import functools
import logging
import os
import socket
import threading
from datetime import timedelta

from sqlalchemy import delete
from sqlalchemy.exc import SQLAlchemyError

from hardshot.db.tables import WorkerRow, now
from hardshot.errors import SetupError
from hardshot.jobs.kinds import Queue
from hardshot.process.background import in_background
from hardshot.process.device import worker_device
from hardshot.settings import Settings
from hardshot.storage.backend import open_backend
from hardshot_models.spec.slowdowns import current_slowdown

log = logging.getLogger(__name__)

_FORGOTTEN_AFTER = timedelta(days=1)
_BEATS_A_LEASE = 3


def worker_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def heartbeat(settings: Settings, queue: Queue) -> contextlib.AbstractContextManager[None]:
    """Keep this worker's row fresh for the length of the block."""
    return in_background(functools.partial(_beat, settings, queue))


def _beat(settings: Settings, queue: Queue, stopped: threading.Event) -> None:
    try:
        db = open_backend(settings, connections=1).db
        name, device = worker_name(), worker_device(settings)
    except SetupError as error:
        log.error("The worker does not report in, because it cannot work. %s", error)
        return
    while True:
        leaving = stopped.is_set()
        try:
            with db.write() as session:
                row = session.merge(WorkerRow(name=name, queue=queue, device=device, seen_at=now()))
                row.slowdown = current_slowdown()
                gone = (
                    WorkerRow.name == name
                    if leaving
                    else WorkerRow.seen_at < now() - _FORGOTTEN_AFTER
                )
                session.execute(delete(WorkerRow).where(gone))
        except SQLAlchemyError as error:
            log.warning("The worker could not report in: %s", error)
        if leaving:
            db.engine.dispose()
            return
        stopped.wait(settings.lease_seconds / _BEATS_A_LEASE)
        device = worker_device(settings)  # Its first job may have found the GPU unusable.
