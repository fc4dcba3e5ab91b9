"""A worker's heartbeat, which lists it for admins and health checks."""

import contextlib
import functools
import logging
import os
import socket
import subprocess
import sys
import threading
from datetime import timedelta

from sqlalchemy import delete
from sqlalchemy.exc import SQLAlchemyError

from hardshot.db.tables import WorkerRow, now
from hardshot.jobs.kinds import Queue
from hardshot.process.background import in_background
from hardshot.settings import Settings
from hardshot.storage.backend import open_backend

log = logging.getLogger(__name__)

_FORGOTTEN_AFTER = timedelta(days=1)
_BEATS_A_LEASE = 3


def worker_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def heartbeat(settings: Settings, queue: Queue) -> contextlib.AbstractContextManager[None]:
    """Be listed for the length of the block."""
    return in_background(functools.partial(_beat, settings, queue))


def _beat(settings: Settings, queue: Queue, stopped: threading.Event) -> None:
    db, name, device = open_backend(settings).db, worker_name(), _device(settings)
    while True:
        leaving = stopped.is_set()
        try:
            with db.write() as session:
                session.merge(WorkerRow(name=name, queue=queue, device=device, seen_at=now()))
                gone = (
                    WorkerRow.name == name
                    if leaving
                    else WorkerRow.seen_at < now() - _FORGOTTEN_AFTER
                )
                session.execute(delete(WorkerRow).where(gone))
        except SQLAlchemyError as error:
            log.warning("The worker could not report in: %s", error)
        if leaving:
            return
        stopped.wait(settings.lease_seconds / _BEATS_A_LEASE)


def _device(settings: Settings) -> str:
    if settings.device != "auto":
        return settings.device
    # Asked of another process, so that this one need not load torch.
    command = [sys.executable, "-P", "-m", "hardshot_worker.runtime.check_device", "auto"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    return answer.stdout.strip() or "unknown"
