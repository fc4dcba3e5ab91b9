import uuid

import pytest

from harness import servers
from harness.processes import Deployment, free_port


@pytest.fixture(scope="session")
def new_postgresql_database():
    with servers.PostgreSQL() as server:
        yield server.new_database


@pytest.fixture(scope="session")
def embedded(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("embedded")) as deployment:
        deployment.listen()
        yield deployment


@pytest.fixture(scope="session")
def scaled_out(tmp_path_factory, new_postgresql_database):
    folder, port = tmp_path_factory.mktemp("scaled-out"), free_port()
    urls = {"database_url": new_postgresql_database(), "broker_url": f"redis://127.0.0.1:{port}/0"}
    with servers.redis(folder, port), Deployment(folder, **urls) as deployment:
        deployment.start("worker", "--queue", "evaluate")
        deployment.start("worker", "--queue", "train")
        deployment.listen("api")
        yield deployment


@pytest.fixture
def celery(tmp_path, new_postgresql_database):
    """A scaled-out deployment of its own, with short leases and as yet no process."""
    port = free_port()
    urls = {"database_url": new_postgresql_database(), "broker_url": f"redis://127.0.0.1:{port}/0"}
    with Deployment(tmp_path, lease_seconds=3, **urls) as deployment:
        deployment.redis = lambda: servers.redis(tmp_path, port)
        yield deployment


@pytest.fixture(params=["embedded", "scaled_out"])
def service(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def user(service):
    """An HTTP client with the key of a new user."""
    return service.http(service.new_key(uuid.uuid4().hex))


@pytest.fixture(params=["sqlite", "postgresql"])
def backend(request, tmp_path):
    """An empty database and file store, with no process on them."""
    urls = {}
    if request.param == "postgresql":
        urls["database_url"] = request.getfixturevalue("new_postgresql_database")()
    with Deployment(tmp_path, **urls) as deployment:
        backend = deployment.backend()
        backend.prepare()
        yield backend
