"""A file store that has lost or damaged files, or that refuses them."""

import errno
import io
import shutil

import pytest
from sqlalchemy import select, text

from hardshot.db.tables import EpisodeRow
from hardshot.errors import StorageError
from hardshot.process.outages import StorageRefusedError
from hardshot.storage import references
from hardshot.storage.blobs import content_key, thumbnail_key
from hardshot.storage.folder import FolderStore
from hardshot_models.spec.card import SHIPPED, read_card
from harness.images import tiny_episode
from harness.processes import MODEL, assert_problem, finished, result_of, until, upload
from tests.service.in_process import NoWorkers, Service, ThreadDispatcher, cli
from tests.service.jobs import job_row
from tests.service.test_operations import metrics

FILES = tiny_episode()
IMAGE = "support/cat/0.png"
KEY = content_key(FILES[IMAGE])


@pytest.fixture
def service(tmp_path):
    with Service(tmp_path, lease_seconds=1.5) as service:
        yield service


def path_of(service, key):
    return service.folder / "data" / "blobs" / key[:2] / key


def cut(path):
    path.write_bytes(path.read_bytes()[:-20])


def predictions_of(service):
    with service.backend().db.read() as session:
        return path_of(service, session.scalar(select(EpisodeRow.predictions_key)))


def run_after(service, harm):
    """An episode that was uploaded before `harm` was called, and run after it."""
    http = service.listen_in_process(NoWorkers).http()
    episode_id = upload(http, FILES, wait=False).json()["id"]
    harm()
    with (workers := ThreadDispatcher(service.backend().settings)).running():
        until(lambda: workers.wake("evaluate") or job_row(service, episode_id).finished_at)
    return finished(http, episode_id)


def test_emptied_predictions_are_never_served_and_the_same_upload_repairs_them(fresh):
    http = fresh.listen_in_process().http()
    first = upload(http, FILES)
    predictions_of(fresh).write_bytes(b"")
    for url in (first.headers["location"], f"{first.headers['location']}/predictions.csv"):
        assert_problem(http.get(url), 500, "storage_damaged")
    assert result_of(http, FILES) == first.json()["result"]
    assert http.get(first.headers["location"]).json() == first.json()


@pytest.mark.parametrize("harm", [cut, lambda path: path.unlink()], ids=["cut", "lost"])
def test_a_damaged_image_is_blamed_on_the_store_and_uploading_it_again_helps(service, harm):
    error = run_after(service, lambda: harm(path_of(service, KEY)))["error"]
    assert (error["code"], error["files"]) == ("storage_damaged", [IMAGE])
    upload(service.http(), FILES, wait=False)
    assert path_of(service, KEY).read_bytes() == FILES[IMAGE]


def test_a_shipped_models_damaged_file_is_repaired_from_the_package(service):
    key = read_card(SHIPPED / MODEL).weights.sha256
    assert run_after(service, lambda: cut(path_of(service, key)))["status"] == "succeeded"
    assert content_key(path_of(service, key).read_bytes()) == key


def test_check_repairs_what_it_can_and_names_what_it_cannot(fresh, tmp_path):
    http = fresh.listen_in_process().http()
    before = upload(http, FILES).json()
    cli("backup", tmp_path / "backup", **fresh.settings)
    weights = path_of(fresh, read_card(SHIPPED / MODEL).weights.sha256)
    for path in (weights, path_of(fresh, thumbnail_key(KEY)), predictions_of(fresh)):
        cut(path)
    assert "repaired 3." in cli("check", **fresh.settings).stdout
    fresh.dispatcher.wake("evaluate")
    assert finished(http, before["id"]) == before

    cut(path_of(fresh, KEY))
    assert (
        f"{IMAGE} of the episode {before['id']}" in cli("check", status=1, **fresh.settings).stdout
    )
    assert "repaired 1." in cli("check", "--backup", tmp_path / "backup", **fresh.settings).stdout
    assert "repaired 0." in cli("check", **fresh.settings).stdout


@pytest.mark.parametrize(
    ("number", "code", "attempts"),
    [(errno.EACCES, "storage_refused", 3), (errno.EIO, "storage_unavailable", 7)],
)
def test_a_file_that_can_never_be_read_fails_its_job_with_the_cause(
    service, monkeypatch, number, code, attempts
):
    def fetch(store, key, real=FolderStore.fetch):
        if key == KEY:
            raise OSError(number, "The reason")
        return real(store, key)

    monkeypatch.setattr("hardshot.jobs.lifecycle._LONGEST_PAUSE", 0.1)
    episode = run_after(service, lambda: monkeypatch.setattr(FolderStore, "fetch", fetch))
    assert (episode["error"]["code"], "The reason" in episode["error"]["detail"]) == (code, True)
    assert job_row(service, episode["id"]).attempt == attempts


def test_a_missing_column_fails_a_job_and_is_named(fresh):
    def drop():
        with fresh.backend().db.write() as session:
            session.execute(text("ALTER TABLE embeddings DROP COLUMN measurements"))

    fresh.settings["lease_seconds"] = 3
    error = run_after(fresh, drop)["error"]
    assert (error["code"], "measurements" in error["detail"]) == ("database_refused", True)


