"""A restored backup brings back no access or consent that has been withdrawn since."""

import psycopg
import pytest

from hardshot.actions import auth
from harness.images import tiny_episode
from harness.processes import ADMIN_KEY, assert_problem, upload
from tests.compatibility.record_data_folder import ARCHIVES, unpack
from tests.service.classifiers.line import Line, files
from tests.service.in_process import NoWorkers, Service, cli
from tests.service.test_from_episodes import is_marked, make, revise, send, stored
from tests.service.test_users import WEBHOOK
from tests.service.test_withdrawn_versions import Version, meaning_of


def back_up(service, name="backup"):
    cli("backup", service.folder / name, **service.settings)
    return service.folder / name


def restore(service, folder):
    """Returns what the command says, with the service started again."""
    service.stop_in_process()
    said = cli("restore", folder, "--replace", **service.settings).stdout
    service.listen_in_process(NoWorkers)
    return said


def works(service, key):
    return service.http(key).get("/v1/models").status_code != 401


def revoke(service, key):
    key_id = auth.authenticate(service.backend(), key).key_id
    service.http().delete(f"/v1/admin/keys/{key_id}").raise_for_status()


def test_access_that_was_withdrawn_stays_withdrawn(fresh):
    fresh.listen_in_process()
    keys = {name: fresh.new_key(name) for name in ("ann", "revoked", "removed")}
    ann, browser = fresh.http(keys["ann"]), fresh.signed_in(keys["ann"])
    line, cookies = Line(ann), dict(browser.cookies)
    stays, lowered, leaves = (line.share(fresh, "manage").user for _ in range(3))
    cameras = [ann.post(f"{line.url}/keys").json() for _ in range(2)]
    webhooks = [ann.post("/v1/webhooks", json=WEBHOOK).json()["id"] for _ in range(2)]
    folder = back_up(fresh)

    revoke(fresh, keys["revoked"])
    fresh.cli("admin", "users", "remove-access", "removed")
    ann.put(f"{line.url}/members/{lowered}", json={"role": "predict"})
    ann.delete(f"{line.url}/members/{leaves}")
    ann.delete(f"{line.url}/keys/{cameras[1]['id']}")
    ann.delete(f"/v1/webhooks/{webhooks[1]}")
    said = restore(fresh, folder)

    assert "Keys: 3, of ann, removed, revoked" in said
    assert "No database" not in said
    assert [name for name, key in keys.items() if works(fresh, key)] == ["ann"]
    assert [works(fresh, each["key"]) for each in cameras] == [True, False]
    ann, browser = fresh.http(keys["ann"]), fresh.http(None)
    members = ann.get(f"{line.url}/members").json()["items"]
    assert {each["user"]: each["role"] for each in members} == {stays: "manage", lowered: "predict"}
    assert [each["id"] for each in ann.get("/v1/webhooks").json()["items"]] == webhooks[:1]
    browser.cookies.update(cookies)
    assert "has ended" in assert_problem(browser.get("/v1/models"), 401, "invalid_key")["detail"]


def test_consent_that_was_withdrawn_stays_withdrawn_with_its_effects(fresh):
    admin, key = fresh.listen_in_process().http(), fresh.new_key("ann")
    ann, version = fresh.http(key), Version(fresh, default=True)
    ann.patch("/v1/account", json={"allow_training": True}).raise_for_status()
    kept, withdrawn, deleted, revised = (send(ann, "parts") for _ in range(4))
    line = Line(ann, files(shots=8, classes=("cat", "owl")), name="parts", allow_training=True)
    assert make(admin, "parts").json()["images"] == 80
    folder = back_up(fresh)

    version.withdraw()
    ann.patch("/v1/account", json={"allow_training": False})
    ann.delete(deleted)
    ann.delete(f"{line.url}/samples/{line.samples()[0]['id']}").raise_for_status()
    for url in (withdrawn, revise(ann, revised, model="conv4-protonet")):
        ann.patch(url, json={"allow_training": False})
    before = stored(admin, "parts")["classes"]
    restore(fresh, folder)

    admin, ann = fresh.http(), fresh.http(key)
    urls = ("/v1/account", kept, withdrawn, deleted)
    assert [ann.get(url).json()["allow_training"] for url in urls] == [False, True, False, False]
    assert stored(admin, "parts")["classes"] == before
    assert sum(before.values()) == make(admin, "parts", "again").json()["images"] == 31
    assert is_marked(admin, version.ref)
    assert meaning_of(ann, "") != version.ref


