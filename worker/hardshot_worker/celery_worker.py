"""`hardshot worker`: a Celery worker with one child process, which runs one job a message."""

import functools
import os
import socket
from typing import TYPE_CHECKING

from hardshot.core.backend import open_backend
from hardshot.core.dispatch import RUN_NEXT, celery_app
from hardshot.core.queues import Queue
from hardshot.core.settings import Settings, load_settings

if TYPE_CHECKING:
    from hardshot_worker.runner import Runner


def run_worker(settings: Settings, queue: Queue) -> int:
    """Work until stopped, and return the exit code. SIGTERM lets the running job finish."""
    app = celery_app(settings)
    db = open_backend(settings).db
    db.migrate()
    db.engine.dispose()  # The forked child must not inherit a connection.
    app.task(name=RUN_NEXT)(_run_next)
    worker = app.Worker(
        hostname=f"{queue}-{os.getpid()}@{socket.gethostname()}",
        queues=[queue.value],
        pool_cls="prefork",
        concurrency=1,
        loglevel="INFO",
        redirect_stdouts=False,
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    worker.start()
    return int(worker.exitcode or 0)


def _run_next(queue: str) -> None:
    _runner().run_next(Queue(queue))


@functools.cache
def _runner() -> "Runner":
    # Imported in the child, at its first job: torch does not survive a fork, and Celery kills a
    # child that takes over four seconds to start.
    from hardshot_worker.runner import Runner  # noqa: PLC0415

    return Runner(load_settings())
