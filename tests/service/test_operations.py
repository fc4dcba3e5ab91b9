"""Metrics, request ids, retention, and backup."""

import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta

from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import update

from hardshot.db.tables import EpisodeRow, JobRow, now
from hardshot.storage import scratch
from hardshot.storage.blobs import content_key
from harness.images import pattern, tiny_episode
from harness.processes import Deployment, finished, until, upload


def metrics(http):
    families = text_string_to_metric_families(http.get("/metrics").text)
    return {
        (sample.name.removeprefix("hardshot_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_give_the_queues_age_and_recent_latency_and_hardness(celery):
    with celery.redis():
        celery.listen("api")
        http = celery.http(celery.new_key("prometheus"))
        episode_id = upload(http, tiny_episode(), wait=False).json()["id"]
        with celery.backend().db.write() as session:
            session.execute(update(JobRow).values(created_at=now() - timedelta(hours=1)))
        waiting = metrics(http)
        assert (waiting["jobs", "evaluate", "queued"], waiting["workers", "evaluate"]) == (1, 0)
        assert waiting["queue_age_seconds", "evaluate"] >= 3600
        assert waiting["http_request_seconds_count", "POST", "/v1/episodes", "201"] == 1

        celery.start("worker")
        hardness = finished(http, episode_id)["result"]["hardness"]
        done = metrics(http)
        assert (done["queue_age_seconds", "evaluate"], done["recent_episodes", "succeeded"]) == (
            0,
            1,
        )
        assert done["recent_episode_percentile", "0.5"] == hardness["percentile"]
        assert done["recent_episode_seconds", "0.5"] >= 3600
        assert not [key for key in done if episode_id in str(key)]


def test_a_requests_id_comes_back_and_follows_its_job_into_the_log(embedded):
    response = upload(embedded.http(), tiny_episode(), headers={"X-Request-ID": "not usable"})
    given = response.headers["x-request-id"]
    assert given.isalnum()
    embedded.server.wait_for(rf"Job {response.json()['id']} succeeded .* \[{given}\]")


def test_retention_spares_what_is_recent_or_what_a_name_means(tmp_path):
    with Deployment(tmp_path) as deployment:
        server = deployment.listen()
        http, other = deployment.http(), deployment.http(deployment.new_key("other"))
        broken = tiny_episode() | {"query/cut.png": pattern(7, 7)[:200]}
        episodes = {
            "unnamed": upload(http, tiny_episode(1)),
            "another user's": upload(other, tiny_episode(), name="tiles"),
            "superseded": upload(http, tiny_episode(), name="tiles"),
            "newest that works": upload(http, tiny_episode(), name="tiles"),
            "newest": upload(http, broken, name="tiles"),
        }
        with deployment.backend().db.write() as session:
            for response in episodes.values():
                session.get_one(EpisodeRow, response.json()["id"]).created_at -= timedelta(days=31)
        episodes["recent"] = upload(http, tiny_episode())
        server.stop()
        deployment.settings["retention_days"] = 30
        server, http = deployment.listen(), deployment.http()
        until(lambda: server.log.count("Removed episode") == 2)
        gone = [name for name, r in episodes.items() if http.get(r.headers["location"]).is_error]
        assert gone == ["unnamed", "superseded"]
        assert deployment.stored_files().isdisjoint(map(content_key, tiny_episode(1).values()))


def test_a_backup_of_a_running_service_opens_whole_elsewhere(embedded, tmp_path):
    episode = upload(embedded.http(), tiny_episode(seed=61)).json()
    live, copy = embedded.folder / "data", tmp_path / "data"
    copy.mkdir()
    with closing(sqlite3.connect(live / "hardshot.sqlite3")) as database:
        database.execute("VACUUM INTO ?", [str(copy / "hardshot.sqlite3")])
    shutil.copytree(live / "blobs", copy / "blobs")
    with Deployment(tmp_path) as restored:
        restored.listen()
        url = f"/v1/episodes/{episode['id']}"
        assert restored.http().get(url).json() == episode
        revised = restored.http().post(f"{url}/revisions", json={"model": "conv4-protonet"})
        assert finished(restored.http(), revised.json()["id"])["status"] == "succeeded"


def test_a_scratch_folder_in_use_is_not_taken_for_abandoned(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with scratch.scratch_folder() as folder:
        scratch.remove_abandoned()
        assert folder.exists()
    assert list(tmp_path.iterdir()) == []
