"""Running one job under the job protocol, whichever way the worker was woken."""

import functools
import logging
import os
import socket
import threading
import time

from sqlalchemy.exc import OperationalError

from hardshot.core import jobs
from hardshot.core.backend import open_backend
from hardshot.core.background import in_background
from hardshot.core.errors import ServiceError
from hardshot.core.queues import Queue
from hardshot.core.settings import Settings
from hardshot_models.devices import choose_device
from hardshot_worker.attempt import Attempt, StoppingError, heartbeat
from hardshot_worker.evaluate import evaluate
from hardshot_worker.predictors import Predictors

log = logging.getLogger(__name__)


class Runner:
    """A worker process's state: its connections, and the models that it keeps warm."""

    def __init__(self, settings: Settings, stopping: threading.Event | None = None) -> None:
        device = choose_device(settings.device)
        self._backend = open_backend(settings)
        self._stopping = stopping or threading.Event()
        self._predictors = Predictors(self._backend, device)
        self._name = f"{socket.gethostname()}:{os.getpid()}"
        log.info("Worker %s computes on the %s", self._name, device.type.upper())

    def run_next(self, queue: Queue) -> bool:
        """Run the most deserving job of the queue. Returns whether there may be more."""
        backend = self._backend
        try:
            with backend.db.write() as session:
                claim = jobs.claim_next(session, queue, self._name, backend.settings.lease_seconds)
            if claim is None:
                return False
            with in_background(functools.partial(heartbeat, backend, claim)):
                self._run(Attempt(backend, claim, self._stopping))
        except jobs.ClaimLostError:
            log.info("Left a job that was deleted, timed out or given to another worker")
        except OperationalError as error:
            log.error("The database is unavailable; the sweeper will retry the job: %s", error.orig)
            return False
        return True

    def _run(self, attempt: Attempt) -> None:
        claim, started = attempt.claim, time.monotonic()
        try:
            evaluate(attempt, self._predictors)
        except (jobs.ClaimLostError, OperationalError):
            raise
        except StoppingError:
            with self._backend.db.write() as session:
                jobs.give_back(session, claim)
        except ServiceError as error:
            self._fail(claim, error)
        except Exception:
            log.exception("Job %s hit a fault", claim.job_id)
            detail = "The worker failed on this job. Its log has the details."
            self._fail(claim, ServiceError("internal_error", detail))
        else:
            log.info("Job %s succeeded in %.2f s", claim.job_id, time.monotonic() - started)

    def _fail(self, claim: jobs.Claim, error: ServiceError) -> None:
        with self._backend.db.write() as session:
            jobs.fail(session, claim, error)
        log.info("Job %s failed: %s", claim.job_id, error.code)
