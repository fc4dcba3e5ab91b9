"""A training job loses nothing to what befalls its worker, which is a real process."""

import contextlib
import functools
import os
import signal
from pathlib import Path

import pytest
from sqlalchemy import select

from hardshot.db.tables import ModelVersionRow
from hardshot.jobs.dispatch import CeleryDispatcher
from harness.processes import (
    until,
)
from tests.service.in_process import Service
from tests.service.jobs import job_row, slow_motion, worker_pid
from tests.service.training import (
    JOBS,
    ended,
    new_dataset,
    start,
    trained,
)

pytestmark = pytest.mark.slow

PLAN = {"epochs": 12, "steps_per_epoch": 2, "recipe": "arnold2021", "shots": 1, "strategy": "act"}


def weights(deployment, job):
    named = select(ModelVersionRow.card).where(ModelVersionRow.name == job["name"])
    with deployment.backend().db.read() as session:
        (card,) = session.scalars(named)
    return card["weights"]["sha256"]


def after_an_epoch(service, job_id, attempt):
    """The job's row, once this attempt or a later one has finished an epoch."""
    http = service.http()

    def epochs():
        return len(http.get(f"{JOBS}/{job_id}").json()["curves"])

    until(lambda: job_row(service, job_id).attempt >= attempt)
    before = max(epochs(), 1)
    until(lambda: epochs() > before)
    return job_row(service, job_id)


def assert_has_low_priority(pid):
    assert os.getpriority(os.PRIO_PROCESS, pid) >= 10
    if (autogroup := Path(f"/proc/{pid}/autogroup")).exists():
        assert autogroup.read_text().endswith("nice 10\n")


@pytest.mark.parametrize("mode", ["embedded", "celery"])
def test_a_job_that_is_killed_cancelled_and_restarted_ends_with_the_same_weights(
    mode, request, tmp_path
):
    with contextlib.ExitStack() as stack:
        if mode == "celery":
            service = request.getfixturevalue("celery")
            stack.enter_context(service.redis())
            service.listen_in_process(CeleryDispatcher)
            start_worker = functools.partial(service.start, "worker", "--queue", "train")
        else:
            service = stack.enter_context(Service(tmp_path, lease_seconds=3))
            start_worker = service.listen
        process, http = start_worker(), service.http()
        dataset = new_dataset(http, 6, 3)
        with slow_motion():
            url = start(http, dataset, **PLAN)
            job = after_an_epoch(service, url.rpartition("/")[2], 1)
            assert_has_low_priority(worker_pid(job))
            os.kill(worker_pid(job), signal.SIGKILL)
            job = after_an_epoch(service, job.id, job.attempt + 1)
            assert http.post(f"{url}/cancel").json()["status"] == "cancelled"
            assert http.post(f"{url}/resume").json()["status"] in ("queued", "running")
            job = after_an_epoch(service, job.id, job.attempt + 1)
            assert process.stop() == 0
        assert job_row(service, job.id).status == "queued"
        start_worker()

        broken, unbroken = ended(service.http(), url), trained(service.http(), dataset, **PLAN)
        assert job_row(service, job.id).attempt >= 4
        assert weights(service, broken) == weights(service, unbroken)
        assert broken["curves"] == unbroken["curves"]
