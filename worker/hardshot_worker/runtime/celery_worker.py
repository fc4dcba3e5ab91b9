"""`hardshot worker`: a Celery worker with one child process, which a message sets to work."""

import contextlib
import functools
import mmap
import os
import socket

from celery import signals

from hardshot.jobs.dispatch import RUN_NEXT, CeleryDispatcher, celery_app
from hardshot.jobs.kinds import Queue
from hardshot.settings import Settings, load_settings
from hardshot.storage.backend import open_backend
from hardshot_worker.runtime.answering import answer_from_redis
from hardshot_worker.runtime.heartbeat import heartbeat
from hardshot_worker.runtime.runner import DeviceLostError, Runner


class _SharedFlag:
    """One byte that forked children share. It has no lock that a killed child could leave held."""

    def __init__(self) -> None:
        self._byte = mmap.mmap(-1, 1)

    def set(self) -> None:
        self._byte[0] = 1

    def is_set(self) -> bool:
        return bool(self._byte[0])


_STOPPING = _SharedFlag()
_BEATING = contextlib.ExitStack()


def run_worker(settings: Settings, queue: Queue) -> int:
    """Work until stopped, and return the exit code. On SIGTERM the running job is given back."""
    app = celery_app(settings)
    backend = open_backend(settings)
    backend.prepare()
    if queue == Queue.PREDICT:
        return answer_from_redis(settings)
    backend.db.engine.dispose()  # The forked child must not inherit a connection.
    signals.worker_shutting_down.connect(lambda **_: _STOPPING.set(), weak=False)
    signals.setup_logging.connect(lambda **_: None, weak=False)  # Ours stays as it is.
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
    # In the child: a thread of this process could hold a lock at the moment of a fork.
    signals.worker_process_init.connect(
        lambda **_: _BEATING.enter_context(heartbeat(settings, queue)), weak=False
    )
    signals.worker_process_shutdown.connect(lambda **_: _BEATING.close(), weak=False)
    worker.start()
    return int(worker.exitcode or 0)


def _run_next(queue: str) -> None:
    try:
        while not _STOPPING.is_set() and _runner(Queue(queue)).run_next():
            pass
    except DeviceLostError:
        _BEATING.close()
        os._exit(1)  # Celery would catch an exit. It replaces a child that dies.


@functools.cache
def _runner(queue: Queue) -> Runner:
    # Made in the child, which then loads torch at its first job: torch does not survive a fork,
    # and Celery kills a child that takes over four seconds to start.
    settings = load_settings()
    return Runner(settings, queue, _STOPPING, CeleryDispatcher(settings).announce)
