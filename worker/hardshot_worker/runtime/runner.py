"""Running one job under the job protocol, whichever way the worker was woken."""

import contextlib
import functools
import logging
import pkgutil
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn, TypeVar

from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from hardshot.db.database import WORKER_CONNECTIONS
from hardshot.errors import ServiceError, StorageError, UnavailableError
from hardshot.jobs import lifecycle
from hardshot.jobs.kinds import Queue
from hardshot.process.background import importing, in_background
from hardshot.process.logs import log_fields
from hardshot.process.outages import as_outage, brief_cause, cause, explain
from hardshot.settings import Settings
from hardshot.storage.backend import open_backend
from hardshot_models.spec.errors import DeviceError
from hardshot_worker.attempt import (
    Attempt,
    Flag,
    PostponedError,
    PreemptedError,
    StoppingError,
    renew_lease,
)
from hardshot_worker.runtime.heartbeat import worker_name
from hardshot_worker.tasks import TASKS

log = logging.getLogger(__name__)

T = TypeVar("T")

_SECONDS_BETWEEN_LOOKS = 0.05
_TRIES_AFTER_REFUSALS = 3
_TRIES_AFTER_OUTAGES = 7


class DeviceLostError(Exception):
    """This process cannot compute any more. It must end, so that a new one takes its place."""