def test_a_newer_backup_brings_back_what_an_older_one_gave_up_and_no_more(fresh):
    older = back_up(fresh.listen_in_process(NoWorkers), "older")
    kept, revoked = fresh.new_key("kept"), fresh.new_key("revoked")
    newer = back_up(fresh, "newer")
    revoke(fresh, revoked)
    restore(fresh, older)
    assert not works(fresh, kept)
    assert "Keys: 1, of kept" in restore(fresh, newer).split("No database")[1]
    assert (works(fresh, kept), works(fresh, revoked)) == (True, False)


def test_another_services_database_withdraws_nothing_and_the_command_says_so(fresh, tmp_path):
    (tmp_path / "other").mkdir()
    with Service(tmp_path / "other") as other:
        key = other.listen_in_process(NoWorkers).new_key("ann")
        upload(other.http(key), tiny_episode(), wait=False, allow_training=True)
        folder = back_up(other)
    said = restore(fresh.listen_in_process(NoWorkers), folder)
    assert said.startswith("No database could say")
    assert "Keys: 2, of admin, ann\n  Consent for episodes: 1, of ann" in said
    assert works(fresh, key)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0", "0.3.0"])
def test_a_backup_with_a_releases_schema_keeps_withdrawals_too(fresh, database, release):
    record = unpack(ARCHIVES / f"{release}.tar.xz", database, fresh.folder)
    if database == "postgresql":
        with psycopg.connect(fresh.settings["database_url"]) as connection:
            connection.execute((fresh.folder / "dump.sql").read_bytes())
    folder = back_up(fresh)
    revoke(fresh.listen_in_process(NoWorkers), record["keys"]["bob"])
    restore(fresh, folder)
    now = {name: works(fresh, record["keys"][name]) for name in ("admin", "alice", "bob")}
    assert now == {"admin": False, "alice": True, "bob": False}  # It started with another key.
    assert not fresh.backend().settings.admin_key_file.exists()


@pytest.fixture
def with_key_file(tmp_path):
    """A stopped service whose admin key is in its data folder, and its backup."""
    with Service(tmp_path, admin_key="") as service:
        (backend := service.backend()).prepare()
        auth.install_admin_key(backend, auth.local_admin_key(backend.settings))
        yield service, back_up(service)


def test_a_new_admin_key_file_outlives_a_restore_even_without_a_database(with_key_file):
    service, folder = with_key_file
    backend = service.backend()
    backend.settings.admin_key_file.write_text("the new one")
    backend.db.engine.dispose()
    backend.db.file.unlink()
    cli("restore", folder, **service.settings)
    assert auth.local_admin_key(backend.settings) == "the new one"


def test_an_empty_machine_gets_the_backups_admin_key(with_key_file, tmp_path):
    service, folder = with_key_file
    cli("restore", folder, data_dir=tmp_path / "new")
    key = auth.local_admin_key(service.backend().settings)
    assert (tmp_path / "new" / "admin-key").read_text().strip() == key


def test_a_key_file_that_the_setting_replaced_does_not_come_back(with_key_file):
    backend = with_key_file[0].backend()
    old = auth.local_admin_key(backend.settings)
    auth.install_admin_key(backend, ADMIN_KEY)
    assert auth.local_admin_key(backend.settings) != old


def test_a_backup_in_a_folder_that_is_open_to_all_is_for_its_owner_alone(with_key_file, tmp_path):
    (tmp_path / "open").mkdir(mode=0o755)
    folder = back_up(with_key_file[0], "open")
    names = ("backup.sqlite3", "blobs", "admin-key")
    assert [(folder / name).stat().st_mode & 0o077 for name in names] == [0, 0, 0]
