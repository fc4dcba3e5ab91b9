"""Jobs outlive the processes that run them."""

import os
import signal

import pytest

from hardshot.core.tables import JobRow
from tests.pictures import tiny_episode, zipped
from tests.service.processes import Deployment, finished, until, upload

LONG = zipped(tiny_episode(queries=900))


def job(deployment, episode_id):
    with deployment.db.read() as session:
        return session.get_one(JobRow, episode_id)


def begin(deployment):
    """Upload a long episode, and return its job once a worker is partway through."""
    deployment.db = deployment.backend().db
    episode_id = upload(deployment.http(), LONG, wait=False).json()["id"]
    until(lambda: job(deployment, episode_id).done)
    return job(deployment, episode_id)


def worker_pid(running):
    return int(running.worker.rpartition(":")[2])


def assert_finished_on_a_later_attempt(deployment, begun):
    episode = finished(deployment.http(), begun.id)
    assert (episode["status"], len(episode["result"]["predictions"])) == ("succeeded", 1800)
    assert job(deployment, begun.id).attempt > 1


def test_the_embedded_runner_replaces_a_killed_worker(tmp_path):
    with Deployment(tmp_path, lease_seconds=3) as deployment:
        deployment.listen()
        begun = begin(deployment)
        os.kill(worker_pid(begun), signal.SIGKILL)
        assert_finished_on_a_later_attempt(deployment, begun)


@pytest.mark.parametrize(("how", "code"), [(signal.SIGTERM, 0), (signal.SIGKILL, -9)])
def test_a_stopped_service_gives_its_job_back_and_finishes_it_at_the_next_start(
    tmp_path, how, code
):
    with Deployment(tmp_path) as deployment:
        server = deployment.listen()
        begun = begin(deployment)
        assert server.stop(how) == code
        until(lambda: job(deployment, begun.id).status == "queued")
        assert job(deployment, begun.id).crashes == 0
        deployment.listen()
        assert_finished_on_a_later_attempt(deployment, begun)


def test_an_upload_while_redis_is_down_survives_that_and_a_killed_celery_worker(celery):
    celery.listen("api")
    waiting = upload(celery.http(), tiny_episode(), wait=False).json()
    celery.server.wait_for("The broker took no message")
    with celery.redis():
        worker = celery.start("worker")
        assert finished(celery.http(), waiting["id"])["status"] == "succeeded"
        begun = begin(celery)
        os.kill(worker_pid(begun), signal.SIGKILL)
        assert_finished_on_a_later_attempt(celery, begun)
        assert worker.stop() == 0


def test_quotas_count_each_users_waiting_episodes_and_stored_bytes(celery):
    celery.settings |= {"max_waiting_episodes": 2, "max_stored_bytes": "20kB"}
    celery.listen("api")  # With no worker, everything waits.
    celery.db = celery.backend().db
    busy, other = celery.http(), celery.http(celery.new_key("other"))
    first, second, third = (upload(busy, tiny_episode(), wait=False) for _ in range(3))
    assert (third.status_code, third.json()["code"]) == (429, "too_many_waiting")
    assert upload(other, tiny_episode(shots=20), wait=False).json()["code"] == "storage_full"
    accepted = (first, second, upload(other, tiny_episode(), wait=False))
    assert [job(celery, response.json()["id"]).rank for response in accepted] == [0, 1, 0]