def test_a_job_outlasts_a_store_that_is_down_for_everyone(service, monkeypatch):
    monkeypatch.setattr("hardshot_worker.runtime.runner._TRIES_AFTER_OUTAGES", 1)
    http = service.listen_in_process(NoWorkers).http()
    episode_id = upload(http, FILES, wait=False).json()["id"]
    store = service.folder / "data" / "blobs"
    store.rename(away := store.with_name("away"))
    assert_problem(http.get("/readyz"), 503, "storage_unavailable")
    assert metrics(http)["check_failing", "store"] == 1
    with (workers := ThreadDispatcher(service.backend().settings)).running():
        until(lambda: workers.wake("evaluate") or job_row(service, episode_id).attempt > 2)
    away.rename(store)  # Between attempts, or the last one would fail beside a working store.
    with workers.running():
        until(lambda: workers.wake("evaluate") or job_row(service, episode_id).finished_at)
    assert finished(http, episode_id)["status"] == "succeeded"


def test_files_that_the_store_would_not_delete_are_shown_and_tried_again(service, monkeypatch):
    def refuse(*_):
        raise StorageError("No")

    http = service.listen_in_process(NoWorkers).http()
    url = upload(http, FILES, wait=False).headers["location"]
    with monkeypatch.context() as patch:
        patch.setattr(FolderStore, "delete", refuse)
        assert http.delete(url).status_code == 204
        assert metrics(http)["undeleted_files",] == len(FILES)
        assert http.get("/readyz").json()["status"] == "degraded"
    until(lambda: not references.count_undeleted(service.backend()))
    assert service.stored_files().isdisjoint(map(content_key, FILES.values()))


def test_readiness_knows_of_a_promoted_model_that_has_lost_a_file(retrained):
    http = retrained.http()
    own = next(m for m in http.get("/v1/models").json()["items"] if m["private"])
    promoting = f"/v1/admin/models/{own['name']}/versions/{own['version']}/promote"
    http.post(promoting, json={"force": True}).raise_for_status()
    for folder in (retrained.folder / "data" / "blobs").glob("??"):
        shutil.rmtree(folder)
    assert set(http.get("/readyz").json()) == {"status", "other_models"}
    error = upload(http, FILES, model=own["name"]).json()["error"]
    assert (error["code"], own["name"] in error["detail"]) == ("storage_damaged", True)
    http.post(promoting, json={"force": True, "default": True}).raise_for_status()
    assert_problem(http.get("/readyz"), 503, "storage_damaged")


def scramble(path):
    content = path.read_bytes()
    path.write_bytes(content[:700] + bytes(20) + content[720:])


@pytest.mark.parametrize("harm", [cut, scramble, lambda path: path.unlink()])
def test_a_damaged_thumbnail_is_made_again_when_it_is_asked_for(service, harm):
    http = service.listen_in_process().http()
    url = f"{upload(http, FILES).headers['location']}/images/0/thumbnail"
    path = path_of(service, thumbnail_key(KEY))
    sound = path.read_bytes()
    harm(path)
    assert (http.get(url).status_code, path.read_bytes()) == (200, sound)
    harm(path)
    cut(path_of(service, KEY))
    assert assert_problem(http.get(url), 500, "storage_damaged")["files"] == [IMAGE]


def test_check_finds_stray_files_and_deletes_them_only_when_told_to(fresh):
    upload(fresh.listen_in_process(NoWorkers).http(), FILES, wait=False)
    (path_of(fresh, KEY).parent / "notes.txt").touch()
    own, stray = fresh.stored_files(), content_key(b"stray")
    for key in (stray, thumbnail_key(stray)):
        fresh.backend().blobs.put(key, io.BytesIO(b"stray"))
    assert "Found 2 stray files" in cli("check", **fresh.settings).stdout
    assert "Deleted 2 stray files" in cli("check", "--delete-strays", **fresh.settings).stdout
    assert fresh.stored_files() == own


def test_check_does_not_pass_a_data_folder_that_holds_no_service(tmp_path):
    assert "is empty" in cli("check", status=1, data_dir=tmp_path).stderr


def test_one_file_that_cannot_be_deleted_keeps_no_other(service, monkeypatch):
    monkeypatch.setattr(references, "_BATCH", 2)
    http = service.listen_in_process(NoWorkers).http()
    url = upload(http, FILES, wait=False).headers["location"]
    keys = set(map(content_key, FILES.values()))
    (stuck := path_of(service, min(keys))).unlink()
    stuck.mkdir()
    assert http.delete(url).status_code == 204

    def left():
        references.collect_leftovers(service.backend())
        return service.stored_files() & keys

    until(lambda: left() == {stuck.name})
    assert http.get("/readyz").json()["status"] == "degraded"


def test_an_upload_that_the_store_refuses_names_the_cause(service, monkeypatch):
    def refuse(*_):
        raise StorageRefusedError("No", "AccessDenied")

    http = service.listen_in_process(NoWorkers).http()
    monkeypatch.setattr(FolderStore, "put", refuse)
    assert "AccessDenied" in assert_problem(upload(http, FILES), 500, "storage_refused")["detail"]
    monkeypatch.setattr(FolderStore, "check_writable", refuse)
    assert "AccessDenied" in cli("healthcheck", "--port", http.base_url.port, status=1).stderr
