"""What one user may take from the others."""

import pytest
from sqlalchemy import select

from hardshot.db.tables import JobRow
from harness.images import tiny_episode, zipped
from harness.processes import (
    assert_problem,
    finished,
    until,
    upload,
)
from tests.service.in_process import NoWorkers, Service, ThreadDispatcher
from tests.service.jobs import job_row


def test_a_chunked_body_is_refused_at_the_limit_and_leaves_no_file(tmp_path, monkeypatch):
    def chunks():
        yield bytes(10**5)
        until(lambda: list(service.temporary.glob("hardshot-*")))
        yield from [bytes(10**5)] * 49

    with Service(tmp_path, max_episode_bytes="1MB") as service:
        monkeypatch.setattr("tempfile.tempdir", str(service.temporary))
        http, headers = (
            service.listen_in_process(NoWorkers).http(),
            {"Content-Type": "application/zip"},
        )
        response = http.post("/v1/episodes", content=chunks(), headers=headers)
        problem = assert_problem(response, 413, "episode_too_large")
        assert "HARDSHOT_MAX_EPISODE_BYTES" in problem["detail"]
        assert list(service.temporary.glob("hardshot-*")) == []


@pytest.mark.parametrize(
    ("settings", "most"),
    [({"max_waiting_episodes": 3}, 3), pytest.param({}, 200, marks=pytest.mark.slow)],
)
def test_a_user_may_have_only_so_many_episodes_waiting(fresh, settings, most):
    fresh.settings |= settings
    http, content = (
        fresh.listen_in_process(NoWorkers).http(),
        zipped(tiny_episode(shots=1, queries=0)),
    )
    assert {upload(http, content, wait=False).status_code for _ in range(most)} == {201}
    assert_problem(upload(http, content, wait=False), 429, "too_many_waiting")
    assert upload(fresh.http(fresh.new_key("other")), content, wait=False).status_code == 201


def test_one_users_many_episodes_do_not_keep_anothers_waiting(fresh):
    busy, files = fresh.listen_in_process(NoWorkers).http(), tiny_episode()
    assert {upload(busy, files, wait=False).status_code for _ in range(5)} == {201}
    single = upload(fresh.http(fresh.new_key("other")), files, wait=False).json()["id"]
    with ThreadDispatcher(fresh.backend().settings).running():
        assert finished(busy, single)["status"] == "succeeded"
    earlier = select(JobRow.id).where(JobRow.started_at < job_row(fresh, single).started_at)
    with fresh.backend().db.read() as session:
        assert len(session.scalars(earlier).all()) == 1


def test_stored_bytes_are_counted_for_each_user(fresh):
    fresh.settings["max_stored_bytes"] = "30kB"
    full, other = fresh.listen_in_process(NoWorkers).http(), fresh.http(fresh.new_key("other"))
    assert upload(full, tiny_episode(shots=10), wait=False).status_code == 201
    assert_problem(upload(full, tiny_episode(1, shots=10), wait=False), 413, "storage_full")
    assert upload(other, tiny_episode(1, shots=10), wait=False).status_code == 201
