"""`hardshot backup` and `hardshot restore`."""

import pytest

from hardshot.storage import backup, references
from hardshot.storage.blobs import content_key
from harness.images import tiny_episode, zipped
from harness.processes import MODEL, finished, upload
from tests.service.in_process import NoWorkers, Service, cli

LISTS = ("episodes", "classifiers", "models", "admin/datasets", "admin/training-jobs")


def everything(http):
    listed = {name: http.get(f"/v1/{name}").json()["items"] for name in LISTS}
    return listed, [http.get(f"/v1/episodes/{each['id']}").json() for each in listed["episodes"]]


@pytest.fixture
def elsewhere(request, database, tmp_path_factory):
    """Another service, on the same kind of database, and not yet started."""
    with Service(tmp_path_factory.mktemp("elsewhere")) as service:
        if database == "postgresql":
            service.settings["database_url"] = request.getfixturevalue(database).new_database()
        yield service


def test_a_backup_of_a_running_service_opens_whole_elsewhere(retrained, elsewhere, tmp_path):
    http, folder = retrained.http(), tmp_path / "backup"
    episode = upload(http, tiny_episode()).json()
    http.post(
        "/v1/classifiers",
        params={"name": "pets", "model": MODEL},
        headers={"Content-Type": "application/zip", "Prefer": "wait=55"},
        content=zipped(tiny_episode(1)),
    ).raise_for_status()
    deleted = upload(http, tiny_episode(2)).headers["location"]
    cli("backup", folder, **retrained.settings)
    http.delete(deleted)
    cli("backup", folder, **retrained.settings)
    assert not any(map(backup.files_of(folder).has, map(content_key, tiny_episode(2).values())))

    cli("restore", folder, **elsewhere.settings)
    assert "--replace" in cli("restore", folder, status=1, **elsewhere.settings).stderr
    cli("restore", folder, "--replace", **elsewhere.settings)
    assert "repaired 0." in cli("check", **elsewhere.settings).stdout
    restored = elsewhere.listen_in_process().http()
    assert everything(restored) == everything(http)
    assert elsewhere.new_key("newcomer")
    revised = restored.post(f"/v1/episodes/{episode['id']}/revisions", json={})
    assert finished(restored, revised.json()["id"])["result"] == episode["result"]
    refused = cli("restore", folder, "--replace", status=1, **elsewhere.settings)
    assert "is running" in refused.stderr


def test_what_is_deleted_during_a_backup_is_whole_in_it_and_then_goes(fresh, tmp_path):
    http, keys = (
        fresh.listen_in_process(NoWorkers).http(),
        map(content_key, tiny_episode().values()),
    )
    url, keys = upload(http, tiny_episode(), wait=False).headers["location"], list(keys)
    real = backup._copy_files

    def deleting_first(*arguments):
        assert http.delete(url).status_code == 204
        return real(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backup, "_copy_files", deleting_first)
        cli("backup", tmp_path / "backup", **fresh.settings)
    assert all(map(backup.files_of(tmp_path / "backup").is_sound, keys))
    references.collect_leftovers(fresh.backend())
    assert fresh.stored_files().isdisjoint(keys)


def test_a_backup_overwrites_nothing_but_its_own_services_last(local, tmp_path):
    def refusal(service, folder):
        return cli("backup", folder, status=1, **service.settings).stderr

    (tmp_path / "other").mkdir()
    with Service(tmp_path / "other") as other:
        assert "nothing to back up" in refusal(other, tmp_path / "backup")
        other.listen_in_process(NoWorkers)
        cli("backup", tmp_path / "backup", **other.settings)
    assert "another service" in refusal(local, tmp_path / "backup")
    assert "other files" in refusal(local, tmp_path)
    assert "own data" in refusal(local, local.folder / "data")
