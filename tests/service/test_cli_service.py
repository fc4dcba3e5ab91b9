"""The commands that run the service. Here their workers are threads, and there is no broker."""

import os
import re
import signal
import socket
import sqlite3
import threading
from contextlib import closing
from types import SimpleNamespace

import httpx
import pytest
from celery import Celery

from hardshot.cli import server
from hardshot.cli.demo import SAMPLES
from hardshot.cli.server import Running
from hardshot.jobs import dispatch
from hardshot_models.spec.name_cache import names_folder
from hardshot_worker.runtime import celery_worker
from harness.images import tiny_episode, write_files
from harness.processes import ADMIN_KEY, MODEL, free_port, until, upload
from tests.service.in_process import NoWorkers, ThreadDispatcher, cli
from tests.service.jobs import job_row
from tests.service.training import promote


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def uploaded(monkeypatch):
    """A command that serves gets one upload, and then stops as on Ctrl-C. Gives the episodes."""
    episodes = []

    def upload_once(running):
        headers = {"Authorization": f"Bearer {ADMIN_KEY}"}
        with httpx.Client(
            base_url=running.url, headers=headers, timeout=120, trust_env=False
        ) as http:
            episodes.append(upload(http, tiny_episode()).json())

    monkeypatch.setattr(server.Running, "wait", upload_once)
    return episodes


def test_serve_says_where_it_serves_and_classifies(fresh, uploaded, monkeypatch):
    monkeypatch.setattr(server, "EmbeddedDispatcher", ThreadDispatcher)
    assert "serving at http://127.0.0.1:" in cli("serve", "--port", 0, **fresh.settings).stdout
    assert [episode["status"] for episode in uploaded] == ["succeeded"]


def test_api_hands_its_uploads_to_the_brokers_dispatcher(fresh, uploaded, monkeypatch):
    monkeypatch.setattr(dispatch, "CeleryDispatcher", ThreadDispatcher)
    cli("api", "--port", 0, **fresh.settings)
    assert [episode["status"] for episode in uploaded] == ["succeeded"]


def test_the_demo_ranks_both_samples_with_the_default_model(fresh, monkeypatch):
    monkeypatch.setattr(server, "EmbeddedDispatcher", ThreadDispatcher)
    http = fresh.listen_in_process(NoWorkers).http()
    promote(http, {"name": MODEL, "version": 1}, default=True).raise_for_status()
    shown = cli("demo", "--exit", "--port", 0, **fresh.settings).stdout
    easy, hard = map(float, re.findall(r"Harder than ([\d.]+)%", shown))
    assert (hard > easy, f"{MODEL}@1" in shown) == (True, True)


def test_one_message_makes_a_worker_empty_its_queue(fresh, monkeypatch):
    def worker_with_one_message(app, queues, **_):
        return SimpleNamespace(start=lambda: app.tasks[dispatch.RUN_NEXT](*queues), exitcode=0)

    monkeypatch.setattr(Celery, "Worker", worker_with_one_message)
    http = fresh.listen_in_process(NoWorkers).http()
    waiting = [upload(http, tiny_episode(), wait=False).json()["id"] for _ in range(2)]
    cli("worker", broker_url=f"redis://127.0.0.1:{free_port()}/0", **fresh.settings)
    assert [job_row(fresh, each).status for each in waiting] == ["succeeded"] * 2


