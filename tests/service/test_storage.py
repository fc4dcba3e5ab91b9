import io
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from hardshot.actions import auth
from hardshot.actions.auth import Caller
from hardshot.actions.models import registry
from hardshot.db.paging import Paging
from hardshot.db.tables import BlobOwnerRow, Table, now
from hardshot.errors import SetupError, StorageError, UnauthorizedError
from hardshot.storage import references, versions
from hardshot.storage.blobs import content_key
from hardshot_models.spec.card import SHIPPED, read_card

ADMIN = Caller(1, True, "admin")
KEY = content_key(b"content")


def test_the_migrations_build_the_tables_that_the_code_expects(backend):
    backend.db.migrate()
    with backend.db.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Table.metadata) == []


def test_a_database_from_a_newer_release_is_refused(backend):
    with backend.db.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(SetupError, match="newer Hardshot"):
        backend.db.migrate()


def test_a_file_is_never_collected_while_it_is_referenced(backend):
    def use(_):
        with references.temporary(backend, [KEY]):
            backend.blobs.put(KEY, io.BytesIO(b"content"))
            references.collect(backend, [KEY])
            return backend.blobs.read(KEY)

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(use, range(150))) == {b"content"}
    references.collect_abandoned(backend)
    with pytest.raises(FileNotFoundError):
        backend.blobs.read(KEY)


def test_the_files_of_a_crashed_upload_are_collected_in_time(backend):
    for owner, hours in (("crashed", -1), ("running", 1)):
        with backend.db.write() as session:
            session.add(BlobOwnerRow(id=owner, expires_at=now() + timedelta(hours=hours)))
            references.add(session, owner, [key := content_key(owner.encode())])
        backend.blobs.put(key, io.BytesIO(owner.encode()))
    references.collect_leftovers(backend)
    assert backend.blobs.read(content_key(b"running")) == b"running"
    assert not backend.blobs.has(content_key(b"crashed"))


def test_an_upgrade_adds_a_model_version_and_displaces_none(backend):
    old, new = SHIPPED / "conv4-protonet", SHIPPED / "conv4-r2d2"
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: registry.install_model(backend, "shipped", old), range(3)))
    registry.install_model(backend, "shipped", new)
    versions.copy_shipped(backend)
    references.collect_abandoned(backend)
    listed = registry.list_models(backend, ADMIN, Paging(10)).items
    assert [(m.version, m.learner, m.promoted) for m in listed] == [
        (1, "protonet", True), (2, "r2d2", False),
    ]  # fmt: skip
    chosen = [
        registry.choose_model(backend, ADMIN, name, None)
        for name in ("shipped", "shipped@1", "shipped@2")
    ]
    assert chosen[0] == chosen[1] != chosen[2]
    weights = read_card(old).weights
    assert backend.blobs.read(weights.sha256) == (old / weights.name).read_bytes()
    assert all(backend.blobs.read(file.sha256) for file in read_card(old).files)


def test_a_new_admin_key_replaces_the_last_configured_one(backend):
    with pytest.raises(SetupError, match="HARDSHOT_ADMIN_KEY"):
        auth.install_admin_key(backend, None)
    auth.install_admin_key(backend, "old")
    admin = auth.authenticate(backend, "old")
    auth.install_admin_key(backend, "new")
    auth.install_admin_key(backend, None)
    assert auth.authenticate(backend, "new") == admin
    with pytest.raises(UnauthorizedError):
        auth.authenticate(backend, "old")


def test_a_folder_that_has_lost_its_mount_is_an_outage_and_takes_no_file(backend):
    backend.blobs.put("kept", io.BytesIO(b"content"))
    root = backend.settings.data_dir / "blobs"
    root.rename(root.with_name("elsewhere"))
    root.mkdir()
    for use in (
        backend.blobs.check,
        lambda: backend.blobs.read("kept"),
        lambda: backend.blobs.put("new", io.BytesIO(b"")),
    ):
        with pytest.raises(StorageError, match="mounted"):
            use()
