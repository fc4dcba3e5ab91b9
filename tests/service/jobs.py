"""Looking at jobs, and keeping them running for as long as a test needs."""

import contextlib
import os
from pathlib import Path

from hardshot.db.tables import JobRow
from harness.images import tiny_episode
from harness.processes import until, upload
from tests.service.shortcuts.sitecustomize import SLOW_MOTION_VARIABLE

LONG_QUERIES = 200


@contextlib.contextmanager
def slow_motion():
    """Within the block, every worker pauses at each image and each training step."""
    marker = Path(os.environ[SLOW_MOTION_VARIABLE])
    marker.touch()
    try:
        yield
    finally:
        marker.unlink()


@contextlib.contextmanager
def partway(service, seed=0):
    """Gives the job of an episode that a worker has begun, and that is far from its end."""
    with slow_motion():
        files = tiny_episode(seed, queries=LONG_QUERIES // 2)
        episode_id = upload(service.http(), files, wait=False).json()["id"]
        until(lambda: job_row(service, episode_id).done)
        job = job_row(service, episode_id)
        assert (job.status, job.done < job.total) == ("running", True)
        yield job


def job_row(service, job_id):
    with service.backend().db.read() as session:
        return session.get_one(JobRow, job_id)


def worker_pid(job):
    return int(job.worker.rpartition(":")[2])