class Runner:
    """A worker process's state: its connections, and what its kind of job keeps warm.

    `announce` is called with a job's id at the end of each attempt. With `exports`, it runs the
    queue's exports, and otherwise all of its other jobs.
    """

    def __init__(
        self,
        settings: Settings,
        queue: Queue,
        stopping: Flag,
        announce: Callable[[str], None],
        *,
        exports: bool = False,
    ) -> None:
        self._backend = open_backend(settings, WORKER_CONNECTIONS)
        self._queue, self._stopping, self._exports = queue, stopping, exports
        self._name, self._announce = worker_name(), announce
        self._work: Callable[[Attempt], None] | None = None
        # Until it has warmed up, it has no device to check and no memory to release.
        self._check: Callable[[], object] = lambda: None
        self._release: Callable[[], None] = lambda: None
        self._is_busy = False
        self._wake_ups = self._wake_ups_without_export = 0

    def warm_up(self) -> Callable[[Attempt], None]:
        """Load torch, which a worker that may never get a job need not do before it has one."""
        if self._work is None:
            with importing():
                from hardshot_models import devices  # noqa: PLC0415

                task = pkgutil.resolve_name(TASKS[self._queue])
            device = devices.choose_device(self._backend.settings.device)
            self._check = lambda: devices.check_device(device)
            self._release = lambda: devices.release_memory(device)
            self._work = task(self._backend, device)
            log.info("Worker %s computes on the %s", self._name, device.type.upper())
        return self._work

    def run_next(self) -> bool:
        """Run the most deserving job of the queue. Returns whether there may be more."""
        self._wake_ups += 1
        lease = self._backend.settings.lease_seconds
        claim = self._patiently(
            lambda s: lifecycle.claim_next(s, self._queue, self._name, lease, exports=self._exports)
        )
        if claim is None:
            if self._is_busy:
                self._release()
            self._is_busy = False
            return False
        self._is_busy = True
        self._hold(claim)
        return True

    def export_waits(self) -> bool:
        """Whether an export is queued. An export wakes a worker as any job does, so an idle one
        need not ask the database again until its next wake-up. A busy one gets no wake-ups."""
        wake_ups = self._wake_ups  # Read first: one that comes during the query needs another.
        if self._is_busy or wake_ups != self._wake_ups_without_export:
            with contextlib.suppress(SQLAlchemyError), self._backend.db.read() as session:
                if lifecycle.export_waits(session):
                    return True
                self._wake_ups_without_export = wake_ups
        return False

    @contextlib.contextmanager
    def _making_room(self, long: lifecycle.Claim) -> Iterator[None]:
        ended = threading.Event()
        with ThreadPoolExecutor(1) as beside:
            running = beside.submit(self._run_short_episodes, long, ended)
            try:
                yield
            finally:
                ended.set()
        running.result()

    def _run_short_episodes(self, long: lifecycle.Claim, ended: threading.Event) -> None:
        db, lease = self._backend.db, self._backend.settings.lease_seconds
        while not self._stopping.is_set() and not ended.wait(_SECONDS_BETWEEN_LOOKS):
            claim = None
            with contextlib.suppress(SQLAlchemyError):  # The long job will meet an outage itself.
                with db.read() as session:
                    if not lifecycle.short_episode_waits(session, long):
                        continue
                with db.write() as session:
                    claim = lifecycle.claim_next(
                        session, self._queue, self._name, lease, only_short=True
                    )
            if claim:
                self._hold(claim)

    def _hold(self, claim: lifecycle.Claim) -> None:
        backend = self._backend
        with log_fields(job_id=claim.job_id, attempt=claim.attempt, request_id=claim.request_id):
            try:
                with in_background(functools.partial(renew_lease, backend, claim)):
                    self._run(claim)
            except lifecycle.ClaimLostError:
                log.info("Job %s was deleted, cancelled, timed out or taken over", claim.job_id)
            finally:
                self._announce(claim.job_id)

    def _run(self, claim: lifecycle.Claim) -> None:
        started, give_back = time.monotonic(), functools.partial(lifecycle.give_back, claim=claim)
        try:
            self.warm_up()(Attempt(self._backend, claim, self._stopping, self._making_room))
        except lifecycle.ClaimLostError:
            raise
        except (StoppingError, PostponedError):
            self._patiently(give_back)
        except PreemptedError:
            self._patiently(functools.partial(lifecycle.preempt, claim=claim))
            log.info("Job %s was preempted after %.2f s", claim.job_id, time.monotonic() - started)
        except DeviceError as error:  # At the start, so the job is not to blame.
            self._end_process(give_back, error)
        except Exception as error:
            self._check_device(claim)
            if isinstance(error, ServiceError):
                self._fail(claim, error)
            elif explained := explain(error):
                self._back_off(claim, error, explained)
            else:
                log.exception("Job %s hit a fault", claim.job_id)
                detail = "The worker failed on this job. Its log has the details."
                self._fail(claim, ServiceError("internal_error", detail))
        else:
            log.info("Job %s succeeded in %.2f s", claim.job_id, time.monotonic() - started)

    def _back_off(self, claim: lifecycle.Claim, error: Exception, explained: ServiceError) -> None:
        """Queue a job again after an outage. While the store is down or full for everyone, it waits
        for as long as that takes."""
        log.error("Job %s was interrupted: %s", claim.job_id, cause(error))
        tries: int | None = _TRIES_AFTER_REFUSALS
        if as_outage(error):
            tries = _TRIES_AFTER_OUTAGES if self._store_works() else None
            detail = f"The job kept failing, though others can run: {brief_cause(error)}."
            explained = UnavailableError(explained.code, f"{detail} Tell whoever runs the service.")
        settings = self._backend.settings
        self._patiently(lambda s: lifecycle.back_off(s, claim, explained, tries, settings))
        if tries is None:
            self._pause()

    def _store_works(self) -> bool:
        try:
            self._backend.blobs.check_writable()
            self._backend.check_database_room()
        except (OSError, StorageError):
            return False
        return True

    def _check_device(self, claim: lifecycle.Claim) -> None:
        """Check that the device still computes. After a CUDA fault, every later operation of the
        process fails too."""
        try:
            self._check()
        except DeviceError as error:
            self._end_process(functools.partial(lifecycle.crash, claim=claim), error)

    def _end_process(
        self, release_job: Callable[[Session], object], error: DeviceError
    ) -> NoReturn:
        log.exception("The worker gives its job back, and restarts")
        with contextlib.suppress(lifecycle.ClaimLostError):
            self._patiently(release_job)
        raise DeviceLostError(error) from error

    def _patiently(self, write: Callable[[Session], T]) -> T | None:
        """Run one transaction, waiting for the database if it is down. Returns None if the worker
        must stop first."""
        while True:
            try:
                with self._backend.db.write() as session:
                    return write(session)
            except Exception as error:
                if as_outage(error) is None:
                    raise
                log.error("Waiting for the database: %s", cause(error))
            if self._stopping.is_set():
                return None
            self._pause()

    def _pause(self) -> None:
        time.sleep(self._backend.settings.tick_seconds)

    def _fail(self, claim: lifecycle.Claim, error: ServiceError) -> None:
        self._patiently(lambda session: lifecycle.fail(session, claim, error))
        log.info("Job %s failed: %s", claim.job_id, error.code)
