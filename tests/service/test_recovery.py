"""No accepted episode is lost or finished twice, whatever happens to the processes and servers."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from redis import Redis
from sqlalchemy import select, text

from hardshot.db.tables import JobRow
from hardshot.storage.blobs import content_key
from harness.images import tiny_episode, zipped
from harness.processes import (
    ADMIN_KEY,
    Deployment,
    assert_problem,
    finished,
    until,
    upload,
)
from harness.servers import PostgreSQL


def long_episode(seed):
    return zipped(tiny_episode(seed, queries=500))


def job(deployment, episode_id):
    with deployment.backend().db.read() as session:
        return session.get_one(JobRow, episode_id)


def begin(deployment, seed=0):
    """Upload a long episode, and return its job once a worker is partway through."""
    episode_id = upload(deployment.http(), long_episode(seed), wait=False).json()["id"]
    until(lambda: job(deployment, episode_id).done)
    return job(deployment, episode_id)


def signal_worker(running, how):
    os.kill(int(running.worker.rpartition(":")[2]), how)


def assert_succeeds(deployment, episode_id):
    episode = finished(deployment.http(), episode_id)
    assert episode["status"] == "succeeded", episode["error"]
    return episode


def assert_finished_on_a_later_attempt(deployment, begun):
    assert len(assert_succeeds(deployment, begun.id)["result"]["predictions"]) == 1000
    assert job(deployment, begun.id).attempt > 1


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_the_embedded_runner_replaces_its_worker(tmp_path, how):
    with Deployment(tmp_path, lease_seconds=3) as deployment:
        deployment.listen()
        signal_worker(begun := begin(deployment), how)
        until(lambda: "starting another" in deployment.server.log)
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


def test_a_killed_api_loses_no_episode_and_its_half_read_upload_is_cleared(celery):
    with celery.redis():
        server = celery.listen("api")
        accepted = upload(celery.http(), tiny_episode(), wait=False).json()
        with socket.create_connection(("127.0.0.1", urlsplit(celery.url).port)) as connection:
            connection.sendall(
                f"POST /v1/episodes HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {ADMIN_KEY}\r\n"
                "Content-Type: application/zip\r\nContent-Length: 1000\r\n\r\nPK".encode()
            )
            (left,) = until(lambda: list(celery.temporary.glob("hardshot-*/")))
            server.stop(signal.SIGKILL)
        assert left.exists()
        celery.start("worker")
        celery.listen("api")
        assert_succeeds(celery, accepted["id"])
        until(lambda: not list(celery.temporary.glob("hardshot-*")))


def test_episodes_outlive_a_redis_that_is_down_wiped_or_frozen(celery):
    celery.listen("api")
    http = celery.http()
    while_down = upload(http, tiny_episode(), wait=False).json()
    celery.server.wait_for("The broker took no message")
    with celery.redis() as server, Redis.from_url(celery.settings["broker_url"]) as broker:
        before_wipe = upload(http, tiny_episode(1), wait=False).json()
        until(lambda: broker.llen("evaluate"))
        broker.flushall()
        celery.start("worker")
        for episode in (while_down, before_wipe):
            assert_succeeds(celery, episode["id"])

        refusals = celery.server.log.count("The broker took no message")
        server.popen.send_signal(signal.SIGSTOP)
        while_frozen = upload(http, tiny_episode(2), wait=False).json()
        until(lambda: celery.server.log.count("The broker took no message") > refusals)
        server.popen.send_signal(signal.SIGCONT)
        assert_succeeds(celery, while_frozen["id"])


def test_a_celery_worker_is_killed_stopped_and_frozen(celery):
    with celery.redis():
        celery.listen("api")
        worker = celery.start("worker")
        signal_worker(begun := begin(celery), signal.SIGKILL)
        assert_finished_on_a_later_attempt(celery, begun)

        begun = begin(celery, seed=1)
        assert worker.stop() == 0
        assert (job(celery, begun.id).status, job(celery, begun.id).crashes) == ("queued", 0)
        worker = celery.start("worker")
        assert_finished_on_a_later_attempt(celery, begun)

        signal_worker(begun := begin(celery, seed=2), signal.SIGSTOP)
        try:
            celery.start("worker")
            assert_finished_on_a_later_attempt(celery, begun)
            ended = job(celery, begun.id)
        finally:
            signal_worker(begun, signal.SIGCONT)
        worker.wait_for(f"Job {begun.id} (was deleted, cancelled, timed out or taken over)")
        assert job(celery, begun.id).finished_at == ended.finished_at


def test_a_process_that_freezes_within_a_transaction_loses_its_locks(celery):
    db, lock = celery.backend().db, text("SELECT pg_try_advisory_xact_lock(1)")
    with db.engine.connect() as frozen, db.engine.connect() as other:
        assert (frozen.scalar(lock), other.scalar(lock)) == (True, False)
        until(lambda: other.scalar(lock), pause=0.3)
        frozen.invalidate()


def test_a_restart_of_postgresql_is_a_503_and_then_all_goes_on(celery):
    with PostgreSQL() as database, celery.redis():
        celery.settings["database_url"] = database.new_database()
        celery.listen("api")
        worker, http = celery.start("worker"), celery.http()
        begun = begin(celery)
        database.stop()
        assert_problem(upload(http, tiny_episode()), 503, "database_unavailable")
        assert (http.get("/healthz").status_code, http.get("/readyz").status_code) == (200, 503)
        worker.wait_for("Waiting for the database")
        database.start()
        assert_finished_on_a_later_attempt(celery, begun)
        assert upload(http, tiny_episode()).json()["status"] == "succeeded"


@contextlib.contextmanager
def small_disk(folder):
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=100m", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(mount, check=False).returncode:
        pytest.skip("This user cannot mount a small disk")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_disk_refuses_new_uploads_and_keeps_accepted_ones_until_there_is_room(tmp_path):
    with small_disk(tmp_path / "data"), Deployment(tmp_path, lease_seconds=3) as deployment:
        server = deployment.listen()
        begun, ballast = begin(deployment), tmp_path / "data" / "ballast"
        with contextlib.suppress(OSError), ballast.open("wb", buffering=0) as file:
            while file.write(bytes(2**20)):
                pass
        assert_problem(upload(deployment.http(), long_episode(1)), 503, "disk_full")
        until(lambda: len(re.findall("be tried again|Waiting for the database", server.log)) > 5)
        ballast.unlink()
        assert_finished_on_a_later_attempt(deployment, begun)
        assert len(deployment.http().get("/v1/episodes").json()["items"]) == 1


def test_a_job_that_always_crashes_its_worker_fails_and_the_next_one_runs(tmp_path):
    with Deployment(tmp_path, lease_seconds=3) as deployment:
        deployment.listen()
        http, files = deployment.http(), tiny_episode()
        # Reading this image never ends, so the worker is always on it when it is killed.
        key = content_key(files["support/cat/0.png"])
        (trap := tmp_path / "data" / "blobs" / key[:2] / key).parent.mkdir(exist_ok=True)
        os.mkfifo(trap)
        doomed = upload(http, files, wait=False).json()["id"]
        for attempt in (1, 2, 3):
            until(lambda n=attempt: job(deployment, doomed).attempt == n)
            signal_worker(job(deployment, doomed), signal.SIGKILL)
        assert finished(http, doomed)["error"]["code"] == "worker_crashed"
        assert upload(http, tiny_episode(1)).json()["status"] == "succeeded"


def test_one_users_200_episodes_do_not_keep_anothers_waiting(celery):
    with celery.redis():
        celery.listen("api")
        busy, other = celery.http(), celery.http(celery.new_key("other"))
        content = zipped(tiny_episode(shots=1, queries=0))
        assert {upload(busy, content, wait=False).status_code for _ in range(200)} == {201}
        assert_problem(upload(busy, content, wait=False), 429, "too_many_waiting")
        single = upload(other, content, wait=False).json()["id"]
        celery.start("worker")
        assert_succeeds(celery, single)
        earlier = select(JobRow.id).where(JobRow.started_at < job(celery, single).started_at)
        with celery.backend().db.read() as session:
            assert len(session.scalars(earlier).all()) == 1


def test_stored_bytes_are_counted_for_each_user(celery):
    celery.settings["max_stored_bytes"] = "30kB"
    celery.listen("api")
    full, other = celery.http(), celery.http(celery.new_key("other"))
    assert upload(full, tiny_episode(shots=10), wait=False).status_code == 201
    assert_problem(upload(full, tiny_episode(1, shots=10), wait=False), 413, "storage_full")
    assert upload(other, tiny_episode(1, shots=10), wait=False).status_code == 201


def test_deleting_never_breaks_an_upload_of_the_same_images(service):
    content = zipped(tiny_episode(seed=55))

    def upload_check_and_delete(http):
        for _ in range(12):
            episode = upload(http, content).json()
            assert episode["status"] == "succeeded", episode
            url = f"/v1/episodes/{episode['id']}"
            thumbnails = [
                image["thumbnail_url"] for image in http.get(f"{url}/images").json()["items"]
            ]
            assert {http.get(each).status_code for each in thumbnails} == {200}
            assert http.delete(url).status_code == 204

    with ThreadPoolExecutor(2) as users:
        list(users.map(upload_check_and_delete, [service.http(service.new_key(n)) for n in "ab"]))
    keys = set(map(content_key, tiny_episode(seed=55).values()))
    until(lambda: not keys & service.stored_files())