@pytest.mark.parametrize("command", [["serve", "--port", 0], ["worker"]])
def test_the_names_of_classes_that_are_long_gone_are_removed(fresh, monkeypatch, tmp_path, command):
    monkeypatch.setenv("HARDSHOT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(server, "EmbeddedDispatcher", NoWorkers)
    monkeypatch.setattr(server.Running, "wait", lambda _: None)
    monkeypatch.setattr(celery_worker, "run_worker", lambda *_: 0)
    old, recent = (write_files(names_folder(), {f"00/{n}": b"1"}) / f"00/{n}" for n in "ab")
    os.utime(old, (0, 0))
    cli(*command, **fresh.settings)
    assert (old.exists(), recent.exists()) == (False, True)


def test_migrate_builds_the_tables(tmp_path):
    assert "up to date" in cli("migrate", data_dir=tmp_path).stdout
    with closing(sqlite3.connect(tmp_path / "hardshot.sqlite3")) as database:
        assert database.execute("SELECT count(*) FROM episodes").fetchone() == (0,)


def test_a_server_stops_for_a_signal_that_another_thread_has_received():
    server = Running("", threading.Event())

    def interrupt(noticed):
        signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)
        if not noticed.wait(60):
            server.stopped.set()

    noticed, usual = threading.Event(), signal.signal(signal.SIGUSR1, signal.default_int_handler)
    threading.Timer(0.5, interrupt, [noticed]).start()
    server.wait()
    noticed.set()
    signal.signal(signal.SIGUSR1, usual)
    assert not server.stopped.is_set()


def test_a_request_that_outlasts_the_server_is_told_to_try_again(fresh, monkeypatch):
    monkeypatch.setattr(server, "_SECONDS_TO_FINISH_REQUESTS", 0.1)
    port = httpx.URL(fresh.listen_in_process(NoWorkers).url).port
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(
            f"POST /v1/episodes HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {ADMIN_KEY}\r\n"
            "Content-Type: application/zip\r\nContent-Length: 1000\r\n"
            "Expect: 100-continue\r\n\r\n".encode()
        )
        assert b"100 Continue" in connection.recv(1000)
        fresh.stop_in_process()
        answer = connection.makefile().read()
    assert re.search(r'^HTTP/1.1 503 .*retry-after: .*"code":"stopping"', answer, re.S)


def test_healthcheck_passes_only_while_the_api_serves(fresh):
    port = httpx.URL(fresh.listen_in_process(NoWorkers).url).port
    cli("healthcheck", "--port", port)
    fresh.stop_in_process()
    assert "not ready" in cli("healthcheck", "--port", port, status=1).stderr


def test_healthcheck_passes_only_while_a_worker_reports_in(fresh):
    http = fresh.listen_in_process().http()
    until(lambda: len(http.get("/v1/admin/workers").json()["items"]) == 3)
    cli("healthcheck", "--queue", "train", **fresh.settings)
    fresh.stop_in_process()
    refused = cli("healthcheck", "--queue", "train", status=1, **fresh.settings)
    assert "No train worker" in refused.stderr


@pytest.mark.parametrize(
    ("arguments", "settings", "reason"),
    [
        pytest.param(
            ["predict", SAMPLES / "easy.zip"],
            {"url": "http://127.0.0.1:{unused}"},
            "hardshot serve",
            marks=pytest.mark.slow,  # The client tries again for a few seconds.
        ),
        (["serve", "--port", 0], {"max_queries": "many"}, "HARDSHOT_MAX_QUERIES"),
        pytest.param(
            ["serve", "--port", 0], {"device": "cuda"}, "no usable GPU", marks=pytest.mark.slow
        ),
        (["serve", "--port", 0], {"blob_url": "ftp://files"}, "HARDSHOT_BLOB_URL"),
        (["api", "--port", 0], {}, "HARDSHOT_BROKER_URL"),
        (["migrate"], {"database_url": "mysql://db"}, "postgresql://"),
        (["migrate"], {"database_url": "postgres://u:secret@127.0.0.1:{unused}/d"}, "u:***@"),
        (["evaluate", "nowhere", "."], {}, "conv4-protonet"),
    ],
)
def test_a_mistake_gets_one_clear_line(arguments, settings, reason, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    settings = {name: value.format(unused=free_port()) for name, value in settings.items()}
    complaint = cli(*arguments, status=1, **settings).stderr
    assert complaint.startswith("Error: ")
    assert reason in complaint


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        complaint = cli("serve", "--port", port, status=1).stderr
    assert f"port {port}: Address already in use" in complaint
