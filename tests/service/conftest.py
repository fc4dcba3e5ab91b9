"""The service's fixtures. Most tests want `user`, `service` or `local`."""

import importlib
import os
import shutil
import threading
import uuid
from pathlib import Path

import pytest
from filelock import FileLock

from hardshot.jobs.kinds import Queue
from hardshot_worker.runtime import heartbeat
from harness import servers
from harness.processes import free_port
from tests.service import reuse, training
from tests.service.in_process import Service
from tests.service.shortcuts import sitecustomize


@pytest.fixture(scope="package", autouse=True)
def _shortcuts(tmp_path_factory):
    """Small budgets, for this folder's tests alone."""
    modules = {name: importlib.import_module(name) for name in sitecustomize.SHORTCUTS}
    with pytest.MonkeyPatch.context() as patch:
        for module, changes in sitecustomize.SHORTCUTS.items():
            for name, change in changes.items():
                patch.setattr(modules[module], name, change(getattr(modules[module], name)))
        reuse.install(patch)
        patch.setenv("PYTHONPATH", str(Path(sitecustomize.__file__).parent), prepend=os.pathsep)
        marker = tmp_path_factory.mktemp("slow-motion") / "on"
        patch.setenv(sitecustomize.SLOW_MOTION_VARIABLE, str(marker))
        # Workers that are threads share one process id.
        process = heartbeat.worker_name()
        patch.setattr(heartbeat, "worker_name", lambda: f"{process}-{threading.get_ident()}")
        patch.setattr(os, "fsync", sitecustomize.no_fsync)
        yield


@pytest.fixture(scope="session")
def postgresql():
    with servers.PostgreSQL() as server:
        yield server


@pytest.fixture(scope="package")
def local(tmp_path_factory):
    """The service in this process, on SQLite. Tests share it, so each uses names of its own."""
    with Service(tmp_path_factory.mktemp("local")) as service:
        yield service.listen_in_process()


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    """`hardshot serve` as a real process, which a file's tests share."""
    with Service(tmp_path_factory.mktemp("embedded")) as service:
        service.listen()
        yield service


@pytest.fixture(scope="package")
def scaled_out(tmp_path_factory, postgresql):
    """The API and Celery workers as real processes on Redis and PostgreSQL, which tests share."""
    folder, port = tmp_path_factory.mktemp("scaled-out"), free_port()
    urls = {"database_url": postgresql.new_database(), "broker_url": f"redis://127.0.0.1:{port}/0"}
    with servers.redis(folder, port), Service(folder, **urls) as service:
        for queue in Queue:
            service.start("worker", "--queue", queue)
        service.listen("api")
        yield service


@pytest.fixture(params=["local", pytest.param("scaled_out", marks=pytest.mark.slow)])
def service(request):
    """`local` in the quick tier, and `scaled_out` in the slow one."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def user(service):
    """An HTTP client with the key of a new user."""
    return service.http(service.new_key(uuid.uuid4().hex))


@pytest.fixture
def celery(tmp_path, postgresql):
    """A scaled-out deployment of its own, with short leases and as yet no process."""
    port = free_port()
    urls = {"database_url": postgresql.new_database(), "broker_url": f"redis://127.0.0.1:{port}/0"}
    with Service(tmp_path, lease_seconds=3, **urls) as service:
        service.redis = lambda: servers.redis(tmp_path, port)
        yield service


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def database(request):
    return request.param


@pytest.fixture
def fresh(request, database, tmp_path):
    """An empty service of the test's own, on each database, and not yet started."""
    with Service(tmp_path) as service:
        if database == "postgresql":
            service.settings["database_url"] = request.getfixturevalue(database).new_database()
        yield service


@pytest.fixture
def backend(fresh):
    """An empty database and file store, with no process on them."""
    fresh.backend().prepare()
    return fresh.backend()


@pytest.fixture
def retrained(request, database, tmp_path, tmp_path_factory):
    """A running service of the test's own, with a copy of what `training.retrain` leaves.

    That is trained once a run on SQLite, and once for each worker's PostgreSQL server.
    """
    base, on_postgresql = tmp_path_factory.getbasetemp(), database == "postgresql"
    server = request.getfixturevalue(database) if on_postgresql else None
    if hasattr(request.config, "workerinput") and not on_postgresql:
        base = base.parent
    original, name = base / f"retrained-on-{database}", f"retrained_{uuid.uuid4().hex}"
    with FileLock(original.with_suffix(".lock")):
        if not (original / "database").exists():
            shutil.rmtree(original, ignore_errors=True)
            original.mkdir()
            with Service(original, database_url=server and server.new_database(name)) as service:
                training.retrain(service.listen_in_process().http())
            (original / "database").write_text(name)
    shutil.copytree(original / "data", tmp_path / "data")
    with Service(tmp_path) as service:
        if server:
            template = (original / "database").read_text()
            service.settings["database_url"] = server.new_database(copy_of=template)
        yield service.listen_in_process()
